//! `shoal sim`: predicts a swarm's times and traffic.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use humantime::parse_duration;
use serde_json::json;
use shoal_attest::backend::BackendKind;
use shoal_simulator::calibrate::calibrate;
use shoal_simulator::{
    Drawing, Error, Medium, Misbehaviour, Network, Outcome, Profile, Progress, STRATEGIES, Scenario, Setup, Simulation,
    Strategy, Topology, page, to_csv,
};

use crate::output::{self, Report};

const DEFAULT_DEVICES: usize = 100;
const MAX_SWEEP_RUNS: usize = 1000;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// chain, ring, star, tree, grid, random, geometric, complete, or a file of edges
    #[arg(long, value_name = "NAME", default_value = "random")]
    topology: Topology,
    /// The number of devices [default: 100, or those of the file]
    #[arg(long, value_name = "N")]
    devices: Option<usize>,
    /// How bundles are merged; paper-tree is the paper's merge at every hop
    #[arg(long, default_value = "tree", value_parser = strategy_parser())]
    strategy: Strategy,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run every combination of topologies, sizes and strategies, and plot them in one HTML page
    Sweep(Box<Sweep>),
    /// Time real proofs on this machine, and write them as a profile
    Calibrate {
        /// The TOML file to write, for --profile
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// plonky2, noir or groth16
        #[arg(long, default_value = "plonky2")]
        backend: BackendKind,
    },
}

#[derive(clap::Args)]
struct Sweep {
    /// Names or files of edges, parted by commas
    #[arg(long, alias = "topology", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "chain,ring,star,tree,grid,random,geometric")]
    topologies: Vec<Topology>,
    /// Numbers of devices, parted by commas; a file of edges keeps its own
    #[arg(long, alias = "sizes", value_name = "SIZES", value_delimiter = ',', default_value = "10,30,100,300,1000")]
    devices: Vec<usize>,
    /// Strategies, parted by commas
    #[arg(long, alias = "strategy", value_name = "NAMES", value_delimiter = ',', value_parser = strategy_parser())]
    #[arg(default_value = "tree,gossip,paper-tree")]
    strategies: Vec<Strategy>,
    /// The page to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// What proofs cost: paper, or a TOML file
    #[arg(long, value_name = "NAME", default_value = "paper")]
    profile: PathBuf,
    /// The same seed gives the same run
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    /// Also write the figures as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// The mean degree of random and geometric networks
    #[arg(long, help_heading = "Network", value_name = "D", default_value_t = Topology::DEFAULT_DEGREE)]
    degree: f64,
    /// In Mbit/s [default: the profile's]
    #[arg(long, help_heading = "Network", value_name = "MBIT")]
    bandwidth: Option<f64>,
    /// One way, such as 20ms
    #[arg(long, help_heading = "Network", value_name = "TIME", default_value = "0ms", value_parser = parse_duration)]
    latency: Duration,
    /// The share of packets that are lost and sent again, such as 0.02
    #[arg(long, help_heading = "Network", value_name = "SHARE", default_value_t = 0.0)]
    loss: f64,
    /// All of a device's links share one radio
    #[arg(long, help_heading = "Network")]
    radio: bool,
    /// Add a board that is linked to every device
    #[arg(long, help_heading = "Network")]
    board: bool,
    /// Build the tree during the round, not before it
    #[arg(long, help_heading = "Network")]
    cold: bool,

    /// The share of devices that never merge
    #[arg(long, help_heading = "Devices", value_name = "SHARE", default_value_t = 0.0)]
    light: f64,
    /// All devices share this many cores, as processes on one machine do
    #[arg(long, help_heading = "Devices", value_name = "K")]
    cores: Option<u32>,
    /// Each proof takes up to this share more or less than the profile says
    #[arg(long, help_heading = "Devices", value_name = "SHARE", default_value_t = 0.0)]
    jitter: f64,
    /// The length of a round
    #[arg(long, help_heading = "Devices", value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    period: Duration,
    /// How long devices wait without a sign of progress before they fall back [default: 60s]
    #[arg(long, help_heading = "Devices", value_name = "TIME", value_parser = parse_duration)]
    patience: Option<Duration>,

