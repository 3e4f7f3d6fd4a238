//! What a round does with messages and with the answers of the prover and the verifier.
//! No bundle from a neighbour is used, or passed on, before its verdict.

use super::Round;
use super::account::Account;
use crate::api::{Action, DropReason, JobId, Role, Verdict};
use crate::archive::Custody;
use crate::collect::PIECE_WINDOW;
use crate::link::{ALLOWANCE, Io, Link, LinkId, MAX_FAILURES};
use crate::message::{Forecast, Message};
use crate::selection::Part;
use crate::share::{Share, Source};
use crate::tags::{Bundle, Tag};
use crate::work::{Attestation, Client, answer_job};

/// Requests to attest whose echoes are still recognised.
const REMEMBERED_ASKS: usize = 64;

/// A bundle that awaits its verdict.
pub(super) struct Check<P, B> {
    from: LinkId<P>,
    part: Part<B>,
    purpose: Purpose<B>,
}

enum Purpose<B> {
    Piece,
    Part,
    /// The first of a job's pair, with the second.
    JobLeft(B),
    /// The second of a job's pair, with the first, which is valid.
    JobRight(B),
    JobAnswer,
}

impl<P, B: Bundle> Check<P, B> {
    pub fn piece_len(&self) -> Option<usize> {
        matches!(self.purpose, Purpose::Piece).then(|| self.part.len())
    }
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), DropReason> {
    if condition { Ok(()) } else { Err(DropReason::Breach(otherwise)) }
}

impl<P: Ord + Copy, B: Bundle> Round<P, B> {
    pub fn handle_message(&mut self, io: &mut Io<P, B>, link: usize, message: Message<B>) -> Result<(), DropReason> {
        require(message.bundles().all(|bundle| !bundle.tags().is_empty()), "it sent a bundle without tags")?;
        let from = io.links[link].id();
        let traffic = &mut io.links[link].traffic;
        match message {
            Message::Piece { bundle, remaining } => self.handle_piece(io, link, Part::new(bundle), remaining)?,
            Message::Taken => {
                require(traffic.pieces_out >= PIECE_WINDOW / 2, "it confirmed pieces that were not sent")?;
                traffic.pieces_out -= PIECE_WINDOW / 2;
            }
            Message::Job { left, right } => {
                require(!std::mem::replace(&mut traffic.job_in, true), "it sent a second job")?;
                let mergeable = left.is_mergeable() && right.is_mergeable() && !left.tags().overlaps(right.tags());
                require(mergeable, "it sent a pair that cannot be merged")?;
                if self.account(from.peer).jobs.admit() {
                    self.verify(io, from, Part::new(left), Purpose::JobLeft(right));
                } else if traffic.refused_jobs < MAX_FAILURES {
                    traffic.refused_jobs += 1;
                    answer_job(io, from, None);
                } else {
                    return Err(DropReason::Flooding);
                }
            }
            Message::JobDone(answer) => {
                let being_checked =
                    |check: &Check<P, B>| check.from == from && matches!(check.purpose, Purpose::JobAnswer);
                require(traffic.job_out && !self.checks.values().any(being_checked), "it answered no job")?;
                match answer {
                    Some(bundle) => {
                        require(self.collector.is_answer(from, &bundle), "it merged other tags than it was given")?;
                        self.verify(io, from, Part::new(bundle), Purpose::JobAnswer);
                    }
                    None => self.finish_job(io, from, None),
                }
            }
            Message::Offer(ids) => self.share.handle_offer(&mut io.links[link], ids)?,
            Message::Want(id) => self.share.handle_want(io, link, id)?,
            Message::Part(bundle) => {
                let part = Part::new(bundle);
                Share::<B>::answered(&mut io.links[link], &part.id)?;
                if self.share.selection.would_take(&part) {
                    io.links[link].traffic.parts_unchecked += 1;
                    self.verify(io, from, part, Purpose::Part);
                } else {
                    self.share.decline(io, &part);
                }
            }
            Message::Gone(id) => {
                Share::<B>::answered(&mut io.links[link], &id)?;
                self.share.fetched(&id);
            }
            Message::OfferAgain => traffic.wants_offers_again = true,
            Message::Ask { id } => self.ask(io, id, Some(from.peer)),
            Message::Hello { .. } | Message::Tree { .. } | Message::Status(_) | Message::Lead { .. } => {}
        }
        Ok(())
    }

