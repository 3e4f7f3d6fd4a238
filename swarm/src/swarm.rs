//! The state machine of one node.

use std::time::Duration;

use crate::api::{Action, Config, DropReason, Event, Restored, Role, Snapshot, Strategy};
use crate::collect::Collector;
use crate::link::{ALLOWANCE, Io, Link, PACE, Traffic};
use crate::message::{Group, Message, Phase, Prover, Shape, Status};
use crate::round::{Round, Standing};
use crate::route::{Place, Route};
use crate::selection::Part;
use crate::share::flush_offers;
use crate::tags::Bundle;
use crate::tree::Tree;
use crate::work::Attestation;

/// One node's part in the swarm, for peers named by `P` and bundles held by `B`.
/// The [crate documentation](crate) gives the calling order.
pub struct Swarm<P, B> {
    io: Io<P, B>,
    tree: Tree<P>,
    route: Route<P>,
    round: Option<Box<Round<P, B>>>,
    /// Events only record what happened. Decisions are taken once for all of them, when actions are polled.
    undecided: bool,
}

impl<P: Ord + Copy, B: Bundle> Swarm<P, B> {
    /// `seed` is the source of all randomness. It must differ between nodes and between starts of one node,
    /// and be unknown to others.
    pub fn new(config: Config, seed: u64) -> Self {
        let route = Route::new(config.strategy);
        Self { io: Io::new(config, seed), tree: Tree::new(), route, round: None, undecided: true }
    }

    /// Feeds in one event. `now` is the time since any fixed origin.
    pub fn handle(&mut self, now: Duration, event: Event<P, B>) {
        self.io.now = self.io.now.max(now);
        // Most steps of GHS concern nothing else, and there are many.
        self.undecided |= !matches!(event, Event::Message { message: Message::Tree { .. }, .. });
        match event {
            Event::LinkUp { peer, role } => self.link_up(peer, role),
            Event::LinkDown { peer } => self.link_down(peer),
            Event::Message { from, round, message } => {
                if let Ok(link) = self.io.position(from)
                    && let Err(reason) = self.receive(link, round, message)
                {
                    self.drop_neighbour(from, reason);
                }
            }
            Event::RoundStarted { round, time_left, restored } => self.start_round(round, time_left, restored),
            event => self.handle_in_round(event),
        }
    }

    /// The next thing to do. Call it until it returns `None`.
    pub fn poll_action(&mut self) -> Option<Action<P, B>> {
        while self.io.actions.is_empty() && std::mem::take(&mut self.undecided) {
            self.decide();
        }
        self.io.actions.pop_front()
    }

