//! The deployment guide and `deploy/`, on hosts in network namespaces.

#[path = "../common/mod.rs"]
mod common;
mod guide;
mod installer;
mod site;
