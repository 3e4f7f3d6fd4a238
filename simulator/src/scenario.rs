//! Everything that decides a run.

use std::ops::RangeInclusive;
use std::time::Duration;

use shoal_swarm::message::MAX_OFFERED;
use shoal_swarm::{Config, Role, Strategy};

use crate::adversary::Misbehaviour;
use crate::check_range;
use crate::graph::Graph;
use crate::profile::Profile;

pub(crate) const BANDWIDTH_MBIT: RangeInclusive<f64> = 0.001..=1e6;
pub(crate) const LATENCY_MS: RangeInclusive<f64> = 0.0..=60_000.0;
pub(crate) const LOSS: RangeInclusive<f64> = 0.0..=0.9;
const LONGEST_TIME: Duration = Duration::from_secs(30 * 86_400);

/// One measured round. Equal scenarios give equal runs.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub graph: Graph,
    pub strategy: Strategy,
    pub seed: u64,
    pub profile: Profile,
    pub network: Network,
    /// One for each node of the graph.
    pub nodes: Vec<Node>,
    /// All devices share this many cores, as processes on one machine do. Otherwise each has its own.
    pub shared_cores: Option<u32>,
    /// Each proof takes up to this share more or less than the profile says.
    pub jitter: f64,
    /// Links come up as the round starts, so the tree is built during it.
    pub cold_start: bool,
    /// Devices learn of a round up to this long after its start, unless a neighbour tells them sooner.
    pub start_spread: Duration,
    /// Another round starts this long before the measured one, which cuts it short.
    pub earlier_round: Option<Duration>,
    pub period: Duration,
    pub patience: Duration,
    /// Each with its time since the start of the round.
    pub faults: Vec<(Duration, Fault)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub role: Role,
    /// Its attestation fails.
    pub tampered: bool,
    /// It is off until a [`Fault::Start`].
    pub absent: bool,
    pub misbehaviour: Option<Misbehaviour>,
}

impl Node {
    pub fn new(role: Role) -> Self {
        Self { role, tampered: false, absent: false, misbehaviour: None }
    }

    pub fn is_healthy(&self) -> bool {
        self.role.attests() && !self.tampered
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Network {
    /// By default, the profile's.
    pub bandwidth_mbit: Option<f64>,
    pub latency_ms: f64,
    /// The share of packets that must be sent again.
    pub loss: f64,
    pub medium: Medium,
    /// Each end of a broken link notices within this time.
    pub detection: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Medium {
    /// Every link has the full bandwidth in each direction.
    #[default]
    Links,
    /// All that a device sends and receives shares one radio.
    Radio,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The node loses everything but its disk.
    Crash(usize),
    /// Crashes the root with the most neighbours below it.
    CrashRoot,
    Start(usize),
    /// Cuts the edge with this index in the graph.
    Cut(usize),
    Mend(usize),
    /// The device's firmware is put right.
    Repair(usize),
    /// The node asks the swarm to attest now.
    Ask(usize),
}

impl Scenario {
    /// Healthy full nodes with the paper's costs, on a network without faults.
    pub fn new(graph: Graph, strategy: Strategy, seed: u64) -> Self {
        Self {
            nodes: vec![Node::new(Role::Full); graph.nodes],
            graph,
            strategy,
            seed,
            profile: Profile::PAPER,
            network: Network::default(),
            shared_cores: None,
            jitter: 0.0,
            cold_start: false,
            start_spread: Duration::ZERO,
            earlier_round: None,
            period: Duration::from_secs(3600),
            patience: Config::new(Role::Full, strategy).patience,
            faults: Vec::new(),
        }
    }

    /// Says what is out of range, as a run would before it begins.
    pub fn check(&self) -> Result<(), String> {
        self.profile.check()?;
        let Network { bandwidth_mbit, latency_ms, loss, detection, .. } = self.network;
        bandwidth_mbit.map(|value| check_range("the bandwidth in Mbit/s", value, BANDWIDTH_MBIT)).transpose()?;
        check_range("the latency in ms", latency_ms, LATENCY_MS)?;
        check_range("the loss", loss, LOSS)?;
        check_range("the jitter", self.jitter, 0.0..=1.0)?;
        check_range("the number of cores", self.shared_cores.unwrap_or(1).into(), 1.0..=1e6)?;
        check_range("the period in seconds", self.period.as_secs_f64(), 1.0..=LONGEST_TIME.as_secs_f64())?;
        check_range("the patience in seconds", self.patience.as_secs_f64(), 0.1..=LONGEST_TIME.as_secs_f64())?;
        let times = [detection, self.start_spread, self.earlier_round.unwrap_or_default()];
        if self.faults.iter().map(|(time, _)| time).chain(&times).any(|time| *time > LONGEST_TIME) {
            return Err("no time may be longer than 30 days".into());
        }
        let (nodes, edges) = (self.graph.nodes, &self.graph.edges);
        if nodes < 2 {
            return Err("a swarm needs at least 2 nodes".into());
        }
        if self.nodes.iter().all(|node| node.role != Role::Full)
            && self.nodes.iter().filter(|node| node.is_healthy()).count() > MAX_OFFERED
        {
            return Err(format!("the limit is {MAX_OFFERED} devices where nobody merges"));
        }
        let exists = |fault: &Fault| match *fault {
            Fault::Crash(node) | Fault::Start(node) | Fault::Repair(node) | Fault::Ask(node) => node < nodes,
            Fault::Cut(edge) | Fault::Mend(edge) => edge < edges.len(),
            Fault::CrashRoot => true,
        };
        let consistent = self.nodes.len() == nodes
            && edges.iter().all(|edge| edge.ends[0] != edge.ends[1] && edge.ends.iter().all(|end| *end < nodes))
            && self.faults.iter().all(|(_, fault)| exists(fault));
        if consistent { Ok(()) } else { Err("the scenario names a node or a link that its graph lacks".into()) }
    }
}
