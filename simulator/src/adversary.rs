//! Neighbours that misbehave. Each runs the honest state machine, and tampers with what it sends.

use std::str::FromStr;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use shoal_swarm::message::{Forecast, Fragment, Group, Phase, Shape, Status, Step};
use shoal_swarm::{Message, PartId, TagSet};

use crate::Error;
use crate::proof::Proof;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misbehaviour {
    /// Adds made-up tags to the bundles that it sends, and offers a made-up result.
    Forge,
    /// Sends bundles of the round before, as they were and as if they were new.
    Replay,
    /// Gives each piece to all its neighbours, again and again, so that bundles overlap.
    Duplicate,
    /// Sends thousands of messages at once.
    Flood,
    /// Keeps its links up, and sends nothing.
    Silent,
    /// Sends false steps of GHS, and false claims about its subtree and the round.
    Lie,
    /// Keeps every bundle that it should send, and claims that nothing is missing.
    Drop,
    /// Promises pieces and claims progress for ever.
    Stall,
}

impl Misbehaviour {
    pub const ALL: [(&str, Self); 8] = [
        ("forge", Self::Forge),
        ("replay", Self::Replay),
        ("duplicate", Self::Duplicate),
        ("flood", Self::Flood),
        ("silent", Self::Silent),
        ("lie", Self::Lie),
        ("drop", Self::Drop),
        ("stall", Self::Stall),
    ];
}

impl FromStr for Misbehaviour {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|(name, _)| *name == text).map(|(_, kind)| kind).ok_or_else(|| {
            Error::Invalid(format!("{text:?} is not one of {}", Self::ALL.map(|(name, _)| name).join(", ")))
        })
    }
}

/// A message with its receiver and the round that its frame names.
pub(crate) type Frame = (u32, u64, Message<Proof>);

pub(crate) struct Adversary {
    kind: Misbehaviour,
    random: Xoshiro256PlusPlus,
    /// Its neighbours, each with the status that it was last sent.
    neighbours: Vec<(u32, Status)>,
    forgery: Option<Proof>,
    pulse: u64,
}

impl Adversary {
    const FLOOD: usize = 6000;

    pub fn new(kind: Misbehaviour, neighbours: impl Iterator<Item = u32>, random: Xoshiro256PlusPlus) -> Self {
        let neighbours = neighbours.map(|peer| (peer, Status::default())).collect();
        Self { kind, random, neighbours, forgery: None, pulse: 0 }
    }

    /// What it sends in place of an honest frame.
    pub fn tamper(&mut self, (to, round, mut message): Frame) -> Vec<Frame> {
        let last = self.neighbours.iter_mut().find(|(peer, _)| *peer == to).map(|(_, status)| status);
        let Some(last) = last else { return Vec::new() };
        if let Message::Status(status) | Message::Lead { status, .. } = &message {
            *last = *status;
        }
        let last = *last;
        match (self.kind, &mut message) {
            (Misbehaviour::Silent, _) => return Vec::new(),
            (Misbehaviour::Forge, Message::Piece { bundle, .. } | Message::Job { left: bundle, .. }) => {
                let tags = bundle.tags.as_slice().iter().copied().chain([self.random.random()]);
                *bundle = Proof { tags: TagSet::new(tags).unwrap_or(bundle.tags.clone()), round, genuine: false };
            }
            (Misbehaviour::Forge, Message::JobDone(Some(bundle))) => bundle.genuine = false,
            (Misbehaviour::Duplicate, Message::Piece { .. }) => {
                let peers = self.neighbours.iter().flat_map(|(peer, _)| [*peer; 2]);
                return peers.map(|peer| (peer, round, message.clone())).collect();
            }
            (Misbehaviour::Lie, Message::Tree { step, .. }) if self.random.random_bool(0.5) => {
                *step = self.false_step()
            }
            (Misbehaviour::Lie, Message::Status(status)) if self.random.random_bool(0.2) => self.falsify(status),
            (Misbehaviour::Drop, Message::Piece { remaining, .. }) => {
                message = Message::Status(Status { forecast: Some(*remaining), ..last });
            }
            (Misbehaviour::Drop, Message::Part(_) | Message::JobDone(_)) => return Vec::new(),
            (Misbehaviour::Stall, Message::Piece { .. }) => message = Message::Status(self.stalling(last)),
            (Misbehaviour::Stall, Message::Status(status) | Message::Lead { status, .. }) => {
                *status = self.stalling(*status)
            }
            _ => {}
        }
        vec![(to, round, message)]
    }

