//! What goes into a [`Swarm`](crate::Swarm) and what comes out.

use std::time::Duration;

use crate::message::{Generation, Message};

/// What a node does for the swarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A device that attests and merges.
    Full,
    /// A device that attests and forwards (paper, IV-B).
    Light,
    /// A board: it forwards, and hands pairs to its neighbours.
    Relay,
    /// A verifier: it learns results, submits bundles and asks for attestation, outside the tree.
    Observer,
}

impl Role {
    pub fn attests(self) -> bool {
        matches!(self, Self::Full | Self::Light)
    }
}

/// How bundles find each other. Where neighbours differ, they all gossip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Balanced merging along a spanning tree that outlives the round.
    Tree,
    /// Clusters that form during the round, nearby bundles first.
    Gossip,
    /// The paper's merge at every hop, for comparison.
    PaperTree,
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub role: Role,
    pub strategy: Strategy,
    /// How long nobody in reach may be proving or moving a bundle before the node gives up on the schedule.
    /// It need not cover a proof, however slow, but should be the same on every node.
    pub patience: Duration,
    /// The sustained rate of tree rebuilds is one in this time.
    pub rebuild_interval: Duration,
    /// Requests to attest now that come sooner than this after the last one are ignored.
    pub ask_interval: Duration,
}

impl Config {
    /// The default times are guesses that suit links with a latency of up to about a second.
    pub fn new(role: Role, strategy: Strategy) -> Self {
        Self {
            role,
            strategy,
            patience: Duration::from_secs(60),
            rebuild_interval: Duration::from_secs(1),
            ask_interval: Duration::from_secs(5),
        }
    }
}

/// Ties an answer to the [`Action::Verify`] or [`Action::Merge`] that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// The verified bundles that [`Action::Keep`] stored for a round before a restart.
#[derive(Clone, Debug)]
pub struct Restored<B> {
    /// The device's own attestation. With it, the node does not attest again.
    pub own: Option<B>,
    pub others: Vec<B>,
}

impl<B> Default for Restored<B> {
    fn default() -> Self {
        Self { own: None, others: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The proof holds for exactly the claimed tags, in the current round.
    Valid,
    /// No honest node would have sent it: the sender is dropped.
    Invalid,
    /// It cannot be used or checked here, through no fault of the sender.
    Unusable,
}

/// An input. Answers that belong to an earlier round are ignored.
#[derive(Clone, Debug)]
pub enum Event<P, B> {
    /// A link is ready. It replaces any earlier link to the same peer.
    LinkUp {
        peer: P,
        role: Role,
    },
    LinkDown {
        peer: P,
    },
    /// Pass on every message, whatever its round: those about the tree outlive rounds.
    Message {
        from: P,
        round: u64,
        message: Message<B>,
    },
    /// Ignored unless `round` is later than the current one.
    RoundStarted {
        round: u64,
        time_left: Duration,
        restored: Restored<B>,
    },
    /// The answer to [`Action::Attest`]; `None` if the device cannot attest. If it can after all, later in the
    /// round, the bundle may follow unasked.
    Attested {
        round: u64,
        bundle: Option<B>,
    },
    /// The answer to [`Action::Verify`].
    Verified {
        job: JobId,
        verdict: Verdict,
    },
    /// The answer to [`Action::Merge`]; `None` if proving failed.
    Merged {
        job: JobId,
        bundle: Option<B>,
    },
    /// Asks the whole swarm to attest the current round now.
    AskToAttest,
    /// A bundle from outside the swarm, which the caller has verified.
    Submitted {
        round: u64,
        bundle: B,
    },
    /// The time that `poll_timeout` named has come. Harmless at any other time.
    Timeout,
}

/// An output. Within a round, at most one `Attest` or `Merge` is unanswered at a time.
#[derive(Clone, Debug)]
pub enum Action<P, B> {
    /// `round` goes in the frame. It is 0 before the first round.
    Send {
        to: P,
        round: u64,
        message: Message<B>,
    },
    Attest {
        round: u64,
    },
    /// Check the bundle against the current round. One for each neighbour may be unanswered, and answers may
    /// come in any order.
    Verify {
        job: JobId,
        bundle: B,
    },
    /// Both bundles are verified and mergeable, and their tags are disjoint.
    Merge {
        job: JobId,
        left: B,
        right: B,
    },
    /// Close the link. The state machine has already forgotten it.
    Drop {
        peer: P,
        reason: DropReason,
    },
    /// Store the bundle until the round is over, for [`Restored`].
    Keep {
        round: u64,
        bundle: B,
        own: bool,
    },
    /// The round's result so far, which replaces the one before.
    Result(RoundResult<B>),
}

#[derive(Clone, Debug)]
pub struct RoundResult<B> {
    pub round: u64,
    /// Verified bundles with disjoint tags, largest first: normally one, and none if nobody attested.
    pub bundles: Vec<B>,
    /// The number of tags in all of them.
    pub count: usize,
    /// Nothing more is known to be under way, or the round's time is up. A later result may still
    /// improve on this one, or withdraw the flag when a device turns up.
    pub settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DropReason {
    #[error("it sent an invalid proof")]
    InvalidProof,
    #[error("it broke the protocol: {0}")]
    Breach(&'static str),
    /// An honest neighbour's backlog can look like this after a long pause.
    #[error("it sent more than its allowance")]
    Flooding,
}

impl DropReason {
    /// Whether no honest node could have caused it.
    pub fn is_misconduct(self) -> bool {
        self != Self::Flooding
    }
}

/// A summary for logs and metrics. It holds no tags.
#[derive(Clone, Debug)]
pub struct Snapshot<P> {
    pub round: Option<u64>,
    pub generation: Generation,
    pub is_root: bool,
    pub parent: Option<P>,
    pub children: Vec<P>,
    pub neighbours: usize,
    /// Bundles follow clusters, by configuration or because the tree stalled.
    pub gossiping: bool,
    /// The schedule stalled, and the node publishes whatever the result lacks.
    pub flooding: bool,
    /// Bundles that the node owns and has yet to merge or pass on.
    pub held: usize,
    /// Tags in the latest result.
    pub count: usize,
    pub settled: bool,
}
