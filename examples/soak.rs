//! Runs a small swarm for many short rounds. It fails unless every round counts every device, and the memory, disk
//! use and file descriptors of every process stay flat after a warm-up. `scripts/soak` builds and runs it.

use std::fs;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use shoal_node::local::{LocalSwarm, Plan, Process};
use shoal_proto::verifier::v1::Verdict;

const DEVICES: usize = 3;

/// The history grows by design until it has this many rounds, so the warm-up is at least as long.
const RETAINED_ROUNDS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// What is sampled, and by how much its median may rise from the first half of the rounds to the second. At the
/// default length the halves lie 40 rounds apart, so one bundle or descriptor lost each round exceeds each limit.
const MEASURES: [(&str, u64); 3] = [("memory, KiB", 4096), ("disk, KiB", 512), ("descriptors", 2)];

type Sample = [u64; MEASURES.len()];

/// Checks that a swarm of three nodes, a board and a verifier neither misses a round nor grows.
#[derive(Parser)]
struct Args {
    /// The first fifth are the warm-up
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(8..=10_000))]
    rounds: u64,
    /// A round's five proofs must fit in it
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    period: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (args, folder) = (Args::parse(), tempfile::tempdir()?);
    let program = std::env::current_exe()?.ancestors().nth(2).context("this is not in a build folder")?.join("shoal");
    let chain = (1..DEVICES).map(|device| (device - 1, device)).collect();
    let mut swarm = LocalSwarm::start(Plan {
        period: args.period,
        configure: |config| config.results.retained_rounds = RETAINED_ROUNDS,
        ..Plan::new(program, folder.path().to_owned(), DEVICES, chain)
    })
    .await?;
    swarm.wait_until_ready().await?;
    swarm.start_board(&[0])?;

    // The round in which the board starts is cut short.
    let first = swarm.fleet.current_round()? + 1;
    let mut samples = Vec::new();
    for round in first..first + args.rounds {
        wait_for_count(&mut swarm, round).await?;
        let sampled = processes(&swarm).into_iter().map(|(_, process, folder)| sample(process, folder));
        let sampled = sampled.collect::<Result<Vec<_>>>()?;
        let [memory, disk, descriptors] = [0, 1, 2].map(|measure| sampled.iter().map(|of| of[measure]).sum::<u64>());
        let done = round - first + 1;
        eprintln!("{done} of {}: {memory} KiB of memory, {disk} KiB on disk, {descriptors} descriptors", args.rounds);
        samples.push(sampled);
    }
    let proved = swarm.statuses().await?.iter().map(|status| status.attestations_proved).min().unwrap_or(0);
    ensure!(proved >= args.rounds, "a device made only {proved} proofs");
    println!("Each of {} rounds counted {DEVICES} devices.", args.rounds);
    report(&swarm, &samples)
}

/// Fails unless the verifier has a valid, settled proof of all devices before the next round's result replaces it.
async fn wait_for_count(swarm: &mut LocalSwarm, round: u64) -> Result<()> {
    loop {
        if let Some(result) = swarm.verifier.latest(DEVICES as u64).await?.filter(|result| result.settled)
            && result.appraisal.is_some_and(|found| (found.round, found.verdict()) == (round, Verdict::Valid))
        {
            let bundle = shoal_verifier::appraisal::verify(swarm.fleet.fleet(), &result.bundle)?;
            let is_whole = bundle.round() == round && swarm.fleet.audit(&bundle)?.present.len() == DEVICES;
            ensure!(is_whole, "the bundle of round {round} is not what the verifier says");
            return Ok(());
        }
        let has_time = swarm.fleet.current_round()? <= round + 1;
        ensure!(has_time, "round {round} did not count {DEVICES} devices; a slow machine needs a longer --period");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Each with its name and the folder that it writes to.
fn processes(swarm: &LocalSwarm) -> Vec<(String, &Process, Option<&Path>)> {
    let mut processes = Vec::new();
    for (index, device) in swarm.devices.iter().enumerate() {
        processes.push((format!("node {index}"), &device.node.process, Some(&*device.node.folder)));
        processes.push((format!("component {index}"), &device.component, None));
    }
    let others = swarm.board.iter().map(|board| ("board", board)).chain([("verifier", &swarm.verifier)]);
    processes.extend(others.map(|(name, daemon)| (name.to_owned(), &daemon.process, Some(&*daemon.folder))));
    processes
}

fn sample(process: &Process, folder: Option<&Path>) -> Result<Sample> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let kibibytes = |field| {
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        value.and_then(|value| value.parse::<u64>().ok()).context("a process has ended")
    };
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.id()))?.count() as u64;
    Ok([kibibytes("RssAnon:")? + kibibytes("VmSwap:")?, folder.map_or(0, disk_bytes) >> 10, descriptors])
}

/// Without the logs, which are standard error and so the service manager's to rotate.
fn disk_bytes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_bytes(&entry.path())).sum(),
        Err(_) if path.extension().is_some_and(|extension| extension == "log") => 0,
        Err(_) => path.metadata().map_or(0, |metadata| metadata.blocks() * 512),
    }
}

/// `samples` has a row for each round, and in it a sample of each process.
fn report(swarm: &LocalSwarm, samples: &[Vec<Sample>]) -> Result<()> {
    let warm_up = RETAINED_ROUNDS.get().max(samples.len() / 5);
    let (early, late) = samples[warm_up..].split_at((samples.len() - warm_up) / 2);
    println!("After {warm_up} rounds of warm-up, the medians of the next {} and the last {}:", early.len(), late.len());
    println!("{:12} {:12} {:>8} {:>8} {:>8} {:>8}", "process", "measure", "early", "late", "peak", "may rise");
    let mut grown = Vec::new();
    for (process, (name, ..)) in processes(swarm).into_iter().enumerate() {
        for (measure, (unit, may_rise)) in MEASURES.into_iter().enumerate() {
            let [early, late, all] = [early, late, samples].map(|rounds| {
                let mut values: Vec<u64> = rounds.iter().map(|round| round[process][measure]).collect();
                values.sort_unstable();
                values
            });
            let (early, late, peak) = (early[early.len() / 2], late[late.len() / 2], all[all.len() - 1]);
            if peak > 0 {
                println!("{name:12} {unit:12} {early:8} {late:8} {peak:8} {may_rise:8}");
            }
            grown.extend((late > early + may_rise).then(|| format!("{name} ({unit})")));
        }
    }
    ensure!(grown.is_empty(), "these are not flat: {}", grown.join("; "));
    println!("All are flat.");
    Ok(())
}
