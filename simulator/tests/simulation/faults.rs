//! Each kind of fault and misbehaviour, in a swarm of some size.

use std::time::Duration;

use shoal_simulator::{Misbehaviour, Scenario, Setup, Simulation, Strategy, Topology};
use shoal_swarm::DropReason;

use crate::{outcome, scenario};

fn grids(setup: &Setup) -> [Scenario; 2] {
    [Strategy::Tree, Strategy::Gossip].map(|strategy| {
        let mut scenario = scenario(&Topology::Grid, 144, strategy, 3);
        setup.apply(&mut scenario).unwrap();
        scenario
    })
}

fn seconds(seconds: u64) -> Option<Duration> {
    Some(Duration::from_secs(seconds))
}

#[test]
fn no_misbehaviour_raises_the_count_or_hides_a_device() {
    for (name, kind) in Misbehaviour::ALL {
        for scenario in grids(&Setup { misbehaving: vec![(kind, 6)], tampered: 4, ..Setup::default() }) {
            let run = Simulation::run(&scenario, |_| {}).unwrap();
            assert!(run.highest_count() <= 140, "{name}");
            let honest = || (0..144).filter(|node| scenario.nodes[*node].misbehaviour.is_none());
            let tags: Vec<_> = honest().filter_map(|node| run.tag(node)).collect();
            assert_eq!(tags.len(), 134, "{name}");
            for node in honest() {
                let [bundle] = &run.result(node).unwrap().bundles[..] else { panic!("{name}: not one bundle") };
                assert!(
                    bundle.is_valid_in(Simulation::ROUND) && tags.iter().all(|tag| bundle.tags.contains(tag)),
                    "{name}"
                );
            }
            let expected = match kind {
                Misbehaviour::Forge | Misbehaviour::Replay => DropReason::InvalidProof,
                Misbehaviour::Flood => DropReason::Flooding,
                _ => continue,
            };
            for node in (0..144).filter(|node| scenario.nodes[*node].misbehaviour.is_some()) {
                assert!(run.drops().iter().any(|drop| (drop.1, drop.2) == (node, expected)), "{name}: {node} was kept");
                assert_eq!(run.swarm(node).unwrap().snapshot().neighbours, 0, "{name}");
            }
        }
    }
}

#[test]
fn churn_costs_neither_devices_nor_many_proofs() {
    let (churn_window, downtime) = (Duration::from_secs(8), Duration::from_secs(3));
    for scenario in grids(&Setup { churn: 0.1, join: 0.1, churn_window, downtime, ..Setup::default() }) {
        let run = outcome(&scenario);
        assert_eq!((run.devices, run.bundles, run.informed), (144, 1, 144), "{run}");
        assert!(run.merges < 180 && run.settled_seconds.unwrap() < 30.0, "{run}");
    }
}

#[test]
fn the_round_survives_the_death_of_its_root() {
    for time in 1..8 {
        for scenario in grids(&Setup { kill_root: seconds(time), ..Setup::default() }) {
            let run = outcome(&scenario);
            assert!(run.devices >= 143 && run.bundles == 1 && run.informed == run.running, "{run}");
            assert!(run.merges < 180 && run.settled_seconds.unwrap() < 30.0, "{run}");
        }
    }
}

#[test]
fn each_side_of_a_split_counts_its_own_until_it_heals() {
    for scenario in grids(&Setup { split: seconds(1), ..Setup::default() }) {
        let run = outcome(&scenario);
        assert_eq!((run.devices, run.bundles, run.informed), (72, 1, 144), "{run}");
    }
    for split in 1..6 {
        for scenario in grids(&Setup { split: seconds(split), heal: seconds(20), ..Setup::default() }) {
            let run = outcome(&scenario);
            assert_eq!((run.devices, run.bundles, run.informed), (144, 1, 144), "{run}");
        }
    }
}

#[test]
fn a_few_full_nodes_merge_for_all() {
    for scenario in grids(&Setup { light: 0.95, ..Setup::default() }) {
        let run = outcome(&scenario);
        assert_eq!((run.devices, run.bundles, run.merges, run.proofs.median), (144, 1, 143, 1), "{run}");
    }
}

#[test]
fn impossible_setups_are_refused() {
    let cases = [
        (Setup { light: f64::NAN, ..Setup::default() }, "share of light nodes"),
        (Setup { churn: 0.6, join: 0.6, ..Setup::default() }, "sum of the shares"),
        (Setup { tampered: 3, misbehaving: vec![(Misbehaviour::Lie, 2)], ..Setup::default() }, "than the 4 there are"),
        (Setup { split: seconds(2), heal: seconds(1), ..Setup::default() }, "heal after"),
    ];
    for (setup, expected) in cases {
        let error = setup.apply(&mut scenario(&Topology::Ring, 4, Strategy::Tree, 1)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
