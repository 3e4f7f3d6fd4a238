//! Turns counts and shares, as a command line gives them, into the nodes and faults of a scenario.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use shoal_swarm::Role;

use crate::adversary::Misbehaviour;
use crate::graph::{Edge, breadth_first};
use crate::scenario::{Fault, Node, Scenario};
use crate::{Error, check_range};

/// Which devices are affected follows from the scenario's seed.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The share of devices that never merge.
    pub light: f64,
    pub tampered: usize,
    /// Each with its number of devices.
    pub misbehaving: Vec<(Misbehaviour, usize)>,
    /// Adds a board that is linked to every device.
    pub board: bool,
    /// The shares of devices that crash and restart, that leave for good, and that join late.
    pub churn: f64,
    pub leave: f64,
    pub join: f64,
    /// They do so within this time from the start of the round.
    pub churn_window: Duration,
    pub downtime: Duration,
    pub kill_root: Option<Duration>,
    /// When the network splits in two halves, and when it heals.
    pub split: Option<Duration>,
    pub heal: Option<Duration>,
}

impl Setup {
    pub fn apply(&self, scenario: &mut Scenario) -> Result<(), Error> {
        // Other streams of the same seed make the graph and drive the run.
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!scenario.seed);
        let devices = scenario.graph.nodes;
        let mut shuffled = || {
            let mut order: Vec<usize> = (0..devices).collect();
            order.shuffle(&mut random);
            order.into_iter()
        };
        let (light, mut odd, mut churning) = (shuffled(), shuffled(), shuffled());
        let count = |name, share| {
            check_range(name, share, 0.0..=1.0)
                .map(|share| (share * devices as f64).round() as usize)
                .map_err(Error::Invalid)
        };
        let misbehaving = self.misbehaving.iter().fold(0, |sum, (_, count)| count.saturating_add(sum));
        if misbehaving.saturating_add(self.tampered) > devices {
            return Err(Error::Invalid(format!(
                "more devices are tampered with or misbehave than the {devices} there are"
            )));
        }
        light
            .take(count("the share of light nodes", self.light)?)
            .for_each(|node| scenario.nodes[node].role = Role::Light);
        odd.by_ref().take(self.tampered).for_each(|node| scenario.nodes[node].tampered = true);
        for &(misbehaviour, count) in &self.misbehaving {
            odd.by_ref().take(count).for_each(|node| scenario.nodes[node].misbehaviour = Some(misbehaviour));
        }

        count("the sum of the shares that restart, leave and join", self.churn + self.leave + self.join)?;
        let mut moment = || self.churn_window.mul_f64(random.random::<f64>() * 0.999);
        for node in churning.by_ref().take(count("the share that restarts", self.churn)?) {
            let crash = moment();
            scenario
                .faults
                .extend([(crash, Fault::Crash(node)), (crash.saturating_add(self.downtime), Fault::Start(node))]);
        }
        for node in churning.by_ref().take(count("the share that leaves", self.leave)?) {
            scenario.faults.push((moment(), Fault::Crash(node)));
        }
        for node in churning.take(count("the share that joins", self.join)?) {
            scenario.nodes[node].absent = true;
            scenario.faults.push((moment(), Fault::Start(node)));
        }
        scenario.faults.extend(self.kill_root.map(|time| (time, Fault::CrashRoot)));
        if self.board {
            scenario.graph.edges.extend((0..devices).map(|device| Edge::new(device, devices)));
            scenario.graph.nodes += 1;
            scenario.graph.positions.clear();
            scenario.nodes.push(Node::new(Role::Relay));
        }
        self.add_split(scenario)
    }

    /// One side is the half of the nodes that are nearest to the first.
    fn add_split(&self, scenario: &mut Scenario) -> Result<(), Error> {
        if self.heal.is_some_and(|heal| self.split.is_none_or(|split| heal <= split)) {
            return Err(Error::Invalid("the network can only heal after it has split".into()));
        }
        let Some(split) = self.split else { return Ok(()) };
        let mut near = vec![false; scenario.graph.nodes];
        let nearest_first = breadth_first(&scenario.graph.adjacency(), 0).0;
        nearest_first.into_iter().take(scenario.graph.nodes / 2).for_each(|node| near[node] = true);
        for (index, Edge { ends: [from, to], .. }) in scenario.graph.edges.iter().enumerate() {
            if near[*from] != near[*to] {
                scenario.faults.push((split, Fault::Cut(index)));
                scenario.faults.extend(self.heal.map(|heal| (heal, Fault::Mend(index))));
            }
        }
        Ok(())
    }
}
