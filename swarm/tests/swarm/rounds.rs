//! Honest nodes, in each role and through each event.

use std::time::Duration;

use shoal_swarm::Role::{Full, Light, Observer, Relay};
use shoal_swarm::{Action, Config, Event, Message, PartId, Restored, Strategy, Swarm, Verdict};

use crate::harness::{Net, PERIOD, Proof, ROUND, proof};

fn with_both_strategies(test: impl Fn(Strategy)) {
    test(Strategy::Tree);
    test(Strategy::Gossip);
}

#[test]
fn a_board_hands_pairs_to_the_devices() {
    with_both_strategies(|strategy| {
        let mut net = Net::new(strategy, &[&[Relay, Observer][..], &[Full; 8]].concat());
        (1..10).for_each(|id| net.link(0, id));
        net.start_round();
        // One attestation and three levels of merges take four seconds; merges in turn would take eight.
        net.run(5);
        net.assert_settled(&[8]);
        assert_eq!(net.merges(), 7);
        assert!(net.nodes[&1].results.iter().all(|result| result.count == 8), "a partial result was shown");
    });
}

#[test]
fn a_tampered_device_relays_and_merges() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Light, Full, Light]);
        net.node(1).tampered = true;
        net.run(5);
        net.assert_settled(&[2]);
        assert_eq!(net.nodes[&1].merges, 1);
    });
}

#[test]
fn a_swarm_in_which_nobody_attests_settles_on_nothing() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Observer, Relay, Full, Full]);
        (2..4).for_each(|id| net.node(id).tampered = true);
        net.run(5);
        net.assert_settled(&[]);
    });
}

#[test]
fn light_nodes_alone_are_all_counted() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Light, Light, Relay, Light, Observer]);
        net.run(5);
        net.assert_settled(&[1, 1, 1]);
    });
}

#[test]
fn the_root_goes_to_a_distant_node_that_merges() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[&[Light; 8][..], &[Full]].concat());
        net.run(12);
        net.assert_settled(&[9]);
    });
}

#[test]
fn proofs_slower_than_the_patience_cause_no_fallback() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full; 9]);
        (0..9).for_each(|id| net.node(id).proof_time = Duration::from_secs(20 + 35 * u64::from(id)));
        for _ in 0..150 {
            net.run(10);
            let mut snapshots = net.nodes.values().map(|node| node.swarm.snapshot());
            assert!(snapshots.all(|node| !node.flooding && node.gossiping == (strategy == Strategy::Gossip)));
        }
        net.assert_settled(&[9]);
        assert_eq!(net.merges(), 8);
    });
}

#[test]
fn a_prover_that_never_finishes_cannot_hold_up_the_result() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full; 5]);
        net.node(2).proof_time = PERIOD * 2;
        net.run(PERIOD.as_secs());
        net.assert_settled(&[4]);
    });
}

#[test]
fn others_merge_for_a_broken_prover() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full; 7]);
        (1..6).for_each(|id| net.node(id).merges_fail = true);
        net.run(50);
        net.assert_settled(&[7]);
    });
}

#[test]
fn late_observers_and_devices_catch_up() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full; 4]);
        net.run(10);
        for (id, role, sizes) in [(4, Observer, [4]), (5, Full, [5])] {
            net.boot(id, role);
            net.resume(id, Restored::default());
            net.link(0, id);
            net.run(10);
            net.assert_settled(&sizes);
        }
        assert_eq!(net.merges(), 4);
        assert!(!net.nodes[&0].swarm.snapshot().children.contains(&4));
    });
}

#[test]
fn a_restarted_swarm_proves_nothing_again() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full; 6]);
        net.run(10);
        for id in 0..6 {
            let disk = net.node(id).disk.clone();
            net.boot(id, Full);
            net.resume(id, disk);
        }
        (1..6).for_each(|id| net.link(id - 1, id));
        net.run(10);
        net.assert_settled(&[6]);
        assert!(net.nodes.values().all(|node| node.attestations + node.merges == 0));
    });
}