    fn handle_piece(
        &mut self,
        io: &mut Io<P, B>,
        index: usize,
        part: Part<B>,
        remaining: Forecast,
    ) -> Result<(), DropReason> {
        let link = &mut io.links[index];
        require(part.id.mergeable, "it sent a piece that cannot be merged")?;
        require(link.traffic.pieces_in < PIECE_WINDOW, "it sent pieces without waiting")?;
        link.traffic.pieces_in += 1;
        link.heard.forecast = link.heard.forecast.and(Some(remaining));
        if self.archive.contains(&part.id) {
            if let Some(part) = self.archive.take_back(&part.id) {
                self.accept_piece(part);
            }
        } else if self.account(link.peer).pieces.admit() {
            link.allowance.refund(ALLOWANCE);
            let from = link.id();
            self.verify(io, from, part, Purpose::Piece);
            return Ok(());
        }
        // A piece that is turned away is not lost: its sender publishes it when the result lacks it.
        confirm_piece(io, index);
        Ok(())
    }

    fn accept_piece(&mut self, part: Part<B>) {
        if self.collector.overlaps(&part) || !self.share.selection.would_take(&part) {
            self.archive.record(&part, Custody::Astray);
        } else {
            self.archive.record(&part, Custody::Here);
            self.collector.hold(part);
        }
    }

    fn verify(&mut self, io: &mut Io<P, B>, from: LinkId<P>, part: Part<B>, purpose: Purpose<B>) {
        let job = io.next_job();
        self.checks.insert(job, Check { from, part, purpose });
        let unchecked = &mut self.account(from.peer).unchecked;
        unchecked.push_back(job);
        if unchecked.len() == 1 {
            self.begin_check(io, from.peer);
        }
    }

    fn begin_check(&mut self, io: &mut Io<P, B>, peer: P) {
        if let Some(&job) = self.account(peer).unchecked.front() {
            io.actions.push_back(Action::Verify { job, bundle: self.checks[&job].part.bundle.clone() });
        }
    }

    /// Forgets a neighbour's bundles whose check has not begun. An honest sender publishes those itself.
    fn abandon_checks(&mut self, peer: P) {
        let Some(Account { unchecked, .. }) = self.accounts.get_mut(&peer) else { return };
        for job in unchecked.drain(unchecked.len().min(1)..) {
            if let Some(Check { part, purpose: Purpose::Part, .. }) = self.checks.remove(&job) {
                self.share.fetched(&part.id);
            }
        }
    }

    fn account(&mut self, peer: P) -> &mut Account {
        self.accounts.entry(peer).or_default()
    }

    /// Returns the sender of an invalid proof.
    pub fn handle_verdict(&mut self, io: &mut Io<P, B>, job: JobId, verdict: Verdict) -> Option<P> {
        let Check { from, part, purpose } = self.checks.remove(&job)?;
        let valid = verdict == Verdict::Valid;
        let link = io.find(from);
        if valid {
            self.watch.progress(io);
        }
        match purpose {
            Purpose::Piece => {
                if valid {
                    self.account(from.peer).pieces.credit(first_tag(&part.bundle));
                    self.accept_piece(part);
                }
                link.into_iter().for_each(|link| confirm_piece(io, link));
            }
            Purpose::Part => {
                self.share.fetched(&part.id);
                if valid {
                    self.share.publish(io, &part, Source::Neighbour);
                }
                link.into_iter().for_each(|link| io.links[link].traffic.parts_unchecked -= 1);
            }
            Purpose::JobLeft(_) | Purpose::JobRight(_) if !valid || link.is_none() => answer_job(io, from, None),
            Purpose::JobLeft(right) => self.verify(io, from, Part::new(right), Purpose::JobRight(part.bundle)),
            Purpose::JobRight(left) => {
                // After a merge, the greater of the two first tags is never again the first of a bundle.
                self.account(from.peer).jobs.credit(first_tag(&left).max(first_tag(&part.bundle)));
                self.work.queue_job(from, left, part.bundle);
            }
            Purpose::JobAnswer => self.finish_job(io, from, valid.then_some(part)),
        }
        let forger = (verdict == Verdict::Invalid).then_some(from.peer);
        forger.into_iter().for_each(|forger| self.abandon_checks(forger));
        self.account(from.peer).unchecked.pop_front();
        self.begin_check(io, from.peer);
        forger
    }