    /// This many devices cannot attest
    #[arg(long, help_heading = "Faults", value_name = "K", default_value_t = 0)]
    tamper: usize,
    /// K devices (default 1) forge, replay, duplicate, flood, stay silent, lie, drop or stall, such as silent=3
    #[arg(long, help_heading = "Faults", value_name = "KIND[=K]", value_delimiter = ',', value_parser = misbehaving)]
    misbehave: Vec<(Misbehaviour, usize)>,
    /// The share of devices that crash and restart
    #[arg(long, help_heading = "Faults", value_name = "SHARE", default_value_t = 0.0)]
    churn: f64,
    /// The share of devices that leave for good
    #[arg(long, help_heading = "Faults", value_name = "SHARE", default_value_t = 0.0)]
    leave: f64,
    /// The share of devices that join late
    #[arg(long, help_heading = "Faults", value_name = "SHARE", default_value_t = 0.0)]
    join: f64,
    /// Devices crash, leave and join within this time from the start of the round
    #[arg(long, help_heading = "Faults", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    churn_window: Duration,
    /// How long a crashed device stays down
    #[arg(long, help_heading = "Faults", value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    downtime: Duration,
    /// The root dies at this time
    #[arg(long, help_heading = "Faults", value_name = "TIME", value_parser = parse_duration)]
    kill_root: Option<Duration>,
    /// The network splits in two at this time
    #[arg(long, help_heading = "Faults", value_name = "TIME", value_parser = parse_duration)]
    split: Option<Duration>,
    /// The split heals at this time
    #[arg(long, help_heading = "Faults", value_name = "TIME", value_parser = parse_duration, requires = "split")]
    heal: Option<Duration>,
    /// Each end of a broken link notices within this time
    #[arg(long, help_heading = "Faults", value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    detection: Duration,
}

fn strategy_parser() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(STRATEGIES.map(|(name, _)| name)).try_map(|chosen| {
        STRATEGIES.into_iter().find(|(name, _)| *name == chosen).map(|(_, strategy)| strategy).ok_or("no such strategy")
    })
}

fn misbehaving(text: &str) -> anyhow::Result<(Misbehaviour, usize)> {
    let (kind, count) = text.split_once('=').unwrap_or((text, "1"));
    Ok((kind.parse()?, count.parse().with_context(|| format!("{count:?} is not a number of devices"))?))
}

pub fn run(args: Args) -> anyhow::Result<Report> {
    match args.command {
        Some(Command::Sweep(sweep)) => return run_sweep(&sweep),
        Some(Command::Calibrate { out, backend }) => return run_calibration(&out, backend),
        None => {}
    }
    let options = &args.options;
    options.csv.as_deref().map(check_folder).transpose()?;
    let devices = args.devices.or(size_of(&args.topology, DEFAULT_DEVICES));
    let scenario = options.scenario(&args.topology, devices, args.strategy, Profile::named(&options.profile)?)?;
    let outcome = Simulation::run(&scenario, progress())?.outcome();
    options.write_csv(std::slice::from_ref(&outcome))?;
    Ok(Report::new(outcome.to_string(), serde_json::to_value(&outcome)?))
}

fn run_calibration(out: &Path, backend: BackendKind) -> anyhow::Result<Report> {
    check_folder(out)?;
    let profile = calibrate(shoal_circuits::set_up(backend)?, |step| output::progress(step))?;
    profile.save(out)?;
    let Profile { attest_seconds, merge_seconds, verify_seconds, parallel_speedup, .. } = profile;
    let text = format!(
        "Wrote {}. In CPU seconds: attest {attest_seconds}, merge {merge_seconds}, verify {verify_seconds}.\n\
         A proof kept {parallel_speedup:.1} cores busy.",
        out.display()
    );
    Ok(Report::new(text, serde_json::to_value(profile)?))
}

