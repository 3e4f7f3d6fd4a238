//! Protobuf messages of the RPC, the wire, stored files and the plugin interface.
//!
//! The `grpc` feature adds the tonic client and server.

pub mod bounded;

#[allow(clippy::all, reason = "generated code")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use packages::shoal::*;

/// The encoded descriptors of all packages, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
