//! Appraisal of bundles, their history, and the gRPC service.

pub mod appraisal;
pub mod client;
pub mod history;
pub mod server;
pub mod service;
mod verdict;
pub mod workers;

pub use verdict::{Verdict, verdict_name, verdict_of};
