//! One honest node, with a neighbour that the test plays.

use shoal_swarm::message::{Forecast, Fragment, Group, Prover, Status, Step};
use shoal_swarm::{DropReason, Event, Generation, Message, PartId, Role, Strategy, Verdict};

use crate::harness::{Net, Proof, ROUND, proof};

const PEER: u8 = 9;

/// A node that has attested, and whose neighbour has said hello.
fn node_with_neighbour(role: Role) -> Net {
    let mut net = Net::chain(Strategy::Tree, &[role]);
    connect(&mut net);
    net.run(2);
    net
}

/// A new link, which replaces any earlier one.
fn connect(net: &mut Net) {
    net.tell(0, Event::LinkUp { peer: PEER, role: Role::Full });
    say(net, [Message::Hello { nonce: 1 }]);
}

fn say(net: &mut Net, messages: impl IntoIterator<Item = Message<Proof>>) {
    messages.into_iter().for_each(|message| net.tell(0, Event::Message { from: PEER, round: ROUND, message }));
    net.run(0);
}

#[track_caller]
fn reason(net: &Net) -> DropReason {
    let [(PEER, reason)] = net.nodes[&0].dropped[..] else { panic!("dropped: {:?}", net.nodes[&0].dropped) };
    assert_eq!(net.nodes[&0].swarm.snapshot().neighbours, 0);
    reason
}

fn piece(bundle: Proof) -> Message<Proof> {
    Message::Piece { bundle, remaining: Forecast::default() }
}

fn job(left: Proof, right: Proof) -> Message<Proof> {
    Message::Job { left, right }
}

fn forged(devices: impl IntoIterator<Item = u8>) -> Proof {
    Proof { verdict: Verdict::Invalid, ..proof(devices) }
}

fn count_sent(net: &Net, is_kind: impl Fn(&Message<Proof>) -> bool) -> usize {
    net.nodes[&0].sent.iter().filter(|(_, message)| is_kind(message)).count()
}

#[test]
fn an_invalid_proof_is_never_used_and_costs_the_link() {
    let offered = vec![Message::Offer(vec![PartId::of(&forged([1, 2]))]), Message::Part(forged([1, 2]))];
    for messages in
        [vec![piece(forged([1]))], vec![job(forged([1]), proof([2]))], vec![job(proof([1]), forged([2]))], offered]
    {
        let mut net = node_with_neighbour(Role::Full);
        messages.into_iter().for_each(|message| say(&mut net, [message]));
        assert_eq!(reason(&net), DropReason::InvalidProof);
        assert!(reason(&net).is_misconduct());
        net.run(10);
        assert_eq!((net.merges(), net.nodes[&0].swarm.snapshot().count), (0, 0));
    }
}

#[test]
fn an_unusable_proof_is_not_misconduct() {
    let mut net = node_with_neighbour(Role::Full);
    say(&mut net, [piece(Proof { verdict: Verdict::Unusable, ..proof([1]) })]);
    assert_eq!((net.merges(), net.nodes[&0].dropped.len()), (0, 0));
    say(&mut net, [piece(proof([1]))]);
    assert_eq!(net.merges(), 1);
}

#[test]
fn bundles_of_an_older_round_are_ignored() {
    let mut net = node_with_neighbour(Role::Full);
    for bundle in [forged([1]), proof([2])] {
        net.tell(0, Event::Message { from: PEER, round: ROUND - 1, message: piece(bundle) });
    }
    net.run(5);
    assert_eq!((net.merges(), net.nodes[&0].dropped.len()), (0, 0));
}

#[test]
fn replayed_and_overlapping_pieces_are_merged_once() {
    let mut net = node_with_neighbour(Role::Full);
    for bundle in [proof([1]), proof([1]), proof([0, 5]), proof([1, 6]), proof([1])] {
        say(&mut net, [piece(bundle)]);
        net.run(2);
    }
    assert_eq!((net.merges(), net.nodes[&0].swarm.snapshot().held), (1, 1));
}

