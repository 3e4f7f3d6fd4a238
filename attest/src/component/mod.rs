//! The trusted component: a separate process that answers a challenge with a MAC over it and the measured state.
//!
//! `proto/shoal/component/v1/component.proto` defines the interface. [`request`] is the node's side of it, [`Server`]
//! is the other side for components written in Rust, and [`software`] is the component that ships with Shoal.

mod measure;
mod socket;
pub mod software;

pub use measure::measure;
pub use socket::{Component, Server, request};
