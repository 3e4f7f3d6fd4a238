//! The cost models, against figures worked out from their definitions.

use shoal_simulator::{Fault, Medium, Profile, Role, Scenario, Strategy, Topology, simulate};

use crate::{outcome, scenario};

/// A bundle with one tag, at 24 Mbit/s.
const HOP: f64 = 130_032.0 * 8.0 / 24e6;

#[track_caller]
fn assert_takes(scenario: &Scenario, expected: f64) {
    let seconds = outcome(scenario).seconds;
    assert!((seconds - expected).abs() < 0.01, "{seconds} s, not {expected} s");
}

fn pair() -> Scenario {
    scenario(&Topology::Chain, 2, Strategy::Tree, 1)
}

#[test]
fn two_devices_take_an_attestation_a_hop_and_a_merge() {
    assert_takes(&pair(), 2.0 + HOP + 0.356);
    let run = outcome(&pair());
    assert_eq!((run.merges, run.proofs.worst, run.verifications.worst), (1, 2, 1));
    assert!((130_000..132_000).contains(&run.bytes_sent.worst), "{run}");
}

#[test]
fn the_papers_tree_merges_at_every_hop() {
    // Five hops and merges toward the centre, where the second arm costs one merge more.
    assert_takes(&scenario(&Topology::Chain, 11, Strategy::PaperTree, 1), 2.0 + 5.0 * (HOP + 0.356) + 0.356);
}

#[test]
fn verification_latency_and_bandwidth_add_their_time() {
    let mut scenario = pair();
    scenario.profile.verify_seconds = 0.5;
    scenario.network.latency_ms = 100.0;
    scenario.network.bandwidth_mbit = Some(12.0);
    assert_takes(&scenario, 2.0 + 2.0 * HOP + 0.1 + 0.5 + 0.356);
    scenario.graph.edges[0].latency_ms = Some(300.0);
    scenario.graph.edges[0].bandwidth_mbit = Some(6.0);
    assert_takes(&scenario, 2.0 + 4.0 * HOP + 0.3 + 0.5 + 0.356);
}

#[test]
fn lost_packets_are_sent_again() {
    let mut scenario = pair();
    scenario.profile.bundle_bytes = 10_000_000;
    scenario.network.loss = 0.5;
    let run = outcome(&scenario);
    assert!(run.devices == 2 && (19_000_000..21_000_000).contains(&run.bytes_sent.worst), "{run}");
}

#[test]
fn one_radio_takes_its_links_in_turn() {
    let mut scenario = scenario(&Topology::Star, 11, Strategy::Tree, 1);
    scenario.profile.merge_seconds = 0.0;
    scenario.nodes[1..].iter_mut().for_each(|node| node.role = Role::Light);
    assert_takes(&scenario, 2.0 + HOP);
    scenario.network.medium = Medium::Radio;
    assert_takes(&scenario, 2.0 + 10.0 * HOP);
}

#[test]
fn shared_cores_divide_the_work() {
    let mut scenario = scenario(&Topology::Random, 16, Strategy::Tree, 1);
    scenario.profile = Profile { bandwidth_mbit: 1e6, parallel_speedup: 2.0, ..Profile::PAPER };
    // Any one proof fills both cores, so they are never idle.
    scenario.shared_cores = Some(2);
    assert_takes(&scenario, (16.0 * 2.0 + 15.0 * 0.356) / 2.0);

    let mut scenario = Scenario { profile: Profile { parallel_speedup: 1.6, ..scenario.profile }, ..pair() };
    assert_takes(&scenario, (2.0 + 0.356) / 1.6);
    scenario.shared_cores = Some(2);
    assert_takes(&scenario, 2.0 + 0.356 / 1.6);
}

#[test]
fn a_seed_decides_the_run() {
    let run = |seed| {
        let mut scenario = scenario(&Topology::Geometric, 100, Strategy::Gossip, seed);
        (scenario.jitter, scenario.network.loss) = (0.5, 0.05);
        outcome(&scenario)
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1).seconds, run(2).seconds);
}

#[test]
fn impossible_scenarios_are_refused() {
    let cases = [
        (Scenario { jitter: 2.0, ..pair() }, "jitter"),
        (Scenario { shared_cores: Some(0), ..pair() }, "cores"),
        (Scenario { faults: vec![(Default::default(), Fault::Crash(2))], ..pair() }, "its graph lacks"),
        (scenario(&Topology::Chain, 1, Strategy::Tree, 1), "at least 2"),
    ];
    for (scenario, expected) in cases {
        let error = simulate(&scenario, |_| {}).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
