//! The simulated swarm against its bounds, with the paper's costs, and the simulator's own speed.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, Shoal};
use crate::table::{Limit, Table};

const TOPOLOGIES: [&str; 7] = ["chain", "ring", "star", "tree", "grid", "random", "geometric"];

/// The paper's attestation, merge and hop, in seconds.
const ATTEST: f64 = 2.0;
const MERGE: f64 = 0.356;
const HOP: f64 = 0.043;

pub fn run(shoal: &Shoal, table: &mut Table) -> Result<()> {
    let simulate = |topology: &str, devices: u64, strategy: &str| {
        let line = format!("sim --topology {topology} --devices {devices} --strategy {strategy} --profile paper");
        let run = shoal.run(Path::new("."), &line)?;
        ensure!(run.json["devices"] == devices, "shoal {line} counted {}", run.json["devices"]);
        Ok(run)
    };
    let number = |run: &Run, key: &str| run.json[key].as_f64().with_context(|| format!("the report has no {key}"));
    for topology in TOPOLOGIES {
        let [tree, gossip, paper] = ["tree", "gossip", "paper-tree"].map(|strategy| simulate(topology, 1000, strategy));
        let (tree, gossip, paper) = (tree?, gossip?, number(&paper?, "seconds")?);
        let ideal = ATTEST + 10.0 * MERGE + number(&tree, "radius")? * HOP;
        for (strategy, run, factor) in [("tree", &tree, 2.0), ("gossip", &gossip, 4.0)] {
            let name = format!("1,000 devices, {topology}, {strategy}, beside paper-tree");
            table.row(&name, number(run, "seconds")?, "s", Some(paper), Limit::AtMost(factor * ideal));
        }
        if topology == "chain" {
            table.row(
                "  tree, times as fast as paper-tree",
                paper / number(&tree, "seconds")?,
                "x",
                None,
                Limit::AtLeast(3.5),
            );
        }
    }
    let large = simulate("random", 100_000, "tree")?;
    table.row("simulating 100,000 devices, wall clock", large.wall.as_secs_f64(), "s", None, Limit::AtMost(60.0));
    table.row("  peak memory", large.peak_megabytes, "MB", None, Limit::AtMost(4000.0));
    Ok(())
}