    /// When to pass [`Event::Timeout`]. Valid once [`Self::poll_action`] has returned `None`.
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.io.wake
    }

    pub fn snapshot(&self) -> Snapshot<P> {
        let round = self.round.as_deref();
        Snapshot {
            round: round.map(|_| self.io.round),
            generation: self.tree.generation,
            is_root: self.route.place == Place::Root,
            parent: self.route.parent(),
            children: self.io.members().filter(|link| self.route.is_child(link)).map(|link| link.peer).collect(),
            neighbours: self.io.links.len(),
            gossiping: self.route.gossiping,
            flooding: round.is_some_and(|round| round.advice.flood),
            held: round.map_or(0, |round| round.collector.held().len()),
            count: round.map_or(0, |round| round.reported.count),
            settled: round.is_some_and(|round| round.reported.settled),
        }
    }

    /// The links that the tree may use, each with the random weight that its two ends agreed on.
    pub fn link_weights(&self) -> impl Iterator<Item = (P, u64)> {
        self.io.links.iter().filter_map(|link| Some((link.peer, link.weight?)))
    }

    fn handle_in_round(&mut self, event: Event<P, B>) {
        let (io, Some(current)) = (&mut self.io, &mut self.round) else { return };
        match event {
            Event::Attested { round, bundle } if round == io.round => current.handle_attested(io, bundle),
            Event::Merged { job, bundle } => current.handle_merged(io, job, bundle),
            Event::Verified { job, verdict } => {
                if let Some(forger) = current.handle_verdict(io, job, verdict) {
                    self.drop_neighbour(forger, DropReason::InvalidProof);
                }
            }
            Event::AskToAttest => {
                let id = io.random();
                current.ask(io, id, None);
            }
            Event::Submitted { round, bundle } if round == io.round && !bundle.tags().is_empty() => {
                current.submit(io, Part::new(bundle));
            }
            _ => {}
        }
    }

    fn link_up(&mut self, peer: P, role: Role) {
        self.link_down(peer);
        let io = &mut self.io;
        let (nonce, Ok(index) | Err(index)) = (io.random(), io.position(peer));
        let allowance = io.overdrawn.remove(&peer).unwrap_or_default();
        io.links.insert(index, Link { allowance, ..Link::new(peer, role, io.now, nonce) });
        if role != Role::Observer && io.config.role != Role::Observer {
            io.send(peer, Message::Hello { nonce });
        }
        if let Some(round) = &self.round {
            round.share.offer_all(io, index, &round.archive);
        }
    }

    fn link_down(&mut self, peer: P) {
        let Ok(index) = self.io.position(peer) else { return };
        let (link, now) = (self.io.links.remove(index), self.io.now);
        self.io.overdrawn.insert(peer, link.allowance);
        self.io.overdrawn.retain(|_, allowance| !allowance.is_full(now));
        // What was queued for this link must not reach the next one to the same peer.
        self.io.actions.retain(|action| !matches!(action, Action::Send { to, .. } if *to == peer));
        if link.weight.is_some() {
            let finished = self.route.group == Some(Group::Tree(self.tree.generation));
            self.tree.link_down(self.io.now, peer, finished);
            self.route.link_down(&mut self.io, peer);
        }
        if let Some(round) = &mut self.round {
            round.link_down(&link);
        }
    }

    fn drop_neighbour(&mut self, peer: P, reason: DropReason) {
        self.link_down(peer);
        self.io.actions.push_back(Action::Drop { peer, reason });
        self.undecided = true;
    }

    fn start_round(&mut self, number: u64, time_left: Duration, restored: Restored<B>) {
        if self.round.is_some() && number <= self.io.round {
            return;
        }
        self.io.round = number;
        for link in &mut self.io.links {
            (link.heard, link.sent) = (link.heard.outdated(), link.sent.outdated());
            link.traffic = Traffic::default();
        }
        if self.route.gossiping {
            self.route = Route::new(self.io.config.strategy);
            self.tree.invalidate(self.io.now);
        }
        self.round = Some(Box::new(Round::new(&self.io, time_left, restored)));
    }

    fn receive(&mut self, index: usize, round: u64, message: Message<B>) -> Result<(), DropReason> {
        let io = &mut self.io;
        let current = self.round.as_deref_mut().filter(|_| round == io.round);
        let link = &mut io.links[index];
        let from = link.peer;
        let (members_only, unasked) = match message {
            Message::Tree { .. } | Message::Lead { .. } | Message::Piece { .. } => (true, true),
            Message::Taken | Message::Job { .. } | Message::JobDone(_) => (true, false),
            Message::Want(_) | Message::Part(_) | Message::Gone(_) => (false, false),
            Message::Status(_) => (io.config.role != Role::Observer, true),
            Message::Hello { .. } | Message::Offer(_) | Message::OfferAgain | Message::Ask { .. } => (false, true),
        };
        if members_only && link.weight.is_none() {
            return Err(DropReason::Breach("it is not a member of the tree"));
        }
        // The other kinds are limited by windows and credits, which exist only for the current round.
        if unasked || current.is_none() {
            if link.allowance.ready_at(ALLOWANCE) > io.now {
                return Err(DropReason::Flooding);
            }
            link.allowance.spend(io.now, ALLOWANCE);
        }
        match message {
            Message::Hello { nonce } => {
                if link.weight.is_some() || link.role == Role::Observer || io.config.role == Role::Observer {
                    return Err(DropReason::Breach("it said hello out of turn"));
                }
                link.weight = Some(link.nonce ^ nonce);
                self.tree.invalidate(io.now);
            }
            Message::Tree { .. } if io.config.strategy == Strategy::Gossip => {}
            Message::Tree { generation, step } => self.undecided |= self.tree.handle(io, from, generation, step)?,
            Message::Status(status) | Message::Lead { status, .. } => {
                link.heard = if current.is_some() { status } else { status.outdated() };
                if let Message::Lead { anchored, .. } = message {
                    self.route.handle_lead(from, &link.heard, anchored);
                }
                if let Some(current) = current {
                    current.watch.hear_pulse(io.now, status.pulse);
                    if !self.route.gossiping && matches!(status.group, Some(Group::Cluster { .. })) {
                        self.route.start_gossip();
                        current.watch.restart(io.now);
                    }
                }
            }
            message => return current.map_or(Ok(()), |current| current.handle_message(io, index, message)),
        }
        Ok(())
    }

    fn prover(&self) -> Prover {
        match &self.round {
            Some(round) => round.work.state(&self.io),
            None if self.io.config.role == Role::Full => Prover::Busy,
            None => Prover::Absent,
        }
    }

    fn decide(&mut self) {
        self.io.wake = None;
        let (shape, standing) = match self.io.config.role {
            Role::Observer => (None, Standing::default()),
            _ => self.schedule(),
        };
        let mut settled = false;
        if let Some(round) = &mut self.round {
            settled = round.safeguard(&mut self.io, &self.route, standing.phase);
            if round.advice.leave_tree {
                round.watch.restart(self.io.now);
                self.route.start_gossip();
                self.undecided = true;
                return;
            }
        }
        let informed_parent = self.update_neighbours(shape, standing, settled);
        if let (Some(round), Some(parent)) = (&mut self.round, informed_parent) {
            self.undecided = round.collector.forward(&mut self.io, &mut round.archive, parent);
        }
    }

    /// Finds this node's place, and does the merging that follows from it.
    fn schedule(&mut self) -> (Option<Shape>, Standing) {
        if let Some(round) = &mut self.round {
            round.work.attest_if_due(&mut self.io);
        }
        let prover = self.prover();
        let (io, route) = (&mut self.io, &mut self.route);
        if io.config.strategy != Strategy::Gossip {
            self.tree.advance(io);
        }
        route.follow(io, &self.tree);
        // A device that is still attesting stays out of clusters, so that none has to wait for it.
        if let Some(round) = &self.round
            && route.gossiping
            && route.group.is_none()
            && round.work.attestation != Attestation::Due
        {
            route.found_cluster(io, round.weight(None));
        }
        loop {
            let survey = route.survey(io, &self.tree, prover != Prover::Absent);
            if let Some(survey) = survey.as_ref().filter(|_| route.place == Place::Root) {
                let collecting = self.round.as_ref().is_some_and(|round| round.is_collecting(survey));
                if route.walk(io, collecting, Collector::can_merge(io, route, prover)) {
                    continue;
                }
            }
            let shape = survey.map(|survey| survey.shape);
            let Some(round) = &mut self.round else { return (shape, Standing::default()) };
            let standing = round.collect(io, route, survey);
            let borders_others = shape.is_some_and(|shape| !shape.whole);
            if !borders_others || !route.regroup(io, round.weight(standing.forecast), standing.phase >= Phase::Gathered)
            {
                return (shape, standing);
            }
        }
    }

    /// Tells each neighbour what has changed for it. Returns the parent's link if the parent is up to date.
    fn update_neighbours(&mut self, shape: Option<Shape>, standing: Standing, settled: bool) -> Option<usize> {
        let (pulse, checksum) =
            self.round.as_ref().map_or((0, 0), |round| (round.watch.pulse, round.share.selection.checksum));
        let Standing { phase, forecast } = standing;
        let open = self.route.gossiping && phase >= Phase::Gathered;
        let common = Status { group: self.route.group, prover: self.prover(), open, pulse, ..Status::default() };
        let (io, route) = (&mut self.io, &mut self.route);
        let mut informed_parent = None;
        for index in 0..io.links.len() {
            let link = &io.links[index];
            let (peer, is_parent) = (link.peer, route.parent() == Some(link.peer));
            let status = if is_parent {
                // The root acts on no agreement but these two.
                let agreed = match phase {
                    Phase::Gathering | Phase::Gathered => Phase::Gathering,
                    _ => phase.min(route.agreed_below(io, checksum)).min(Phase::Completing),
                };
                let checksum = if agreed == Phase::Gathering { 0 } else { checksum };
                Status { child: true, shape, forecast, phase: agreed, checksum, ..common }
            } else if link.heard.child {
                Status { phase, checksum: if phase == Phase::Settled { checksum } else { 0 }, ..common }
            } else if link.weight.is_some() {
                common
            } else if link.role == Role::Observer && io.config.role != Role::Observer && settled {
                Status { phase: Phase::Settled, checksum, ..Status::default() }
            } else {
                Status::default()
            };
            let changed = status != link.sent || is_parent && route.handover.is_some();
            if changed || !link.traffic.to_offer.is_empty() || link.traffic.must_ask_again {
                if !io.reached(link.pace.ready_at(PACE)) {
                    continue;
                }
                io.links[index].pace.spend(io.now, PACE);
                io.links[index].sent = status;
                flush_offers(io, index);
                match route.handover.take_if(|_| is_parent) {
                    Some(anchored) => io.send(peer, Message::Lead { status, anchored }),
                    None if changed => io.send(peer, Message::Status(status)),
                    None => {}
                }
            }
            if is_parent {
                informed_parent = Some(index);
            }
        }
        informed_parent
    }
}
