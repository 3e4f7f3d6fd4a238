//! A fleet's life through the `shoal` command: enrolment, updates, renewal, revocation, manufacturers and components.

#[path = "../common/mod.rs"]
mod common;
mod components;
mod crashes;
mod credentials;
mod daemons;
mod inventory;
mod manufacturers;
mod site;
