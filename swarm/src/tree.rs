//! Keeps a spanning tree over links that change. GHS needs a fixed network, so each change starts a new
//! generation of it, at a limited rate, and the highest generation supersedes the others.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::DropReason;
use crate::ghs::{Ghs, MAX_WAITING_STEPS};
use crate::link::{Io, Limiter, Rate};
use crate::message::{Generation, Message, Step};

pub(crate) struct Tree<P> {
    pub generation: Generation,
    run: Option<Ghs<P>>,
    /// Since when the links have differed from those of the run.
    stale_since: Option<Duration>,
    /// Steps of later generations that this node has not yet joined.
    early: BTreeMap<P, (Generation, Vec<Step>)>,
    rebuilds: Limiter,
}

impl<P: Ord + Copy> Tree<P> {
    pub fn new() -> Self {
        Self {
            generation: Generation::default(),
            run: None,
            stale_since: Some(Duration::ZERO),
            early: BTreeMap::new(),
            rebuilds: Limiter::default(),
        }
    }

    /// Whether no rebuild is due.
    pub fn is_current(&self) -> bool {
        self.stale_since.is_none() && self.early.is_empty()
    }

    pub fn is_branch(&self, peer: P) -> bool {
        self.run.as_ref().is_some_and(|run| run.is_branch(peer))
    }

    /// True at exactly one node once a run has finished: the end of the core link with the lower nonce.
    pub fn starts_here<B>(&self, io: &Io<P, B>) -> bool {
        self.run.as_ref().is_some_and(|run| {
            let core = run.core_partner().and_then(|partner| io.link(partner));
            run.is_alone() || core.is_some_and(|link| link.weight.is_some_and(|both| link.nonce < link.nonce ^ both))
        })
    }

    pub fn invalidate(&mut self, now: Duration) {
        self.stale_since.get_or_insert(now);
    }

    /// A finished tree survives the loss of a link that it does not use.
    pub fn link_down(&mut self, now: Duration, peer: P, finished: bool) {
        self.early.remove(&peer);
        if !finished || self.is_branch(peer) {
            self.invalidate(now);
        }
    }

    /// Returns whether the rest of the node needs to react.
    pub fn handle<B>(
        &mut self,
        io: &mut Io<P, B>,
        from: P,
        generation: Generation,
        step: Step,
    ) -> Result<bool, DropReason> {
        if generation > self.generation {
            let (latest, steps) = self.early.entry(from).or_insert((generation, Vec::new()));
            if generation != *latest {
                *latest = generation;
                steps.clear();
            }
            if steps.len() == MAX_WAITING_STEPS {
                return Err(DropReason::Breach("too many tree steps out of turn"));
            }
            steps.push(step);
            return Ok(true);
        }
        let Some(run) = self.run.as_mut().filter(|_| generation == self.generation) else { return Ok(false) };
        let outcome = run.handle(from, step);
        let halted = run.core_partner().is_some();
        self.flush(io);
        outcome.map(|()| halted)
    }

    pub fn advance<B>(&mut self, io: &mut Io<P, B>) {
        if self.is_current() {
            return;
        }
        let rate = Rate { interval: io.config.rebuild_interval, burst: 4 };
        let proposed = self.early.values().map(|(generation, _)| *generation).filter(|new| new.round <= io.round).max();
        // Links tend to change in bursts, and a short wait lets one run cover them all.
        let own = self.stale_since.filter(|since| io.reached(*since + rate.interval / 4)).and_then(|_| self.next(io));
        let Some(generation) = proposed.max(own) else { return };
        if !io.reached(self.rebuilds.ready_at(rate)) {
            return;
        }
        self.rebuilds.spend(io.now, rate);
        self.generation = generation;
        self.stale_since = None;
        let mut run = Ghs::start(io.links.iter().filter_map(|link| Some((link.peer, link.weight?))));
        for (peer, (of, steps)) in std::mem::take(&mut self.early) {
            if of > generation {
                self.early.insert(peer, (of, steps));
            } else if of == generation {
                // Too few steps were kept to pass the run's own limit, which is its only error.
                steps.into_iter().try_for_each(|step| run.handle(peer, step)).ok();
            }
        }
        self.run = Some(run);
        self.flush(io);
    }

    fn next<B>(&self, io: &Io<P, B>) -> Option<Generation> {
        let number = if self.generation.round < io.round { 0 } else { self.generation.number.checked_add(1)? };
        Some(Generation { round: io.round, number })
    }

    fn flush<B>(&mut self, io: &mut Io<P, B>) {
        let Some(run) = &mut self.run else { return };
        for (peer, step) in run.outbox.drain(..) {
            // The run may still name a peer whose link has gone, or is new and has not said hello.
            if io.link(peer).is_some_and(|link| link.weight.is_some()) {
                io.send(peer, Message::Tree { generation: self.generation, step });
            }
        }
    }
}
