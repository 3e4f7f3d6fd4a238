//! The swarm protocol under the simulator, and the simulator's own models and files.

mod bounds;
mod faults;
mod files;
mod models;
mod properties;
mod topologies;

use shoal_simulator::{Outcome, Scenario, Strategy, Topology, simulate};

const SPARSE: [Topology; 7] = [
    Topology::Chain,
    Topology::Ring,
    Topology::Star,
    Topology::Tree,
    Topology::Grid,
    Topology::Random,
    Topology::Geometric,
];

fn scenario(topology: &Topology, devices: usize, strategy: Strategy, seed: u64) -> Scenario {
    Scenario::new(topology.graph(Some(devices), Topology::DEFAULT_DEGREE, seed).unwrap(), strategy, seed)
}

fn outcome(scenario: &Scenario) -> Outcome {
    simulate(scenario, |_| {}).unwrap()
}