#[test]
fn each_breach_is_named() {
    let id = PartId::of(&proof([1]));
    let joined = Proof { joined: true, ..proof([1, 2]) };
    let test = |number| Message::Tree {
        generation: Generation { round: ROUND, number },
        step: Step::Test { fragment: Fragment { level: 9, name: 0 } },
    };
    let cases = [
        (vec![Message::Hello { nonce: 2 }], "it said hello out of turn"),
        (vec![piece(proof([]))], "it sent a bundle without tags"),
        (vec![piece(joined.clone())], "it sent a piece that cannot be merged"),
        ((1..=17).map(|device| piece(proof([device]))).collect(), "it sent pieces without waiting"),
        (vec![Message::Taken], "it confirmed pieces that were not sent"),
        (vec![job(proof([1]), proof([2])), job(proof([3]), proof([4]))], "it sent a second job"),
        (vec![job(proof([1]), proof([1, 2]))], "it sent a pair that cannot be merged"),
        (vec![job(joined, proof([3]))], "it sent a pair that cannot be merged"),
        (vec![Message::JobDone(None)], "it answered no job"),
        (vec![Message::Want(id)], "it asked for more than was offered"),
        (vec![Message::Part(proof([1]))], "it sent a part that was not asked for"),
        (vec![Message::Gone(id)], "it sent a part that was not asked for"),
        (vec![test(0); 9], "too many tree steps out of turn"),
        (vec![test(1); 9], "too many tree steps out of turn"),
    ];
    for (messages, expected) in cases {
        let mut net = node_with_neighbour(Role::Full);
        say(&mut net, messages);
        assert_eq!(reason(&net), DropReason::Breach(expected));
    }
}

#[test]
fn an_observer_cannot_enter_the_tree() {
    let claim = Message::Status(Status { child: true, ..Status::default() });
    for message in [Message::Hello { nonce: 1 }, claim, piece(proof([1])), job(proof([1]), proof([2]))] {
        let mut net = Net::chain(Strategy::Tree, &[Role::Full]);
        net.tell(0, Event::LinkUp { peer: PEER, role: Role::Observer });
        say(&mut net, [message]);
        assert!(matches!(reason(&net), DropReason::Breach(_)));
    }
}

#[test]
fn a_helper_must_return_the_pair_that_it_was_given() {
    let wrong_tags = DropReason::Breach("it merged other tags than it was given");
    for (answer, expected) in
        [(proof([1, 3]), wrong_tags), (proof([1, 2, 3]), wrong_tags), (forged([1, 2]), DropReason::InvalidProof)]
    {
        let mut net = node_with_neighbour(Role::Relay);
        let idle = Message::Status(Status { prover: Prover::Idle, ..Status::default() });
        say(&mut net, [idle, piece(proof([1])), piece(proof([2]))]);
        assert_eq!(count_sent(&net, |message| matches!(message, Message::Job { .. })), 1);
        say(&mut net, [Message::JobDone(Some(answer))]);
        assert_eq!(reason(&net), expected);
        assert_eq!(net.nodes[&0].swarm.snapshot().held, 2, "the pair was lost");
    }
}

#[test]
fn floods_cost_the_link_but_are_not_misconduct() {
    let phantom = |index: u32| PartId { count: index, mergeable: true, digest: [0; 32] };
    let floods: [Vec<_>; 3] = [
        vec![Message::Status(Status::default()); 6000],
        vec![Message::OfferAgain; 6000],
        (0..17).map(|batch| Message::Offer((0..1024).map(|index| phantom(batch * 1024 + index)).collect())).collect(),
    ];
    for flood in floods {
        let mut net = node_with_neighbour(Role::Full);
        say(&mut net, flood);
        assert_eq!(reason(&net), DropReason::Flooding);
        assert!(!reason(&net).is_misconduct());
    }
}

#[test]
fn a_neighbour_cannot_keep_the_prover_busy_with_the_same_devices() {
    let mut net = node_with_neighbour(Role::Full);
    for _ in 0..100 {
        say(&mut net, [job(proof([1]), proof([2]))]);
        net.run(1);
    }
    assert_eq!(reason(&net), DropReason::Flooding);
    assert!(net.merges() < 40, "{} merges", net.merges());
}

#[test]
fn a_neighbour_cannot_fill_the_memory_with_the_same_devices() {
    let mut net = node_with_neighbour(Role::Relay);
    for other in 2..200 {
        say(&mut net, [piece(proof([1, other]))]);
        connect(&mut net);
    }
    assert_eq!((net.nodes[&0].verifications, net.nodes[&0].dropped.len()), (32 + 2, 0));
}

#[test]
fn a_new_link_brings_no_new_jobs() {
    let mut net = node_with_neighbour(Role::Full);
    for _ in 0..100 {
        say(&mut net, [job(proof([1]), proof([2]))]);
        net.run(1);
        connect(&mut net);
    }
    assert_eq!(net.merges(), 32 + 2);
}

