//! A node's surroundings: its links, its clock, its randomness and its queue of actions.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use crate::api::{Action, Config, JobId, Role};
use crate::message::{Message, Prover, Status};
use crate::tags::PartId;

/// A prover that has failed this often in a round is not asked again.
pub(crate) const MAX_FAILURES: u8 = 3;

/// What every part of the state machine reads and writes.
pub(crate) struct Io<P, B> {
    pub config: Config,
    pub now: Duration,
    /// The number that goes in frames.
    pub round: u64,
    /// In ascending order of peer.
    pub links: Vec<Link<P>>,
    pub actions: VecDeque<Action<P, B>>,
    pub wake: Option<Duration>,
    /// What neighbours without a link have yet to recover of their allowance.
    pub overdrawn: BTreeMap<P, Limiter>,
    /// Some of its numbers travel through the whole swarm. From those of a plain generator, a neighbour could tell in
    /// every round which came from here.
    random: ChaCha12Rng,
    jobs: u64,
}

impl<P: Ord + Copy, B> Io<P, B> {
    pub fn new(config: Config, seed: u64) -> Self {
        Self {
            config,
            now: Duration::ZERO,
            round: 0,
            links: Vec::new(),
            actions: VecDeque::new(),
            wake: None,
            overdrawn: BTreeMap::new(),
            random: ChaCha12Rng::seed_from_u64(seed),
            jobs: 0,
        }
    }

    pub fn position(&self, peer: P) -> Result<usize, usize> {
        self.links.binary_search_by_key(&peer, |link| link.peer)
    }

    pub fn link(&self, peer: P) -> Option<&Link<P>> {
        self.position(peer).ok().map(|index| &self.links[index])
    }

    /// The link, unless it has gone down or been replaced since `id` was taken.
    pub fn find(&self, id: LinkId<P>) -> Option<usize> {
        self.position(id.peer).ok().filter(|index| self.links[*index].nonce == id.nonce)
    }

    pub fn members(&self) -> impl Iterator<Item = &Link<P>> {
        self.links.iter().filter(|link| link.weight.is_some())
    }

    pub fn send(&mut self, to: P, message: Message<B>) {
        self.actions.push_back(Action::Send { to, round: self.round, message });
    }

    pub fn random(&mut self) -> u64 {
        self.random.random()
    }

    pub fn next_job(&mut self) -> JobId {
        self.jobs += 1;
        JobId(self.jobs)
    }

    /// Whether `time` has come. If not, the node will be woken then.
    pub fn reached(&mut self, time: Duration) -> bool {
        if self.now < time {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        self.now >= time
    }
}

/// One link to a peer, as opposed to earlier and later ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LinkId<P> {
    pub peer: P,
    nonce: u64,
}

pub(crate) struct Link<P> {
    pub peer: P,
    pub role: Role,
    pub up_since: Duration,
    /// Our half of the weight.
    pub nonce: u64,
    /// Known once the neighbour has said hello, which makes it a member. Observers never are.
    pub weight: Option<u64>,
    pub heard: Status,
    pub sent: Status,
    pub pace: Limiter,
    pub allowance: Limiter,
    pub traffic: Traffic,
}

impl<P: Copy> Link<P> {
    pub fn new(peer: P, role: Role, up_since: Duration, nonce: u64) -> Self {
        Self {
            peer,
            role,
            up_since,
            nonce,
            weight: None,
            heard: Status::default(),
            sent: Status::default(),
            pace: Limiter::default(),
            allowance: Limiter::default(),
            traffic: Traffic::default(),
        }
    }

    pub fn id(&self) -> LinkId<P> {
        LinkId { peer: self.peer, nonce: self.nonce }
    }

    /// Whether the neighbour takes jobs, now or when it is next idle.
    pub fn merges(&self) -> bool {
        self.role == Role::Full && self.heard.prover != Prover::Absent && self.traffic.failed_jobs < MAX_FAILURES
    }
}

/// A link's accounts for one round.
#[derive(Default)]
pub(crate) struct Traffic {
    /// Pieces sent that the neighbour has not yet confirmed.
    pub pieces_out: u8,
    /// Pieces received that we have not yet confirmed, and how many of those we have dealt with.
    pub pieces_in: u8,
    pub pieces_done: u8,
    pub job_out: bool,
    pub job_in: bool,
    /// Our jobs that the neighbour failed, and its jobs that we refused.
    pub failed_jobs: u8,
    pub refused_jobs: u8,
    pub to_offer: Vec<PartId>,
    /// Parts that we have offered and the neighbour may still ask for.
    pub credit: usize,
    /// Parts on offer that we lack, each with the time since which we have waited for another link's copy.
    pub offered: BTreeMap<PartId, Option<Duration>>,
    pub asked: Vec<PartId>,
    /// Parts from this neighbour that await their verdict.
    pub parts_unchecked: usize,
    pub wants_offers_again: bool,
    pub offers_again: Limiter,
    pub must_ask_again: bool,
}

/// A sustained rate with a burst.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub interval: Duration,
    pub burst: u32,
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limiter {
    full_at: Duration,
}

impl Limiter {
    pub fn ready_at(self, rate: Rate) -> Duration {
        self.full_at.saturating_sub(rate.interval * (rate.burst - 1))
    }

    pub fn spend(&mut self, now: Duration, rate: Rate) {
        self.full_at = self.full_at.max(now) + rate.interval;
    }

    pub fn is_full(self, now: Duration) -> bool {
        self.full_at <= now
    }

    pub fn refund(&mut self, rate: Rate) {
        self.full_at = self.full_at.saturating_sub(rate.interval);
    }
}

/// How often a node updates a neighbour. Changes in between are folded into one status.
pub(crate) const PACE: Rate = Rate { interval: Duration::from_millis(20), burst: 16 };
/// What a neighbour may send unasked. An honest one, at three messages for each step of [`PACE`], stays
/// below it even when half a minute's worth arrives at once.
pub(crate) const ALLOWANCE: Rate = Rate { interval: Duration::from_millis(2), burst: 5000 };
