//! How long a round takes with the paper's costs, in simulated time.

use shoal_simulator::{Outcome, Strategy, Topology};

use crate::{SPARSE, outcome, scenario};

/// One attestation, ceil(log2 n) merges and the radius in hops: what no schedule can beat by much.
fn ideal_seconds(run: &Outcome) -> f64 {
    2.0 + f64::from(run.fleet.next_power_of_two().ilog2()) * 0.356 + run.radius.unwrap() as f64 * 0.043
}

fn assert_within(factor: f64, strategy: Strategy) {
    for topology in &SPARSE {
        for seed in 1..=5 {
            let run = outcome(&scenario(topology, 1000, strategy, seed));
            assert_eq!((run.devices, run.bundles, run.informed, run.merges), (1000, 1, 1000, 999), "{run}");
            assert!(run.seconds <= factor * ideal_seconds(&run), "{run}");
        }
    }
}

#[test]
fn the_tree_takes_at_most_twice_the_ideal() {
    assert_within(2.0, Strategy::Tree);
}

#[test]
fn gossip_informs_everyone_within_four_times_the_ideal() {
    assert_within(4.0, Strategy::Gossip);
}

#[test]
fn on_a_chain_the_tree_beats_the_papers() {
    let [ours, papers] =
        [Strategy::Tree, Strategy::PaperTree].map(|strategy| outcome(&scenario(&Topology::Chain, 1000, strategy, 1)));
    assert_eq!((papers.devices, papers.bundles), (1000, 1));
    assert!(papers.seconds >= 3.5 * ours.seconds, "{ours}\n{papers}");
}

#[test]
fn proofs_per_device_in_gossip_grow_with_log_n() {
    for topology in &SPARSE {
        for doublings in [4, 6, 8, 10, 12] {
            let run = outcome(&scenario(topology, 1 << doublings, Strategy::Gossip, 1));
            assert!(run.proofs.median <= 2 && run.proofs.worst <= 2 * doublings, "{run}");
        }
    }
}
