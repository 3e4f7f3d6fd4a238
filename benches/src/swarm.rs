//! Swarms of real processes on this machine, and the simulator's prediction of them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shoal_node::local::{LocalSwarm, Plan};

use crate::command::{Shoal, median, peak_megabytes};
use crate::table::{Limit, Table};

const PROTOTYPE_MEGABYTES: f64 = 740.0;

pub async fn run(shoal: &Shoal, table: &mut Table) -> Result<()> {
    one_node(shoal, table).await?;

    let (folder, cores) = (tempfile::tempdir()?, std::thread::available_parallelism()?);
    let root = folder.path();
    let seconds = |line: &str, devices: u64| {
        let report = shoal.run(root, &format!("{line} --devices {devices} --topology grid"))?.json;
        ensure!(report["devices"] == devices, "shoal {line} counted {} of {devices}", report["devices"]);
        report["seconds"].as_f64().context("the report has no time")
    };
    for (devices, strategy) in [(8, "tree"), (24, "tree"), (24, "gossip")] {
        let measured = seconds(&format!("demo --strategy {strategy}"), devices)?;
        table.row(&format!("a round of {devices} node processes, {strategy}"), measured, "s", None, Limit::None);
    }
    shoal.run(root, "sim calibrate --out profile.toml")?;
    let (predicted, measured) = (
        seconds(&format!("sim --profile profile.toml --cores {cores} --cold --bandwidth 10000"), 16)?,
        seconds("demo", 16)?,
    );
    table.row(
        "a round of 16 node processes, beside the simulator's prediction",
        measured,
        "s",
        Some(predicted),
        Limit::None,
    );
    table.row(
        "  the prediction's error",
        100.0 * (predicted - measured).abs() / measured,
        "%",
        None,
        Limit::AtMost(25.0),
    );
    Ok(())
}

/// The hub of a star attests and merges, and so shows a full node's peak.
async fn one_node(shoal: &Shoal, table: &mut Table) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let star = (1..4).map(|leaf| (0, leaf)).collect();
    let mut swarm = LocalSwarm::start(Plan::new(shoal.0.clone(), folder.path().to_owned(), 4, star)).await?;
    swarm.wait_until_ready().await?;
    swarm.start_board(&[0])?;
    swarm.wait_for_result(Duration::from_secs(600), |_| ()).await?.context("the swarm gave no result")?;
    let peaks =
        swarm.devices.iter().map(|device| peak_megabytes(device.node.process.id())).collect::<Result<Vec<_>>>()?;
    let peak = peaks.into_iter().fold(0.0, f64::max);
    table.row("peak memory of a full node", peak, "MB", Some(PROTOTYPE_MEGABYTES), Limit::AtMost(350.0));

    let (node, mut times) = (&mut swarm.devices[0].node, Vec::new());
    for _ in 0..5 {
        node.process.kill();
        let started = Instant::now();
        node.restart()?;
        while !node.status().await?.ready {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    table.row("a node's start to ready", median(times), "ms", None, Limit::AtMost(1000.0));
    Ok(())
}
