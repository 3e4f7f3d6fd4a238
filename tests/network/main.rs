//! Real daemons on loopback among slow peers and floods of connections, and the simulator's limits.

#[path = "../common/mod.rs"]
mod common;
mod floods;
mod links;
mod simulator;
mod site;
mod slow;
