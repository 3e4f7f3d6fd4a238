use shoal_proto::swarm::v1 as proto;
use shoal_proto::swarm::v1::message::Kind;
use shoal_swarm::message::{Forecast, Fragment, Group, Phase, Prover, Shape, Status, Step};
use shoal_swarm::{Generation, Message, PartId, WireError};

fn decode(message: proto::Message) -> Result<Message<String>, WireError> {
    Message::from_proto(message, String::from_utf8)
}

fn encode(message: &Message<String>) -> proto::Message {
    message.to_proto(|bundle| bundle.clone().into_bytes())
}

#[test]
fn every_message_survives_the_wire() {
    let (generation, fragment) = (Generation { round: u64::MAX, number: 3 }, Fragment { level: 64, name: 5 });
    let id = PartId { count: 4, mergeable: true, digest: [6; 32] };
    let remaining = Forecast(std::array::from_fn(|rank| [0, u16::MAX, 1, 0][rank % 4]));
    let status = Status {
        group: Some(Group::Cluster { weight: 2, nonce: 8 }),
        prover: Prover::Idle,
        open: true,
        pulse: 9,
        child: true,
        shape: Some(Shape { height: 3, merger_distance: Some(0), whole: true }),
        forecast: Some(remaining),
        phase: Phase::Settled,
        checksum: u128::MAX - 1,
    };
    let steps = [
        Step::Start,
        Step::Connect { level: 2 },
        Step::Initiate { fragment, searching: true },
        Step::Initiate { fragment, searching: false },
        Step::Test { fragment },
        Step::Accept,
        Step::Reject,
        Step::Report { lightest: None },
        Step::Report { lightest: Some(0) },
        Step::ChangeRoot,
    ];
    let messages = [
        Message::Hello { nonce: 0 },
        Message::Status(Status::default()),
        Message::Status(Status { group: Some(Group::Tree(generation)), forecast: Some(Forecast::default()), ..status }),
        Message::Lead { status, anchored: true },
        Message::Piece { bundle: "piece".into(), remaining },
        Message::Taken,
        Message::Job { left: "left".into(), right: "right".into() },
        Message::JobDone(Some("merged".into())),
        Message::JobDone(None),
        Message::Offer(vec![id; 1024]),
        Message::Want(id),
        Message::Part("part".into()),
        Message::Gone(id),
        Message::OfferAgain,
        Message::Ask { id: 1 },
    ];
    for message in messages.into_iter().chain(steps.map(|step| Message::Tree { generation, step })) {
        assert_eq!(decode(encode(&message)), Ok(message));
    }
}

#[test]
fn enumerations_have_the_numbers_of_the_schema() {
    use proto::status::{Phase as WirePhase, Prover as WireProver};
    let cases = [
        (Phase::Gathering, WirePhase::Gathering, Prover::Absent, WireProver::Absent),
        (Phase::Gathered, WirePhase::Gathered, Prover::Busy, WireProver::Busy),
        (Phase::Reclaiming, WirePhase::Reclaiming, Prover::Idle, WireProver::Idle),
        (Phase::Completing, WirePhase::Completing, Prover::Idle, WireProver::Idle),
        (Phase::Settled, WirePhase::Settled, Prover::Idle, WireProver::Idle),
    ];
    for (phase, wire_phase, prover, wire_prover) in cases {
        let message = Message::Status(Status { phase, prover, ..Status::default() });
        let status = proto::Status { phase: wire_phase.into(), prover: wire_prover.into(), ..Default::default() };
        let wire = proto::Message { kind: Some(Kind::Status(status)) };
        assert_eq!((encode(&message), decode(wire.clone())), (wire, Ok(message)));
    }
}

#[test]
fn fields_that_are_missing_or_out_of_range_are_named() {
    use WireError::{Missing, OutOfRange};
    let status = proto::Status::default;
    let forecast = |pieces| Kind::Status(proto::Status { forecast: Some(proto::Forecast { pieces }), ..status() });
    let tree = |step| Kind::Tree(proto::TreeStep { generation: Some(Default::default()), step });
    let id = proto::PartId { digest: vec![0; 32], ..Default::default() };
    let cases = [
        (Kind::Tree(Default::default()), Missing("generation")),
        (tree(None), Missing("tree step")),
        (tree(Some(proto::tree_step::Step::Connect(65))), OutOfRange("level")),
        (Kind::Lead(Default::default()), Missing("status")),
        (Kind::Piece(Default::default()), Missing("forecast")),
        (Kind::Status(proto::Status { phase: 5, ..status() }), OutOfRange("phase")),
        (Kind::Status(proto::Status { prover: -1, ..status() }), OutOfRange("prover state")),
        (Kind::Status(proto::Status { checksum: vec![0; 17], ..status() }), OutOfRange("checksum")),
        (forecast(vec![0; 25]), OutOfRange("forecast length")),
        (forecast(vec![65_536]), OutOfRange("forecast")),
        (Kind::Offer(proto::Offer { parts: vec![id; 1025] }), OutOfRange("offer length")),
        (Kind::Want(Default::default()), OutOfRange("digest length")),
    ];
    for (kind, expected) in cases {
        assert_eq!(decode(proto::Message { kind: Some(kind) }), Err(expected));
    }
    assert_eq!(decode(proto::Message { kind: None }), Err(Missing("kind")));
    let error = decode(proto::Message { kind: Some(Kind::Part(vec![0xff])) }).unwrap_err();
    assert!(error.to_string().contains("malformed bundle: invalid utf-8"), "{error}");
}
