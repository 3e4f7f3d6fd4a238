//! What a run measured, as a table and as CSV.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use shoal_swarm::Strategy;

use crate::engine::{Host, Simulation};
use crate::graph::breadth_first;
use crate::{Error, STRATEGIES};

/// Times are simulated seconds from the start of the round. The best result is the one with the most devices,
/// and then the fewest bundles, that an honest node holds at the end.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub topology: String,
    pub strategy: &'static str,
    pub seed: u64,
    /// Devices in the network, and those of them that were not tampered with.
    pub fleet: usize,
    pub healthy: usize,
    pub links: usize,
    /// Of the graph, in hops.
    pub radius: Option<usize>,
    /// Counted in the best result.
    pub devices: usize,
    /// In the best result: one, unless nobody could merge them.
    pub bundles: usize,
    /// The time to the full bundle: `first_seconds` for a tree, and `all_seconds` for gossip.
    pub seconds: f64,
    /// Until the first and the last node held the best result.
    pub first_seconds: f64,
    pub all_seconds: f64,
    /// Until the last honest node with a link called its result settled, if they all did.
    pub settled_seconds: Option<f64>,
    /// Honest nodes that were running at the end, and those of them that held the best result.
    pub running: usize,
    pub informed: usize,
    pub merges: u64,
    /// For each honest device.
    pub proofs: Spread,
    pub verifications: Spread,
    pub bytes_sent: Spread,
    pub dropped_links: usize,
    /// Building the tree before the round, which none of the above includes.
    pub tree: Option<TreeCost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Spread {
    pub median: u64,
    pub worst: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct TreeCost {
    /// From when the links came up.
    pub seconds: f64,
    /// Hops from the root to the deepest node.
    pub height: usize,
    pub messages: Spread,
    pub bytes_sent: Spread,
}

impl TreeCost {
    /// `None` if there is no tree.
    pub(crate) fn of(simulation: &Simulation, time: Duration) -> Option<Self> {
        if simulation.scenario.strategy == Strategy::Gossip {
            return None;
        }
        let children = children(&simulation.parents());
        let (order, hops) = breadth_first(&children, children.len() - 1);
        Some(Self {
            seconds: time.as_secs_f64(),
            height: order.last().map_or(0, |deepest| hops[*deepest].saturating_sub(1)),
            messages: simulation.spread(|host| host.counters.messages),
            bytes_sent: simulation.spread(|host| host.counters.bytes),
        })
    }
}

/// Each node's children. One more node, the last, holds the roots together, since faults may leave several.
pub(crate) fn children(parents: &[Option<usize>]) -> Vec<Vec<usize>> {
    let mut children = vec![Vec::new(); parents.len() + 1];
    for (node, parent) in parents.iter().enumerate() {
        children[parent.unwrap_or(parents.len())].push(node);
    }
    children
}

impl Simulation<'_> {
    /// Each node's parent at the end of the run.
    pub fn parents(&self) -> Vec<Option<usize>> {
        (0..self.hosts.len()).map(|node| Some(self.swarm(node)?.snapshot().parent? as usize)).collect()
    }

    fn spread(&self, figure: impl Fn(&Host) -> u64) -> Spread {
        let hosts = self.hosts.iter().zip(&self.scenario.nodes);
        let devices = hosts.filter(|(host, node)| host.adversary.is_none() && node.role.attests());
        let mut figures: Vec<u64> = devices.map(|(host, _)| figure(host)).collect();
        figures.sort_unstable();
        let at = |index| figures.get(index).copied().unwrap_or(0);
        Spread { median: at(figures.len() / 2), worst: at(figures.len().saturating_sub(1)) }
    }

    pub fn outcome(&self) -> Outcome {
        let scenario = self.scenario;
        let running = || {
            (0..self.hosts.len()).filter(|node| self.swarm(*node).is_some() && self.hosts[*node].adversary.is_none())
        };
        let merit = |node| self.result(node).map(|result| (result.count, Reverse(result.bundles.len())));
        let best = running().filter_map(merit).max();
        let seconds = |time: Duration| time.saturating_sub(self.start).as_secs_f64();
        let informed =
            || running().filter(|node| best.is_some() && merit(*node) == best).map(|node| self.hosts[node].improved_at);
        let [first_seconds, all_seconds] =
            [informed().min(), informed().max()].map(|time| time.map_or(scenario.period.as_secs_f64(), seconds));
        let linked = |node: &usize| self.swarm(*node).is_some_and(|swarm| swarm.snapshot().neighbours > 0);
        let settled =
            running().filter(linked).map(|node| self.result(node)?.settled.then_some(self.hosts[node].settled_at));
        let (devices, Reverse(bundles)) = best.unwrap_or_default();
        Outcome {
            topology: scenario.graph.name.clone(),
            strategy: STRATEGIES
                .iter()
                .find(|(_, strategy)| *strategy == scenario.strategy)
                .map_or("", |(name, _)| name),
            seed: scenario.seed,
            fleet: scenario.nodes.iter().filter(|node| node.role.attests()).count(),
            healthy: scenario.nodes.iter().filter(|node| node.is_healthy()).count(),
            links: scenario.graph.edges.len(),
            radius: scenario.graph.radius(),
            devices,
            bundles,
            seconds: if scenario.strategy == Strategy::Gossip { all_seconds } else { first_seconds },
            first_seconds,
            all_seconds,
            settled_seconds: settled.collect::<Option<Vec<_>>>().and_then(|times| times.into_iter().max()).map(seconds),
            running: running().count(),
            informed: informed().count(),
            merges: self.hosts.iter().map(|host| host.counters.merges).sum(),
            proofs: self.spread(|host| host.counters.attestations + host.counters.merges),
            verifications: self.spread(|host| host.counters.verifications),
            bytes_sent: self.spread(|host| host.counters.bytes),
            dropped_links: self.drops.len(),
            tree: self.tree_cost,
        }
    }
}

