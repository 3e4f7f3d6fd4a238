//! The `shoal fleet` commands for boards and verifiers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use shoal_attest::board::Publication;
use shoal_attest::folder::FleetFolder;
use shoal_attest::membership::Role;
use shoal_attest::{Error, files, format, parcel};
use shoal_node::Address;
use shoal_node::config::Kind;
use shoal_proto::store::v1 as proto;

use super::daemon::{DaemonArgs, folder_report};
use super::policy::amended;
use super::{FromRound, WindowArg, end_of, open};
use crate::output::{Report, count};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a board's folder
    Board {
        fleet: PathBuf,
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        window: WindowArg,
        #[command(flatten)]
        daemon: DaemonArgs,
    },
    /// Write a verifier's folder
    Verifier {
        fleet: PathBuf,
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Fewer devices than this is `too-few`
        #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
        expect: u64,
        #[command(flatten)]
        daemon: DaemonArgs,
    },
    /// Send the newest policy and the next window of challenges to running boards
    Publish {
        fleet: PathBuf,
        /// May be repeated
        #[arg(long, value_name = "ADDR", required = true)]
        board: Vec<Address>,
        /// Also send a parcel, or a folder of them, for devices to fetch through the swarm. May be repeated
        #[arg(long, value_name = "PATH")]
        parcels: Vec<PathBuf>,
        #[command(flatten)]
        window: WindowArg,
    },
    /// Write the same as a file, which a running board picks up from its folder `inbox`
    Export {
        fleet: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        window: WindowArg,
    },
    /// Write the current round as a file, for `shoal attest`
    Release {
        fleet: PathBuf,
        #[arg(long, value_name = "ROUND")]
        out: PathBuf,
    },
    /// Change the key with which boards sign rounds
    RotateBoardKey {
        fleet: PathBuf,
        #[command(flatten)]
        from: FromRound,
    },
    /// Shut out a stolen board or verifier. For a board this also changes the board key
    Evict {
        fleet: PathBuf,
        /// The name of its folder, or eight or more digits of its key, as `shoal fleet policy` shows them
        #[arg(long)]
        name: String,
        #[command(flatten)]
        from: FromRound,
    },
}

pub fn run(command: Command) -> Result<Report> {
    match command {
        Command::Board { fleet, out, window, daemon } => {
            let folder = open(&fleet)?;
            let publication = folder.publication(window.window)?;
            folder.write_board(&out, &publication, &daemon.config(Kind::Board, |_| ())?)?;
            let until = end_of(&folder, publication.last_round());
            Ok(folder_report(Kind::Board, &out)
                .and_line(format!("It holds challenges until {until}. Run `shoal fleet publish` before then."))
                .with(json!({ "until": until })))
        }
        Command::Verifier { fleet, out, expect, daemon } => {
            let config = daemon.config(Kind::Verifier, |config| config.results.expected_devices = expect)?;
            open(&fleet)?.write_verifier(&out, &config)?;
            Ok(folder_report(Kind::Verifier, &out))
        }
        Command::Publish { fleet, board, parcels, window } => publish(&open(&fleet)?, &board, &parcels, window.window),
        Command::Export { fleet, out, window } => {
            format::check_output::<proto::Publication>(&out)?;
            let folder = open(&fleet)?;
            let publication = folder.publication(window.window)?;
            publication.write(&out)?;
            Ok(publication_report(&folder, &publication, "Exported", &out.display().to_string())?
                .and_line("Keep it secret, and copy it into each board's folder `inbox`."))
        }
        Command::Release { fleet, out } => release(&open(&fleet)?, &out),
        Command::RotateBoardKey { fleet, from } => {
            let folder = open(&fleet)?;
            Ok(amended(&folder, &folder.rotate_board_key(from.from_round)?, "has a new board key"))
        }
        Command::Evict { fleet, name, from } => {
            let folder = open(&fleet)?;
            let (policy, member) = folder.evict(&name, from.from_round)?;
            let also = if member.role == Role::Board { " and has a new board key" } else { "" };
            Ok(amended(&folder, &policy, &format!("evicts {:?}{also}", member.name))
                .with(json!({ "name": member.name })))
        }
    }
}

/// Tries every board, so that one that is down does not hold up the others.
fn publish(
    folder: &FleetFolder,
    boards: &[Address],
    parcel_paths: &[PathBuf],
    window: Option<Duration>,
) -> Result<Report> {
    let (publication, parcels) = (folder.publication(window)?, files::expand(parcel_paths, parcel::EXTENSION)?);
    if parcels.is_empty() && !parcel_paths.is_empty() {
        return Err(Error::usage("--parcels names no *.parcel file").into());
    }
    let publish = |board| shoal_node::publish_with_parcels(folder, &publication, &parcels, board);
    let outcomes = crate::block_on(async { Ok(futures::future::join_all(boards.iter().map(publish)).await) })?;
    let failures: Vec<String> =
        outcomes.iter().filter_map(|outcome| Some(format!("{:#}", outcome.as_ref().err()?))).collect();
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("; "));
    let mut destination = count(boards.len(), "board");
    if !parcels.is_empty() {
        destination += &format!(", with {}", count(parcels.len(), "parcel"));
    }
    Ok(publication_report(folder, &publication, "Published", &destination)?.with(json!({ "parcels": parcels.len() })))
}

fn publication_report(
    folder: &FleetFolder,
    publication: &Publication,
    deed: &str,
    destination: &str,
) -> Result<Report> {
    let (policy, last_round) = (publication.policy_sequence(), publication.last_round());
    let until = end_of(folder, last_round);
    let text = format!("{deed} policy {policy}, and challenges until {until}, to {destination}.");
    let mut report = Report::new(text, json!({ "policy": policy, "last_round": last_round, "until": until }));
    for id in folder.newest_policy()?.policy.terms().manufacturers() {
        report = match publication.last_rounds().find(|(manufacturer, _)| *manufacturer == id) {
            None => report.and_line(format!("Manufacturer {id} has sent no challenges for these rounds.")),
            Some((_, last)) if last < last_round => {
                report.and_line(format!("Manufacturer {id} has sent challenges only until {}.", end_of(folder, last)))
            }
            Some(_) => report,
        };
    }
    Ok(report)
}

fn release(folder: &FleetFolder, out: &Path) -> Result<Report> {
    let release = folder.release(folder.current_round()?)?;
    release.write(out)?;
    let (round, policy) = (release.round.number(), release.round.policy().terms().sequence);
    let until = end_of(folder, round);
    let text = format!("Wrote {}: round {round} under policy {policy}, current until {until}.", out.display());
    Ok(Report::new(text, json!({ "round": round, "policy": policy, "until": until })))
}