    fn finish_job(&mut self, io: &mut Io<P, B>, helper: LinkId<P>, merged: Option<Part<B>>) {
        let Some(link) = io.find(helper) else { return };
        let traffic = &mut io.links[link].traffic;
        traffic.job_out = false;
        traffic.failed_jobs += u8::from(merged.is_none());
        if let Some(merged) = &merged {
            keep(io, merged, false);
        }
        self.collector.finish(&mut self.archive, Some(helper), merged);
    }

    pub fn handle_attested(&mut self, io: &mut Io<P, B>, bundle: Option<B>) {
        if self.work.attested(io.now, bundle.is_some())
            && let Some(part) = bundle.map(Part::new)
        {
            self.watch.progress(io);
            keep(io, &part, true);
            self.own = Some(part.clone());
            self.accept_piece(part);
        }
    }

    pub fn handle_merged(&mut self, io: &mut Io<P, B>, job: JobId, bundle: Option<B>) {
        let Some(client) = self.work.merged(io.now, job, bundle.is_some()) else { return };
        self.watch.progress(io);
        match (client, bundle.map(Part::new)) {
            (Client::Neighbour(from), merged) => answer_job(io, from, merged.map(|part| part.bundle)),
            (Client::Collector, merged) => {
                merged.iter().for_each(|merged| keep(io, merged, false));
                self.collector.finish(&mut self.archive, None, merged);
            }
            (Client::Sweep, Some(merged)) => {
                let first = self.share.selection.would_take(&merged);
                self.submit(io, merged);
                self.swept_version = first.then_some(self.share.version);
            }
            (Client::Sweep, None) => {}
        }
    }

    /// Puts a verified bundle straight into the result.
    pub fn submit(&mut self, io: &mut Io<P, B>, part: Part<B>) {
        if !self.archive.contains(&part.id) {
            keep(io, &part, false);
            self.archive.record(&part, Custody::Astray);
        }
        self.share.publish(io, &part, Source::Here);
    }

    pub fn ask(&mut self, io: &mut Io<P, B>, id: u64, from: Option<P>) {
        let observes = io.config.role == Role::Observer;
        let too_soon = self.asked_at.is_some_and(|last| io.now < last + io.config.ask_interval);
        if too_soon || self.asks.contains(&id) || observes && from.is_some() {
            return;
        }
        self.asked_at = Some(io.now);
        self.asks.insert(0, id);
        self.asks.truncate(REMEMBERED_ASKS);
        for link in 0..io.links.len() {
            let Link { peer, role, .. } = io.links[link];
            if role != Role::Observer && Some(peer) != from {
                io.send(peer, Message::Ask { id });
            }
        }
        if self.work.attestation == Attestation::Failed {
            self.work.attestation = Attestation::Due;
        }
        // Before the first result, everything is missing from it and already on its way.
        if self.has_settled {
            self.publish_archive(io, false);
        }
    }

    pub fn link_down(&mut self, link: &Link<P>) {
        self.abandon_checks(link.peer);
        self.archive.link_down(link.peer);
        self.work.link_down(link.peer);
        self.collector.finish(&mut self.archive, Some(link.id()), None);
        link.traffic.asked.iter().for_each(|id| self.share.fetched(id));
    }
}

/// Messages with a bundle without tags are refused before this.
fn first_tag(bundle: &impl Bundle) -> &Tag {
    &bundle.tags().as_slice()[0]
}

fn keep<P, B: Bundle>(io: &mut Io<P, B>, part: &Part<B>, own: bool) {
    io.actions.push_back(Action::Keep { round: io.round, bundle: part.bundle.clone(), own });
}

fn confirm_piece<P: Ord + Copy, B>(io: &mut Io<P, B>, link: usize) {
    let Link { peer, traffic, .. } = &mut io.links[link];
    traffic.pieces_done += 1;
    if traffic.pieces_done == PIECE_WINDOW / 2 {
        traffic.pieces_in -= std::mem::take(&mut traffic.pieces_done);
        let peer = *peer;
        io.send(peer, Message::Taken);
    }
}