pub(crate) fn format_bytes(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        1000..999_950 => format!("{:.1} KB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = |spread: Spread| format!("median {}, worst {}", spread.median, spread.worst);
        let sizes =
            |spread: Spread| format!("median {}, worst {}", format_bytes(spread.median), format_bytes(spread.worst));
        let Self { topology, strategy, seed, fleet, healthy, links, devices, bundles, informed, running, .. } = self;
        let radius = self.radius.map_or("not connected".into(), |radius| format!("radius {radius}"));
        let plural = if *bundles == 1 { "" } else { "s" };
        let mut rows = vec![
            ("network", format!("{topology}: {fleet} devices, {links} links, {radius}")),
            ("strategy", format!("{strategy}, seed {seed}")),
            ("counted", format!("{devices} of {healthy} healthy devices, in {bundles} bundle{plural}")),
            ("time to the result", format!("{:.2} s", self.seconds)),
            ("  first node has it", format!("{:.2} s", self.first_seconds)),
            ("  last node has it", format!("{:.2} s ({informed} of {running} nodes)", self.all_seconds)),
            ("  settled", self.settled_seconds.map_or("not on every node".into(), |seconds| format!("{seconds:.2} s"))),
            ("merges", self.merges.to_string()),
            ("proofs per device", counts(self.proofs)),
            ("checks per device", counts(self.verifications)),
            ("sent per device", sizes(self.bytes_sent)),
        ];
        if self.dropped_links > 0 {
            rows.push(("links dropped", self.dropped_links.to_string()));
        }
        if let Some(tree) = self.tree {
            rows.push(("building the tree", format!("{:.2} s before the round, height {}", tree.seconds, tree.height)));
            rows.push(("  messages per device", counts(tree.messages)));
            rows.push(("  sent per device", sizes(tree.bytes_sent)));
        }
        let lines: Vec<String> = rows.iter().map(|(name, value)| format!("{name:<23}{value}")).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

impl Outcome {
    fn columns(&self) -> Vec<(&'static str, String)> {
        fn optional(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        // A spreadsheet would run a file name such as `=1+1` as a formula.
        let guard = if self.topology.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
        vec![
            ("topology", format!("{guard}{}", self.topology)),
            ("strategy", self.strategy.into()),
            ("seed", self.seed.to_string()),
            ("fleet", self.fleet.to_string()),
            ("healthy", self.healthy.to_string()),
            ("links", self.links.to_string()),
            ("radius", optional(self.radius)),
            ("devices", self.devices.to_string()),
            ("bundles", self.bundles.to_string()),
            ("seconds", self.seconds.to_string()),
            ("first_seconds", self.first_seconds.to_string()),
            ("all_seconds", self.all_seconds.to_string()),
            ("settled_seconds", optional(self.settled_seconds)),
            ("merges", self.merges.to_string()),
            ("proofs_median", self.proofs.median.to_string()),
            ("proofs_worst", self.proofs.worst.to_string()),
            ("verifications_median", self.verifications.median.to_string()),
            ("verifications_worst", self.verifications.worst.to_string()),
            ("bytes_sent_median", self.bytes_sent.median.to_string()),
            ("bytes_sent_worst", self.bytes_sent.worst.to_string()),
            ("tree_seconds", optional(self.tree.map(|tree| tree.seconds))),
            ("tree_height", optional(self.tree.map(|tree| tree.height))),
            ("tree_bytes_sent_median", optional(self.tree.map(|tree| tree.bytes_sent.median))),
            ("tree_bytes_sent_worst", optional(self.tree.map(|tree| tree.bytes_sent.worst))),
        ]
    }
}

/// A header, and one row for each outcome.
pub fn to_csv(outcomes: &[Outcome]) -> Result<Vec<u8>, Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let failed = |error: &dyn fmt::Display| Error::Invalid(format!("cannot make the CSV: {error}"));
    for (index, outcome) in outcomes.iter().enumerate() {
        let (names, values): (Vec<_>, Vec<_>) = outcome.columns().into_iter().unzip();
        if index == 0 {
            writer.write_record(names).map_err(|error| failed(&error))?;
        }
        writer.write_record(values).map_err(|error| failed(&error))?;
    }
    writer.into_inner().map_err(|error| failed(&error))
}
