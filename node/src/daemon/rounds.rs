//! Passes round messages and revocation lists from neighbour to neighbour.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rand::seq::IndexedRandom;
use shoal_attest::revocation::Revocations;
use shoal_attest::round::{Release, Round};
use shoal_attest::statement::Statement;
use shoal_attest::{Digest, PublicKey, format};
use shoal_proto::store::v1 as proto;
use shoal_proto::wire::v1::frame::Body;
use shoal_swarm::{Event, Restored};
use tokio::time::Instant;

use super::Daemon;
use super::handle::Handle;
use super::jobs::Jobs;

/// How long to wait for one neighbour's list before asking another as well.
const LIST_PATIENCE: Duration = Duration::from_secs(3);

/// How far a board's clock may be ahead of another board's or a verifier's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The newest revocation list, which may still be an earlier policy's.
pub struct KnownRevocations {
    pub list: Arc<Revocations>,
    digest: Digest,
}

impl From<Arc<Revocations>> for KnownRevocations {
    fn from(list: Arc<Revocations>) -> Self {
        Self { digest: list.digest(), list }
    }
}

impl Daemon {
    /// Takes up the round that was under way before a restart.
    pub(super) fn resume(&mut self) {
        self.revocations = self.store.revocations(&self.fleet).map(|release| release.revocations.into());
        let round = self.store.round(&self.fleet);
        let Some(statement) = round.and_then(|round| self.statement_for(Arc::new(round))) else { return };
        let restored = self.store.bundles(&statement);
        tracing::info!(round = statement.round().number(), attested = restored.own.is_some(), "resuming");
        self.start_round(statement, restored);
    }

    pub(super) fn handle_release(&mut self, Release { round, revocations }: Release) {
        if self.adopt(round) && self.current_revocations().is_none() {
            self.learn_revocations(revocations);
        }
    }

    pub(super) fn handle_round(&mut self, from: PublicKey, signed: proto::Signed) {
        let round = match self.statement.as_ref().map(|statement| statement.round()) {
            Some(current) if *current.signed() == signed => current.clone(),
            _ => match Round::verify(&self.fleet, signed) {
                Ok(round) => Arc::new(round),
                Err(cause) => return self.neighbours.ban(&from, &format!("it sent a bad round message: {cause}")),
            },
        };
        let Some(neighbour) = self.neighbours.get(&from) else { return };
        let number = round.number();
        if std::mem::replace(&mut neighbour.round, number) >= number {
            return self.neighbours.ban(&from, "it repeated a round message");
        }
        self.adopt(round.clone());
        // Its bundles would look forged to this side, and this side's to it.
        let current = self.statement.as_ref().map(|statement| statement.round());
        if current.is_none_or(|current| current.number() <= number && current.digest() != round.digest()) {
            self.neighbours.close(&from, &format!("the two sides do not accept the same message for round {number}"));
        }
    }

    /// Starts a round, if it is later than the current one and its policy is no older.
    fn adopt(&mut self, round: Arc<Round>) -> bool {
        let (number, policy) = (round.number(), round.policy().terms().sequence);
        // Boards and verifiers have clocks, and so do not follow a stolen board into the future.
        if self.device.is_none() && self.fleet.schedule().round_at(Timestamp::now() + CLOCK_SKEW) < number {
            tracing::warn!(round = number, "refusing a round that has not begun by this machine's clock");
            return false;
        }
        if let Some(current) = self.statement.as_ref().map(|statement| statement.round()) {
            if policy > current.policy().terms().sequence && number + 1 < current.number() {
                self.abandon_round();
            } else if number <= current.number() {
                return false;
            } else if policy < current.policy().terms().sequence {
                tracing::warn!(round = number, policy, "refusing a round under an older policy than the last");
                return false;
            }
        }
        let Some(statement) = self.statement_for(round) else { return false };
        tracing::info!(round = number, policy, "a round has begun");
        self.store.begin_round(statement.round());
        self.start_round(statement, Restored::default());
        true
    }

    /// A newer policy in a much earlier round shows that a stolen board released the current one ahead of its time.
    /// Links and the state machine only ever go forward, so both begin again.
    fn abandon_round(&mut self) {
        tracing::warn!(round = self.round_number(), "abandoning a round that was released early under an older policy");
        for key in self.neighbours.members(|_| true) {
            self.neighbours.close(&key, "this side has gone back to an earlier round");
        }
        self.statement = None;
        (self.swarm, self.jobs) = (super::new_swarm(self.role, &self.config), Jobs::new(&self.fleet, self.role));
    }