fn run_sweep(sweep: &Sweep) -> anyhow::Result<Report> {
    let options = &sweep.options;
    options.csv.iter().chain([&sweep.out]).try_for_each(|path| check_folder(path))?;
    let profile = Profile::named(&options.profile)?;
    let runs = sweep.topologies.len() * sweep.devices.len() * sweep.strategies.len();
    if runs > MAX_SWEEP_RUNS {
        bail!(Error::Invalid(format!("that sweep has {runs} runs, and the limit is {MAX_SWEEP_RUNS}")));
    }
    // Making every scenario first refuses a bad one before any time is spent.
    let mut scenarios = Vec::new();
    for topology in &sweep.topologies {
        let mut sizes: Vec<_> = sweep.devices.iter().map(|devices| size_of(topology, *devices)).collect();
        sizes.sort();
        sizes.dedup();
        for devices in sizes {
            for &strategy in &sweep.strategies {
                scenarios.push(options.scenario(topology, devices, strategy, profile)?);
            }
        }
    }
    let (mut outcomes, mut drawings) = (Vec::new(), Vec::new());
    let mut text = format!("{:<12}{:<12}{:>8}{:>9}{:>10}\n", "topology", "strategy", "devices", "counted", "seconds");
    for (scenario, number) in scenarios.iter().zip(1..) {
        let graph = &scenario.graph;
        output::progress(format!("run {number} of {}: {}, {} nodes", scenarios.len(), graph.name, graph.nodes));
        let simulation = Simulation::run(scenario, progress())?;
        let outcome = simulation.outcome();
        let Outcome { topology, strategy, fleet, devices, seconds, .. } = &outcome;
        writeln!(text, "{topology:<11} {strategy:<12}{fleet:>8}{devices:>9}{seconds:>10.2}")?;
        drawings.extend(Drawing::of(&simulation, &outcome));
        outcomes.push(outcome);
    }
    write_file(&sweep.out, page(&scenarios[0], &outcomes, &drawings).as_bytes())?;
    options.write_csv(&outcomes)?;
    write!(text, "wrote {}", sweep.out.display())?;
    Ok(Report::new(text, json!({ "page": sweep.out.display().to_string(), "runs": outcomes })))
}

/// A file of edges has its own size.
fn size_of(topology: &Topology, devices: usize) -> Option<usize> {
    (!matches!(topology, Topology::File(_))).then_some(devices)
}

impl Options {
    fn scenario(
        &self,
        topology: &Topology,
        devices: Option<usize>,
        strategy: Strategy,
        profile: Profile,
    ) -> anyhow::Result<Scenario> {
        let plain = Scenario::new(topology.graph(devices, self.degree, self.seed)?, strategy, self.seed);
        let mut scenario = Scenario {
            profile,
            network: Network {
                bandwidth_mbit: self.bandwidth,
                latency_ms: self.latency.as_secs_f64() * 1000.0,
                loss: self.loss,
                medium: if self.radio { Medium::Radio } else { Medium::Links },
                detection: self.detection,
            },
            shared_cores: self.cores,
            jitter: self.jitter,
            cold_start: self.cold,
            period: self.period,
            patience: self.patience.unwrap_or(plain.patience),
            ..plain
        };
        let setup = Setup {
            light: self.light,
            tampered: self.tamper,
            misbehaving: self.misbehave.clone(),
            board: self.board,
            churn: self.churn,
            leave: self.leave,
            join: self.join,
            churn_window: self.churn_window,
            downtime: self.downtime,
            kill_root: self.kill_root,
            split: self.split,
            heal: self.heal,
        };
        setup.apply(&mut scenario)?;
        scenario.check().map_err(Error::Invalid)?;
        Ok(scenario)
    }

    fn write_csv(&self, outcomes: &[Outcome]) -> anyhow::Result<()> {
        self.csv.as_deref().map_or(Ok(()), |path| write_file(path, &to_csv(outcomes)?))
    }
}

/// Spares the user a long run whose output has nowhere to go.
fn check_folder(file: &Path) -> anyhow::Result<()> {
    match file.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
        Some(folder) => bail!("cannot write {}: there is no folder {}", file.display(), folder.display()),
        None => Ok(()),
    }
}

fn write_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

/// Prints a line every two seconds, so a short run prints none.
fn progress() -> impl FnMut(Progress) {
    let mut printed = Instant::now();
    move |Progress { round_time, events, count }| {
        if printed.elapsed() >= Duration::from_secs(2) {
            printed = Instant::now();
            output::progress(match round_time {
                None => format!("building the tree: {events} events"),
                Some(time) => format!("{:.1} s into the round: {events} events, {count} counted", time.as_secs_f64()),
            });
        }
    }
}
