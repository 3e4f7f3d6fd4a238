//! Converts messages to and from their protobuf form.

use shoal_proto::swarm::v1 as proto;
use shoal_proto::swarm::v1::message::Kind;
use shoal_proto::swarm::v1::{Empty, status, tree_step};

use crate::message::{
    Forecast, Fragment, Generation, Group, MAX_LEVEL, MAX_OFFER, Message, Phase, Prover, Shape, Status, Step,
};
use crate::tags::PartId;

/// Why a protobuf message is not a swarm message.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the swarm message lacks its {0}")]
    Missing(&'static str),
    #[error("the swarm message's {0} is out of range")]
    OutOfRange(&'static str),
    #[error("the swarm message holds a malformed bundle: {0}")]
    Bundle(String),
}

impl<B> Message<B> {
    /// The protobuf form, with each bundle as the bytes that `encode` gives.
    pub fn to_proto(&self, mut encode: impl FnMut(&B) -> Vec<u8>) -> proto::Message {
        let kind = match self {
            Self::Hello { nonce } => Kind::Hello(*nonce),
            Self::Tree { generation, step } => {
                Kind::Tree(proto::TreeStep { generation: Some((*generation).into()), step: Some((*step).into()) })
            }
            Self::Status(status) => Kind::Status(status.into()),
            Self::Lead { status, anchored } => {
                Kind::Lead(proto::Lead { status: Some(status.into()), anchored: *anchored })
            }
            Self::Piece { bundle, remaining } => {
                Kind::Piece(proto::Piece { bundle: encode(bundle), remaining: Some((*remaining).into()) })
            }
            Self::Taken => Kind::Taken(Empty {}),
            Self::Job { left, right } => Kind::Job(proto::Job { left: encode(left), right: encode(right) }),
            Self::JobDone(Some(bundle)) => Kind::JobDone(encode(bundle)),
            Self::JobDone(None) => Kind::JobFailed(Empty {}),
            Self::Offer(parts) => Kind::Offer(proto::Offer { parts: parts.iter().map(Into::into).collect() }),
            Self::Want(id) => Kind::Want(id.into()),
            Self::Part(bundle) => Kind::Part(encode(bundle)),
            Self::Gone(id) => Kind::Gone(id.into()),
            Self::OfferAgain => Kind::OfferAgain(Empty {}),
            Self::Ask { id } => Kind::Ask(*id),
        };
        proto::Message { kind: Some(kind) }
    }

    /// Checks every field's range. `decode` parses a bundle, and need not verify it.
    pub fn from_proto<E: std::fmt::Display>(
        message: proto::Message,
        mut decode: impl FnMut(Vec<u8>) -> Result<B, E>,
    ) -> Result<Self, WireError> {
        let mut bundle = |bytes| decode(bytes).map_err(|error| WireError::Bundle(error.to_string()));
        Ok(match required(message.kind, "kind")? {
            Kind::Hello(nonce) => Self::Hello { nonce },
            Kind::Tree(tree) => Self::Tree {
                generation: required(tree.generation, "generation")?.into(),
                step: required(tree.step, "tree step")?.try_into()?,
            },
            Kind::Status(status) => Self::Status(status.try_into()?),
            Kind::Lead(lead) => {
                Self::Lead { status: required(lead.status, "status")?.try_into()?, anchored: lead.anchored }
            }
            Kind::Piece(piece) => Self::Piece {
                remaining: required(piece.remaining, "forecast")?.try_into()?,
                bundle: bundle(piece.bundle)?,
            },
            Kind::Taken(_) => Self::Taken,
            Kind::Job(job) => Self::Job { left: bundle(job.left)?, right: bundle(job.right)? },
            Kind::JobDone(bytes) => Self::JobDone(Some(bundle(bytes)?)),
            Kind::JobFailed(_) => Self::JobDone(None),
            Kind::Offer(offer) if offer.parts.len() > MAX_OFFER => return Err(WireError::OutOfRange("offer length")),
            Kind::Offer(offer) => {
                Self::Offer(offer.parts.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?)
            }
            Kind::Want(id) => Self::Want(id.try_into()?),
            Kind::Part(bytes) => Self::Part(bundle(bytes)?),
            Kind::Gone(id) => Self::Gone(id.try_into()?),
            Kind::OfferAgain(_) => Self::OfferAgain,
            Kind::Ask(id) => Self::Ask { id },
        })
    }
}

fn required<T>(field: Option<T>, name: &'static str) -> Result<T, WireError> {
    field.ok_or(WireError::Missing(name))
}

fn narrow<T: TryInto<U>, U>(value: T, name: &'static str) -> Result<U, WireError> {
    value.try_into().map_err(|_| WireError::OutOfRange(name))
}

fn level(level: u32) -> Result<u8, WireError> {
    u8::try_from(level).ok().filter(|level| *level <= MAX_LEVEL).ok_or(WireError::OutOfRange("level"))
}

impl From<Generation> for proto::Generation {
    fn from(Generation { round, number }: Generation) -> Self {
        Self { round, number }
    }
}

impl From<proto::Generation> for Generation {
    fn from(proto::Generation { round, number }: proto::Generation) -> Self {
        Self { round, number }
    }
}

impl From<Step> for tree_step::Step {
    fn from(step: Step) -> Self {
        let encode = |Fragment { level, name }| tree_step::Fragment { level: level.into(), name };
        match step {
            Step::Start => Self::Start(Empty {}),
            Step::Connect { level } => Self::Connect(level.into()),
            Step::Initiate { fragment, searching: true } => Self::InitiateSearch(encode(fragment)),
            Step::Initiate { fragment, searching: false } => Self::InitiateFound(encode(fragment)),
            Step::Test { fragment } => Self::Test(encode(fragment)),
            Step::Accept => Self::Accept(Empty {}),
            Step::Reject => Self::Reject(Empty {}),
            Step::Report { lightest } => Self::Report(tree_step::Report { lightest }),
            Step::ChangeRoot => Self::ChangeRoot(Empty {}),
        }
    }
}

impl TryFrom<tree_step::Step> for Step {
    type Error = WireError;

    fn try_from(step: tree_step::Step) -> Result<Self, WireError> {
        use tree_step::Step as Wire;
        let decode = |wire: tree_step::Fragment| level(wire.level).map(|level| Fragment { level, name: wire.name });
        Ok(match step {
            Wire::Start(_) => Self::Start,
            Wire::Connect(wire) => Self::Connect { level: level(wire)? },
            Wire::InitiateSearch(wire) => Self::Initiate { fragment: decode(wire)?, searching: true },
            Wire::InitiateFound(wire) => Self::Initiate { fragment: decode(wire)?, searching: false },
            Wire::Test(wire) => Self::Test { fragment: decode(wire)? },
            Wire::Accept(_) => Self::Accept,
            Wire::Reject(_) => Self::Reject,
            Wire::Report(report) => Self::Report { lightest: report.lightest },
            Wire::ChangeRoot(_) => Self::ChangeRoot,
        })
    }
}

/// Both in the order of their protobuf numbers, which is also the order of their declarations.
const PROVERS: [Prover; 3] = [Prover::Absent, Prover::Busy, Prover::Idle];
const PHASES: [Phase; 5] = [Phase::Gathering, Phase::Gathered, Phase::Reclaiming, Phase::Completing, Phase::Settled];

fn variant<T: Copy>(variants: &[T], number: i32, name: &'static str) -> Result<T, WireError> {
    variants.get(narrow::<_, usize>(number, name)?).copied().ok_or(WireError::OutOfRange(name))
}

impl From<&Status> for proto::Status {
    fn from(status: &Status) -> Self {
        Self {
            group: status.group.map(|group| match group {
                Group::Tree(generation) => status::Group::Tree(generation.into()),
                Group::Cluster { weight, nonce } => status::Group::Cluster(status::Cluster { weight, nonce }),
            }),
            prover: status.prover as i32,
            open: status.open,
            pulse: status.pulse,
            child: status.child,
            shape: status.shape.map(|Shape { height, merger_distance, whole }| status::Shape {
                height,
                merger_distance,
                whole,
            }),
            forecast: status.forecast.map(Into::into),
            phase: status.phase as i32,
            checksum: if status.checksum == 0 { Vec::new() } else { status.checksum.to_be_bytes().into() },
        }
    }
}

impl TryFrom<proto::Status> for Status {
    type Error = WireError;

    fn try_from(wire: proto::Status) -> Result<Self, WireError> {
        Ok(Self {
            group: wire.group.map(|group| match group {
                status::Group::Tree(generation) => Group::Tree(generation.into()),
                status::Group::Cluster(status::Cluster { weight, nonce }) => Group::Cluster { weight, nonce },
            }),
            prover: variant(&PROVERS, wire.prover, "prover state")?,
            open: wire.open,
            pulse: wire.pulse,
            child: wire.child,
            shape: wire.shape.map(|status::Shape { height, merger_distance, whole }| Shape {
                height,
                merger_distance,
                whole,
            }),
            forecast: wire.forecast.map(TryInto::try_into).transpose()?,
            phase: variant(&PHASES, wire.phase, "phase")?,
            checksum: if wire.checksum.is_empty() {
                0
            } else {
                u128::from_be_bytes(narrow(wire.checksum, "checksum")?)
            },
        })
    }
}

impl From<Forecast> for proto::Forecast {
    fn from(Forecast(pieces): Forecast) -> Self {
        let used = pieces.iter().rposition(|pieces| *pieces != 0).map_or(0, |last| last + 1);
        Self { pieces: pieces[..used].iter().copied().map(u32::from).collect() }
    }
}

impl TryFrom<proto::Forecast> for Forecast {
    type Error = WireError;

    fn try_from(wire: proto::Forecast) -> Result<Self, WireError> {
        if wire.pieces.len() > Self::RANKS {
            return Err(WireError::OutOfRange("forecast length"));
        }
        let mut forecast = Self::default();
        for (slot, pieces) in forecast.0.iter_mut().zip(wire.pieces) {
            *slot = narrow(pieces, "forecast")?;
        }
        Ok(forecast)
    }
}

impl From<&PartId> for proto::PartId {
    fn from(id: &PartId) -> Self {
        Self { count: id.count, mergeable: id.mergeable, digest: id.digest.into() }
    }
}

impl TryFrom<proto::PartId> for PartId {
    type Error = WireError;

    fn try_from(wire: proto::PartId) -> Result<Self, WireError> {
        Ok(Self { count: wire.count, mergeable: wire.mergeable, digest: narrow(wire.digest, "digest length")? })
    }
}
