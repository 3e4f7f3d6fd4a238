//! `shoal fleet`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use shoal_attest::backend::BackendKind;
use shoal_attest::bundle::Bundle;
use shoal_attest::component::software;
use shoal_attest::folder::{ConfigFile, Enrolment, FleetFolder};
use shoal_attest::{Fleet, Schedule};
use shoal_node::Address;
use shoal_node::config::{Config, Kind, Strategy};

use crate::output::{Report, count};

const BOARD_LISTEN: &str = "0.0.0.0:7400";
const LOCAL_BOARD: &str = "127.0.0.1:7400";
pub const VERIFIER_RPC: &str = "127.0.0.1:7410";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a fleet: an operator with one manufacturer. Writes FLEET/fleet.pub
    Init {
        fleet: PathBuf,
        /// How long each round is current
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        period: Duration,
        /// plonky2, noir or groth16
        #[arg(long, default_value = "plonky2")]
        backend: BackendKind,
    },
    /// Enrol a device, and write the folder that it runs from
    #[command(alias = "enrol")]
    Enroll(EnrollArgs),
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
        #[command(flatten)]
        window: WindowArg,
    },
    /// Write the current round as a file, for `shoal attest`
    Release {
        fleet: PathBuf,
        #[arg(long, value_name = "ROUND")]
        out: PathBuf,
    },
    /// Shut a device out from the next round on
    Revoke {
        fleet: PathBuf,
        #[arg(long)]
        name: String,
        /// A later round for the new policy to apply from
        #[arg(long, value_name = "N")]
        from_round: Option<u64>,
    },
    /// Name the devices that are present in a bundle and missing from it
    Audit { fleet: PathBuf, bundle: PathBuf },
}

#[derive(clap::Args)]
pub struct EnrollArgs {
    fleet: PathBuf,
    #[arg(long)]
    name: String,
    /// The approved image: a file, a folder or a block device. May be repeated
    #[arg(long, value_name = "PATH", required = true)]
    measure: Vec<PathBuf>,
    /// Where the device has each measured path [default: the same place]
    #[arg(long, value_name = "PATH")]
    device_path: Vec<PathBuf>,
    #[arg(long, value_name = "DEVICE")]
    out: PathBuf,
    #[arg(long, value_name = "N", default_value_t = 1)]
    firmware_version: u32,
    /// How many rounds the credential covers [default: a year's, at most 65536]
    #[arg(long, value_name = "N")]
    rounds: Option<u64>,
    /// The device attests and forwards, but does not merge
    #[arg(long)]
    light: bool,
    #[command(flatten)]
    daemon: DaemonArgs,
}

#[derive(clap::Args)]
pub struct WindowArg {
    /// How far ahead the board holds challenges [default: 7d, at most 16384 rounds]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    window: Option<Duration>,
}

