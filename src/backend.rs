//! `shoal backend`.

use crate::output::Report;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> anyhow::Result<Report> {
    match command {}
}