#[test]
fn a_new_link_brings_no_new_allowance() {
    let mut net = node_with_neighbour(Role::Full);
    say(&mut net, vec![Message::OfferAgain; 3000]);
    connect(&mut net);
    assert!(net.nodes[&0].dropped.is_empty());
    say(&mut net, vec![Message::OfferAgain; 3000]);
    assert_eq!(reason(&net), DropReason::Flooding);
}

#[test]
fn a_forger_costs_one_check_however_much_it_sends_on_however_many_links() {
    let mut net = node_with_neighbour(Role::Full);
    for link in 0..10 {
        net.tell(0, Event::LinkUp { peer: PEER, role: Role::Full });
        let pieces = (1..=16).map(|device| piece(forged([link * 16 + device])));
        for message in [Message::Hello { nonce: 1 }, job(forged([201]), forged([202]))].into_iter().chain(pieces) {
            net.tell(0, Event::Message { from: PEER, round: ROUND, message });
        }
    }
    net.run(0);
    assert_eq!((reason(&net), net.nodes[&0].verifications), (DropReason::InvalidProof, 1));
}

#[test]
fn the_order_of_pairs_and_offers_does_not_show_which_bundle_came_first() {
    let sent_after = |devices: [u8; 2]| {
        let mut net = node_with_neighbour(Role::Relay);
        say(&mut net, [Message::Status(Status { prover: Prover::Idle, ..Status::default() })]);
        say(&mut net, devices.map(|device| piece(proof([device]))));
        for device in devices {
            net.tell(0, Event::Submitted { round: ROUND, bundle: proof([device + 10]) });
        }
        net.run(1);
        let sent = std::mem::take(&mut net.node(0).sent).into_iter().map(|(_, message)| message);
        sent.filter(|message| matches!(message, Message::Job { .. } | Message::Offer(_))).collect::<Vec<_>>()
    };
    assert_eq!(sent_after([1, 2]).len(), 2);
    assert_eq!(sent_after([1, 2]), sent_after([2, 1]));
}

#[test]
fn tree_rebuilds_are_limited_in_rate() {
    let mut net = node_with_neighbour(Role::Full);
    for number in 1..1000 {
        say(&mut net, [Message::Tree { generation: Generation { round: ROUND, number }, step: Step::Start }]);
    }
    net.run(1);
    let runs = count_sent(&net, |message| matches!(message, Message::Tree { step: Step::Start, .. }));
    assert!(runs <= 7, "{runs} runs in three seconds");
    assert_eq!(net.nodes[&0].swarm.snapshot().generation.number, 999);
}

#[test]
fn a_part_that_one_neighbour_withholds_comes_from_another() {
    let mut net = Net::chain(Strategy::Gossip, &[Role::Observer, Role::Relay]);
    net.tell(0, Event::LinkUp { peer: PEER, role: Role::Full });
    say(&mut net, [Message::Offer(vec![PartId::of(&proof([1, 2]))])]);
    net.tell(1, Event::Submitted { round: ROUND, bundle: proof([1, 2]) });
    net.run(14);
    assert_eq!(net.nodes[&0].swarm.snapshot().count, 0, "the part was fetched twice at once");
    net.run(2);
    net.assert_settled(&[2]);
}

#[test]
fn a_false_root_that_keeps_every_piece_hides_nobody() {
    let mut net = Net::chain(Strategy::Gossip, &[Role::Full; 4]);
    net.tell(0, Event::LinkUp { peer: PEER, role: Role::Full });
    let group = Some(Group::Cluster { weight: u32::MAX, nonce: u64::MAX });
    say(&mut net, [Message::Hello { nonce: 1 }, Message::Status(Status { group, ..Status::default() })]);
    net.run(20);
    assert!(count_sent(&net, |message| matches!(message, Message::Piece { .. })) > 0);
    net.run(300);
    net.assert_settled(&[4]);
}

#[test]
fn a_larger_bundle_shown_only_to_an_observer_hides_nobody() {
    let mut net = Net::chain(Strategy::Tree, &[Role::Observer, Role::Full, Role::Full, Role::Full]);
    net.run(10);
    net.tell(0, Event::LinkUp { peer: PEER, role: Role::Full });
    let without_third = proof([1, 2, 50, 51]);
    say(&mut net, [Message::Offer(vec![PartId::of(&without_third)])]);
    say(&mut net, [Message::Part(without_third)]);
    net.run(10);
    net.assert_settled(&[5]);
}