/// An ADDR is HOST:PORT for TCP, or quic://HOST:PORT.
#[derive(clap::Args)]
pub struct DaemonArgs {
    /// A board to dial, as HOST:PORT or quic://HOST:PORT. May be repeated
    #[arg(long, value_name = "ADDR")]
    board: Vec<Address>,
    /// A neighbour to dial. May be repeated
    #[arg(long, value_name = "ADDR")]
    peer: Vec<Address>,
    /// Where neighbours can dial this daemon. May be repeated [default: port 7400 for a board, and else nowhere]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// Where to serve gRPC [default: 127.0.0.1:7410 for a verifier, and else any free port on loopback]
    #[arg(long, value_name = "IP:PORT")]
    rpc: Option<SocketAddr>,
    #[arg(long, value_enum, default_value_t)]
    strategy: StrategyArg,
    /// The verifier context that the swarm attests under
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    context: String,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum StrategyArg {
    #[default]
    Tree,
    Gossip,
}

impl From<StrategyArg> for Strategy {
    fn from(strategy: StrategyArg) -> Self {
        match strategy {
            StrategyArg::Tree => Self::Tree,
            StrategyArg::Gossip => Self::Gossip,
        }
    }
}

impl DaemonArgs {
    /// With no address at all, the daemons of one machine find each other at the board's default port.
    fn config(&self, kind: Kind, adjust: impl FnOnce(&mut Config)) -> Result<ConfigFile> {
        let address = |text: &str| text.parse::<Address>().expect("the defaults are addresses");
        let mut config = Config::new(kind);
        let network = &mut config.network;
        (network.peers, network.listen) = ([&self.board[..], &self.peer].concat(), self.listen.clone());
        if kind == Kind::Board && network.listen.is_empty() {
            network.listen = vec![address(BOARD_LISTEN), address(BOARD_LISTEN).over_quic()];
        } else if network.listen.is_empty() && network.peers.is_empty() {
            network.peers = vec![address(LOCAL_BOARD)];
        }
        let default_rpc = if kind == Kind::Verifier { VERIFIER_RPC.parse()? } else { config.rpc.listen };
        config.rpc.listen = self.rpc.unwrap_or(default_rpc);
        (config.swarm.strategy, config.swarm.context) = (self.strategy.into(), self.context.clone());
        adjust(&mut config);
        Ok(config.to_file(kind)?)
    }
}

pub fn run(command: Command) -> Result<Report> {
    match command {
        Command::Init { fleet, period, backend } => init(&fleet, period, backend),
        Command::Enroll(args) => enroll(args),
        Command::Board { fleet, out, window, daemon } => {
            let folder = open(&fleet)?;
            let publication = folder.publication(window.window)?;
            folder.write_board(&out, &publication, &daemon.config(Kind::Board, |_| ())?)?;
            let until = folder.fleet().schedule().end_of(publication.last_round());
            Ok(folder_report(Kind::Board, &out)
                .and_line(format!("It holds challenges until {until}. Run `shoal fleet publish` before then."))
                .with(json!({ "until": until.to_string() })))
        }
        Command::Verifier { fleet, out, expect, daemon } => {
            let config = daemon.config(Kind::Verifier, |config| config.results.expected_devices = expect)?;
            open(&fleet)?.write_verifier(&out, &config)?;
            Ok(folder_report(Kind::Verifier, &out))
        }
        Command::Publish { fleet, board, window } => publish(&open(&fleet)?, &board, window.window),
        Command::Release { fleet, out } => release(&open(&fleet)?, &out),
        Command::Revoke { fleet, name, from_round } => revoke(&open(&fleet)?, &name, from_round),
        Command::Audit { fleet, bundle } => audit(&open(&fleet)?, &bundle),
    }
}

fn open(folder: &Path) -> Result<FleetFolder> {
    Ok(FleetFolder::open(folder, shoal_circuits::open_fleet(&folder.join(Fleet::FILE))?))
}

fn init(path: &Path, period: Duration, backend: BackendKind) -> Result<Report> {
    let schedule = Schedule::new(Timestamp::now(), period)?;
    let folder = FleetFolder::init(path, shoal_circuits::set_up(backend)?, schedule)?;
    let public_file = path.join(Fleet::FILE).display().to_string();
    let text = format!(
        "Made a fleet with a round every {}.\nVerifiers need only {public_file}. Keep the rest of the folder secret.",
        humantime::format_duration(period)
    );
    let json =
        json!({ "fleet": hex::encode(folder.fleet().id()), "public_file": public_file, "backend": backend.name() });
    Ok(Report::new(text, json))
}

fn enroll(args: EnrollArgs) -> Result<Report> {
    let folder = open(&args.fleet)?;
    let enrolment = Enrolment {
        name: args.name,
        manufacturer: 1,
        firmware_version: args.firmware_version,
        image: args.measure,
        device_paths: args.device_path,
        rounds: args.rounds,
        config: args.daemon.config(Kind::Node, |config| config.device.get_or_insert_default().light = args.light)?,
    };
    let rounds = folder.enroll(&enrolment, &args.out)?.rounds;
    let (name, until) = (&enrolment.name, folder.fleet().schedule().start_of(rounds.end));
    Ok(folder_report(Kind::Node, &args.out)
        .and_line(format!("    shoal component --config {}", args.out.join(software::CONFIG_FILE).display()))
        .and_line(format!("{name:?} is enrolled for rounds {} to {}, until {until}.", rounds.start, rounds.end - 1))
        .with(json!({ "name": name, "first_round": rounds.start, "last_round": rounds.end - 1, "until": until.to_string() })))
}

fn folder_report(kind: Kind, out: &Path) -> Report {
    let (folder, config) = (out.display().to_string(), out.join(kind.config_file()).display().to_string());
    let text = format!("Wrote {folder}. Run it with:\n    shoal {} --config {config}", kind.command());
    Report::new(text, json!({ "folder": folder, "config": config }))
}

/// Tries every board, so that one that is down does not hold up the others.
fn publish(folder: &FleetFolder, boards: &[Address], window: Option<Duration>) -> Result<Report> {
    let publication = folder.publication(window)?;
    let publish = |board| shoal_node::publish(folder, &publication, board);
    let outcomes = crate::block_on(async { Ok(futures::future::join_all(boards.iter().map(publish)).await) })?;
    let failures: Vec<String> =
        outcomes.iter().filter_map(|outcome| Some(format!("{:#}", outcome.as_ref().err()?))).collect();
    anyhow::ensure!(failures.is_empty(), "{}", failures.join("; "));
    let (policy, last_round) = (publication.policy_sequence(), publication.last_round());
    let until = folder.fleet().schedule().end_of(last_round).to_string();
    let text = format!("Published policy {policy}, and challenges until {until}, to {}.", count(boards.len(), "board"));
    Ok(Report::new(text, json!({ "policy": policy, "last_round": last_round, "until": until })))
}

fn release(folder: &FleetFolder, out: &Path) -> Result<Report> {
    let release = folder.release(folder.current_round()?)?;
    release.write(out)?;
    let (round, policy) = (release.round.number(), release.round.policy().terms().sequence);
    let until = folder.fleet().schedule().end_of(round).to_string();
    let text = format!("Wrote {}: round {round} under policy {policy}, current until {until}.", out.display());
    Ok(Report::new(text, json!({ "round": round, "policy": policy, "until": until })))
}

fn revoke(folder: &FleetFolder, name: &str, from_round: Option<u64>) -> Result<Report> {
    let policy = folder.revoke(name, from_round)?;
    let (sequence, from_round) = (policy.terms().sequence, policy.terms().from_round);
    let from = folder.fleet().schedule().start_of(from_round).to_string();
    let text = format!(
        "Policy {sequence} revokes {name:?} from round {from_round}, at {from}.\nRun `shoal fleet publish` before then."
    );
    Ok(Report::new(text, json!({ "name": name, "policy": sequence, "from_round": from_round, "from": from })))
}

fn audit(folder: &FleetFolder, bundle: &Path) -> Result<Report> {
    let bundle = Bundle::read(folder.fleet(), bundle)?;
    let audit = folder.audit(&bundle)?;
    let mut text =
        format!("Round {}: {} present, {} missing.", bundle.round(), audit.present.len(), audit.missing.len());
    for (state, names) in [("present", &audit.present), ("missing", &audit.missing)] {
        names.iter().for_each(|name| text += &format!("\n{state}  {name}"));
    }
    if audit.unknown > 0 {
        text += &format!("\nThe bundle also counts {} with no record here.", count(audit.unknown, "device"));
    }
    let json = json!({ "round": bundle.round(), "present": audit.present, "missing": audit.missing, "unknown": audit.unknown });
    Ok(Report::new(text, json))
}