#[test]
fn a_neighbour_that_restarts_while_its_part_is_verified_gets_it_back() {
    let (mut swarm, now) = (Swarm::new(Config::new(Relay, Strategy::Tree), 1), Duration::ZERO);
    let mut step = |events: Vec<Event<u8, Proof>>| {
        events.into_iter().for_each(|event| swarm.handle(now, event));
        std::iter::from_fn(|| swarm.poll_action()).collect::<Vec<_>>()
    };
    let (link_up, offer) = (Event::LinkUp { peer: 1, role: Full }, Message::Offer(vec![PartId::of(&proof([1]))]));
    let says = |message| Event::Message { from: 1, round: ROUND, message };
    let start = Event::RoundStarted { round: ROUND, time_left: PERIOD, restored: Restored::default() };
    step(vec![start, link_up.clone(), says(offer.clone())]);
    let [Action::Verify { job, .. }] = step(vec![says(Message::Part(proof([1])))])[..] else { panic!("no check") };
    let actions = step(vec![link_up, Event::Verified { job, verdict: Verdict::Valid }]);
    assert!(actions.iter().any(|action| matches!(action, Action::Send { message, .. } if *message == offer)));
}

#[test]
fn each_side_of_a_split_has_a_result_and_one_merge_heals_it() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full; 7]);
        net.cut(2, 3);
        net.run(10);
        let counts: Vec<_> = net.nodes.values().map(|node| node.results.last().unwrap().count).collect();
        assert_eq!(counts, [3, 3, 3, 4, 4, 4, 4]);
        net.link(2, 3);
        net.run(10);
        net.assert_settled(&[7]);
        assert_eq!(net.merges(), 6);
    });
}

#[test]
fn asking_makes_failed_devices_try_again_at_a_limited_rate() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Observer, Relay, Full, Full, Full]);
        net.link(1, 4);
        net.node(3).tampered = true;
        net.run(10);
        for _ in 0..2 {
            net.tell(0, Event::AskToAttest);
            net.run(2);
        }
        net.assert_settled(&[2]);
        net.run(2);
        net.node(3).tampered = false;
        net.tell(0, Event::AskToAttest);
        net.run(10);
        net.assert_settled(&[3]);
        assert_eq!([2, 3, 4].map(|id| net.nodes[&id].attestations), [1, 3, 1]);
    });
}

#[test]
fn an_attestation_that_follows_a_failure_is_merged_in() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Observer, Full, Full, Full]);
        net.node(3).tampered = true;
        net.run(10);
        net.assert_settled(&[2]);
        net.tell(3, Event::Attested { round: ROUND, bundle: Some(proof([3])) });
        net.run(10);
        net.assert_settled(&[3]);
    });
}

#[test]
fn submitted_bundles_join_the_result() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Observer, Full, Full, Full]);
        net.run(10);
        let mut submit = |id, round, bundle, sizes: &[usize]| {
            net.tell(id, Event::Submitted { round, bundle });
            net.run(10);
            net.assert_settled(sizes);
        };
        submit(0, ROUND, proof([100]), &[4]);
        submit(2, ROUND, proof([100, 1]), &[4]);
        submit(2, ROUND - 1, proof([99]), &[4]);
        // It displaces the result, whose other devices come back from what the nodes have kept.
        submit(3, ROUND, proof([1, 101, 102, 103, 104]), &[8]);
        submit(0, ROUND, Proof { joined: true, ..proof([110, 111]) }, &[8, 2]);
    });
}

#[test]
fn a_device_on_its_own_shows_no_bundle() {
    with_both_strategies(|strategy| {
        let mut net = Net::chain(strategy, &[Full]);
        net.run(PERIOD.as_secs());
        net.assert_settled(&[]);
    });
}

#[test]
fn neighbours_with_different_strategies_gossip() {
    let mut net = Net::chain(Strategy::Tree, &[Full; 3]);
    net.nodes.append(&mut Net::chain(Strategy::Gossip, &[Full; 4]).nodes.split_off(&3));
    net.tell(3, Event::LinkDown { peer: 2 });
    net.link(2, 3);
    net.run(10);
    net.assert_settled(&[4]);
}

#[test]
fn the_tree_outlives_the_round() {
    let mut net = Net::chain(Strategy::Tree, &[Full; 5]);
    net.run(10);
    let before = net.nodes[&2].swarm.snapshot();
    assert_eq!((before.is_root, &before.children[..]), (true, &[1, 3][..]));
    for id in 0..5 {
        net.tell(id, Event::RoundStarted { round: ROUND + 1, time_left: PERIOD, restored: Restored::default() });
    }
    net.run(10);
    net.assert_settled(&[5]);
    assert_eq!(net.nodes[&0].results.last().unwrap().round, ROUND + 1);
    assert_eq!(net.nodes[&2].swarm.snapshot().generation, before.generation);
}