    fn statement_for(&self, round: Arc<Round>) -> Option<Arc<Statement>> {
        let statement = Statement::new(&self.fleet, round, &self.config.swarm.context);
        statement.inspect_err(|cause| tracing::error!("cannot take part in the round: {cause}")).ok().map(Arc::new)
    }

    fn start_round(&mut self, statement: Arc<Statement>, restored: Restored<Handle>) {
        let (round, schedule) = (statement.round().clone(), *self.fleet.schedule());
        let number = round.number();
        self.statement = Some(statement);
        self.jobs.begin_round(number);
        self.attestation.begin_round(restored.own.clone());
        for key in self.neighbours.members(|_| true) {
            self.neighbours.send(&key, Body::Round(round.signed().clone()));
        }
        // A device's clock may be anything, so it counts only if it agrees with the round's number.
        let now = Timestamp::now();
        let time_left = if schedule.round_at(now) == number {
            schedule.end_of(number).duration_since(now).unsigned_abs()
        } else {
            schedule.period()
        };
        self.feed(Event::RoundStarted { round: number, time_left, restored });

        if self.current_revocations().is_none() {
            match round.policy().adopt_revocations(proto::Revocations::default()) {
                Ok(empty) => self.learn_revocations(Arc::new(empty)),
                Err(_) => self.ask_for_revocations(),
            }
        }
        self.warn_of_expiry();
        self.current_round.send_replace(Some(round));
    }

    /// The list of the current round's policy, once it is here.
    pub(super) fn current_revocations(&self) -> Option<&Arc<Revocations>> {
        let needed = self.statement.as_ref()?.round().policy().revocations_digest();
        self.revocations.as_ref().filter(|known| known.digest == *needed).map(|known| &known.list)
    }

    pub(super) fn ask_for_revocations(&mut self) {
        self.next_list_request = None;
        let Some(round) = self.statement.as_ref().map(|statement| statement.round()) else { return };
        if self.current_revocations().is_some() {
            return;
        }
        let (number, needed) = (round.number(), *round.policy().revocations_digest());
        let unasked =
            self.neighbours.members(|other| other.round == number && other.asked_for_revocations != Some(needed));
        let chosen = unasked.choose(&mut rand::rng());
        if let Some(key) = chosen
            && let Some(neighbour) = self.neighbours.get(key)
        {
            neighbour.asked_for_revocations = Some(needed);
            self.neighbours.send(key, Body::WantRevocations(needed.into()));
        }
        self.next_list_request =
            Some(Instant::now() + if chosen.is_some() { LIST_PATIENCE } else { LIST_PATIENCE / 10 });
    }

    pub(super) fn handle_list_request(&mut self, from: PublicKey, digest: &[u8]) {
        match (format::fixed(digest, "digest"), self.neighbours.get(&from)) {
            (Ok(digest), Some(neighbour)) => neighbour.wants_revocations = Some(digest),
            _ => return self.neighbours.ban(&from, "it asked for a list by a malformed digest"),
        }
        self.serve_revocations(&[from]);
    }

    pub(super) fn handle_list(&mut self, from: PublicKey, list: proto::Revocations) {
        if self.neighbours.get(&from).is_none_or(|neighbour| neighbour.asked_for_revocations.take().is_none()) {
            return self.neighbours.close(&from, "it sent a revocation list that was not asked for");
        }
        // A list that does not fit may be an honest answer to an earlier round's request.
        if let (Some(statement), None) = (&self.statement, self.current_revocations())
            && let Ok(list) = statement.round().policy().adopt_revocations(list)
        {
            self.learn_revocations(Arc::new(list));
        }
    }

    /// Takes the list of the current round's policy.
    fn learn_revocations(&mut self, list: Arc<Revocations>) {
        if let Some(statement) = &self.statement {
            self.store.keep_revocations(&Release { round: statement.round().clone(), revocations: list.clone() });
        }
        for key in self.neighbours.members(|neighbour| neighbour.link.member.is_evicted(&list)) {
            self.neighbours.close(&key, "the certificate has been revoked");
        }
        self.revocations = Some(list.into());
        self.drop_notice_of_evicted_board();
        self.serve_revocations(&self.neighbours.members(|_| true));
    }

    fn serve_revocations(&mut self, keys: &[PublicKey]) {
        let Some(known) = &self.revocations else { return };
        for key in keys {
            if let Some(neighbour) = self.neighbours.get(key)
                && neighbour.wants_revocations.take_if(|wanted| *wanted == known.digest).is_some()
                && neighbour.sent_revocations.replace(known.digest) != Some(known.digest)
            {
                self.neighbours.send(key, Body::Revocations(known.list.to_proto()));
            }
        }
    }
}