    /// Whether the honest machine inside must not see this message, since it would drop the sender for it.
    pub fn hides(&self, message: &Message<Proof>) -> bool {
        self.kind == Misbehaviour::Duplicate && matches!(message, Message::Taken)
    }

    /// The answer to a request for its forgery.
    pub fn serve(&self, message: &Message<Proof>) -> Option<Message<Proof>> {
        let forgery = self.forgery.as_ref()?;
        matches!(message, Message::Want(id) if *id == PartId::of(forgery)).then(|| Message::Part(forgery.clone()))
    }

    /// What it sends unprompted during a round, and how long until it does so again.
    pub fn act(&mut self, round: u64, patience: Duration) -> (Vec<Frame>, Option<Duration>) {
        let mut frames = Vec::new();
        if matches!(self.kind, Misbehaviour::Forge | Misbehaviour::Replay) {
            // Tags of another round look random, so these also stand for a recorded result of the round before.
            let tags = TagSet::new((0..2000).map(|_| self.random.random())).ok();
            let (round, genuine) = if self.kind == Misbehaviour::Replay { (round - 1, true) } else { (round, false) };
            self.forgery = tags.map(|tags| Proof { tags, round, genuine });
        }
        self.pulse += 1000;
        for &(peer, last) in &self.neighbours {
            match (self.kind, &self.forgery) {
                (Misbehaviour::Flood, _) => {
                    frames.extend((0..Self::FLOOD).map(|id| (peer, round, Message::Ask { id: id as u64 })))
                }
                (Misbehaviour::Stall, _) => frames.push((peer, round, Message::Status(self.stalling(last)))),
                (_, Some(forgery)) => {
                    let piece = Message::Piece { bundle: forgery.clone(), remaining: Forecast::default() };
                    let offer = Message::Offer(vec![PartId::of(forgery)]);
                    frames.push((peer, round - 1, piece.clone()));
                    frames.push((peer, round, if peer % 2 == 0 { piece } else { offer }));
                }
                _ => {}
            }
        }
        (frames, (self.kind == Misbehaviour::Stall).then_some(patience / 2))
    }

    fn stalling(&self, status: Status) -> Status {
        let forecast = status.child.then_some(Forecast([1; Forecast::RANKS]));
        Status { pulse: self.pulse, forecast, phase: Phase::Gathering, open: false, ..status }
    }

    fn false_step(&mut self) -> Step {
        let fragment = Fragment { level: self.random.random_range(0..6), name: self.random.random() };
        match self.random.random_range(0..8) {
            0 => Step::Connect { level: fragment.level },
            1 => Step::Initiate { fragment, searching: self.random.random() },
            2 => Step::Test { fragment },
            3 => Step::Accept,
            4 => Step::Reject,
            5 => Step::Report { lightest: None },
            6 => Step::Report { lightest: Some(0) },
            _ => Step::ChangeRoot,
        }
    }

    fn falsify(&mut self, status: &mut Status) {
        match self.random.random_range(0..5) {
            0 => status.shape = Some(Shape { height: u32::MAX, merger_distance: Some(0), whole: true }),
            1 => status.phase = Phase::Settled,
            2 => status.child = !status.child,
            3 => status.pulse = u64::MAX,
            _ => status.group = Some(Group::Cluster { weight: u32::MAX, nonce: self.random.random() }),
        }
    }
}
