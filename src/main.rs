//! The `shoal` command: argument parsing and output.

mod backend;
mod certificates;
mod daemons;
mod demo;
mod device;
mod epid;
mod fleet;
mod manual;
mod offline;
mod output;
mod query;
mod reflow;
mod schemes;
mod sim;
mod verify;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, setrlimit};
use shoal_node::config::Kind;
use tracing_subscriber::EnvFilter;

use crate::output::Report;

/// Proves that a fleet of devices runs approved firmware, in one small proof that identifies no device.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 valid; 1 invalid, stale, too-few, revoked, or a device that cannot attest; \
                  2 malformed input, wrong usage or another error; 3 unauthenticated."
)]
struct Cli {
    /// Print one JSON object instead of text, on failure too
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole swarm on this machine, and print its verdict
    Demo(demo::Args),
    /// Make and manage a fleet
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// Prove one device's attestation for a round file, without a network
    Attest(offline::AttestArgs),
    /// Merge bundles of one round into one
    Aggregate(offline::AggregateArgs),
    /// Check a proof or a signature, without a network
    #[command(subcommand)]
    Verify(verify::Command),
    /// Run an EPID group, join it, sign and revoke
    #[command(subcommand)]
    Epid(epid::Command),
    /// Issue Reflow credentials, and make seals and passports
    #[command(subcommand)]
    Reflow(reflow::Command),
    /// Run a device's daemon
    Node(daemons::DaemonArgs),
    /// Run a device's trusted component, in software or on a TPM
    Component(daemons::ComponentArgs),
    /// Run a board, which releases each round
    Board(daemons::DaemonArgs),
    /// Run a verifier, which serves the swarm's results over gRPC
    Verifier(daemons::DaemonArgs),
    /// Call a verifier or a node over gRPC
    Query(Box<query::Args>),
    /// Make a CA, TLS certificates for servers and clients, and a key for tokens
    Certificates(certificates::Args),
    /// Set up a proving back end, or export its proofs
    #[command(subcommand)]
    Backend(backend::Command),
    /// Work on a device's own folder
    #[command(subcommand)]
    Device(device::Command),
    /// Simulate a swarm, with the daemon's own state machines
    Sim(Box<sim::Args>),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, in roff
    Manual,
}

impl Command {
    fn daemon(&self) -> Option<&daemons::Args> {
        match self {
            Self::Node(args) | Self::Board(args) | Self::Verifier(args) => args.running(),
            Self::Component(args) => Some(&args.daemon),
            _ => None,
        }
    }

    fn run(self, json: bool) -> anyhow::Result<Report> {
        match self {
            Self::Demo(args) => block_on(demo::run(args)),
            Self::Fleet(command) => fleet::run(command),
            Self::Attest(args) => offline::attest(args),
            Self::Aggregate(args) => offline::aggregate(args),
            Self::Verify(command) => verify::run(command),
            Self::Epid(command) => epid::run(command),
            Self::Reflow(command) => reflow::run(command),
            Self::Node(args) => block_on(daemons::run(Kind::Node, args)),
            Self::Component(args) => daemons::run_component(args),
            Self::Board(args) => block_on(daemons::run(Kind::Board, args)),
            Self::Verifier(args) => block_on(daemons::run(Kind::Verifier, args)),
            Self::Query(args) => block_on(query::run(*args, json)),
            Self::Certificates(args) => certificates::run(args),
            Self::Backend(command) => backend::run(command),
            Self::Device(command) => device::run(command),
            Self::Sim(args) => sim::run(*args),
            Self::Completions { shell } => manual::completions(Cli::command(), shell),
            Self::Manual => manual::page(Cli::command()),
        }
    }
}

fn main() -> ExitCode {
    // A core dump of this process, or of a prover that it starts, would put keys on disk.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).expect("a limit can always be lowered");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            let reason = usage.to_string();
            return Report::from_error(&shoal_attest::Error::usage(reason.trim()).into()).finish(true);
        }
        Err(usage) => usage.exit(),
    };
    let logs_json = cli.command.daemon().is_some_and(|daemon| daemon.log_json);
    start_logging(cli.command.daemon().is_some(), logs_json);
    let outcome = cli.command.run(cli.json);
    if logs_json && let Err(error) = &outcome {
        tracing::error!("{error:#}");
    }
    // Beside JSON logs, the last word is JSON too.
    outcome.unwrap_or_else(|error| Report::from_error(&error)).finish(cli.json || logs_json)
}

/// `SHOAL_LOG` takes the directives of `tracing-subscriber`, such as `shoal=debug`.
fn start_logging(is_daemon: bool, json: bool) {
    let filter = EnvFilter::try_from_env("SHOAL_LOG").unwrap_or_else(|_| EnvFilter::new("error,shoal=info"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
    let logger = logger.with_ansi(io::stderr().is_terminal()).log_internal_errors(false);
    match (is_daemon, json) {
        (_, true) => logger.json().flatten_event(true).with_ansi(false).init(),
        (true, _) => logger.init(),
        _ => logger.without_time().with_level(false).init(),
    }
}

/// Does not wait for a proof that is still running when the command is done.
fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}
