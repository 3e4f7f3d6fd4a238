//! What neighbours say to each other. `swarm.proto` describes each message; a driver only carries them.

use crate::tags::PartId;

/// The most parts that one [`Message::Offer`] may name.
pub const MAX_OFFER: usize = 1024;
/// The most parts that a neighbour may have on offer. At 130 KB a bundle, a result with this many is 2 GB.
pub const MAX_OFFERED: usize = 16_384;
/// A fragment of level k has at least 2^k nodes.
pub const MAX_LEVEL: u8 = 64;

/// One message to a neighbour. It carries at most two bundles.
#[derive(Clone, Debug, PartialEq)]
pub enum Message<B> {
    Hello { nonce: u64 },
    Tree { generation: Generation, step: Step },
    Status(Status),
    Lead { status: Status, anchored: bool },
    Piece { bundle: B, remaining: Forecast },
    Taken,
    Job { left: B, right: B },
    JobDone(Option<B>),
    Offer(Vec<PartId>),
    Want(PartId),
    Part(B),
    Gone(PartId),
    OfferAgain,
    Ask { id: u64 },
}

impl<B> Message<B> {
    /// The bundles that the message carries.
    pub fn bundles(&self) -> impl Iterator<Item = &B> {
        let (first, second) = match self {
            Self::Piece { bundle, .. } | Self::JobDone(Some(bundle)) | Self::Part(bundle) => (Some(bundle), None),
            Self::Job { left, right } => (Some(left), Some(right)),
            _ => (None, None),
        };
        first.into_iter().chain(second)
    }
}

/// Names one run of GHS. With the round in it, a liar who claims the highest number spoils only that round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation {
    pub round: u64,
    pub number: u32,
}

/// A message of GHS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Start,
    Connect { level: u8 },
    Initiate { fragment: Fragment, searching: bool },
    Test { fragment: Fragment },
    Accept,
    Reject,
    Report { lightest: Option<u64> },
    ChangeRoot,
}

/// A subtree of the minimum spanning tree, named by the weight of its core link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fragment {
    pub level: u8,
    pub name: u64,
}

/// Nodes whose parents lead to one root. Among clusters, the greater is the stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Tree(Generation),
    Cluster { weight: u32, nonce: u64 },
}

/// A node's state as far as it concerns one neighbour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub group: Option<Group>,
    pub prover: Prover,
    /// The sender would join a stronger cluster.
    pub open: bool,
    /// Rises while any node is working.
    pub pulse: u64,
    /// The receiver is the sender's parent.
    pub child: bool,
    /// To the parent, once known.
    pub shape: Option<Shape>,
    /// To the parent, once known.
    pub forecast: Option<Forecast>,
    /// To a child or an observer, the sender's phase. To the parent, the phase that the whole subtree has
    /// reached with one and the same result.
    pub phase: Phase,
    /// Of that result.
    pub checksum: u128,
}

impl Status {
    /// What still holds of a status from an earlier round.
    pub(crate) fn outdated(self) -> Self {
        match self.group {
            Some(Group::Tree(_)) => {
                Self { group: self.group, prover: self.prover, child: self.child, shape: self.shape, ..Self::default() }
            }
            _ => Self::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prover {
    /// The node does not merge.
    #[default]
    Absent,
    Busy,
    Idle,
}

/// A summary of a subtree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub height: u32,
    /// Hops to its nearest node that merges.
    pub merger_distance: Option<u32>,
    /// None of its links leads to another group.
    pub whole: bool,
}

/// How far a group has come. The root moves on when every node has caught up, and back when work turns up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Pieces are on their way to the root.
    #[default]
    Gathering,
    /// The root holds them all, but there are other groups.
    Gathered,
    /// The root has published. Nodes add the bundles that they know to have gone astray.
    Reclaiming,
    /// Nodes add any bundle that the result lacks.
    Completing,
    /// Every node holds the same result, and there is nothing to merge.
    Settled,
}

/// How many pieces of each rank are to come. A piece of rank k has from 2^k to 2^(k+1) - 1 tags,
/// so two of one rank merge into one of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forecast(pub [u16; Forecast::RANKS]);

impl Forecast {
    pub const RANKS: usize = 24;

    pub(crate) fn rank(tags: usize) -> usize {
        (tags.max(1).ilog2() as usize).min(Self::RANKS - 1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A lower bound on the tags in all the pieces.
    pub(crate) fn tags(&self) -> u64 {
        self.0.iter().enumerate().map(|(rank, pieces)| u64::from(*pieces) << rank).sum()
    }

    pub(crate) fn add_piece(&mut self, tags: usize) {
        let pieces = &mut self.0[Self::rank(tags)];
        *pieces = pieces.saturating_add(1);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (pieces, more) in self.0.iter_mut().zip(other.0) {
            *pieces = pieces.saturating_add(more);
        }
    }

    /// What is left when pieces of equal rank are merged for as long as there are any: binary addition.
    pub(crate) fn carried(mut self) -> Self {
        for rank in 0..Self::RANKS - 1 {
            self.0[rank + 1] = self.0[rank + 1].saturating_add(self.0[rank] / 2);
            self.0[rank] %= 2;
        }
        self
    }
}
