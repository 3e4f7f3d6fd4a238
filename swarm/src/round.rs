//! One round at one node: takes its parts through the phases, and reports the result.

mod account;
mod intake;

use std::collections::BTreeMap;
use std::time::Duration;

use self::account::Account;
use self::intake::Check;
use crate::api::{Action, JobId, Restored, Role, RoundResult};
use crate::archive::{Archive, Custody};
use crate::collect::Collector;
use crate::link::Io;
use crate::message::{Forecast, Phase, Prover};
use crate::route::{Place, Route, Survey};
use crate::selection::Part;
use crate::share::{Share, Source};
use crate::tags::Bundle;
use crate::watch::{Advice, Situation, Watch};
use crate::work::{Attestation, Client, Work};

/// A list grows part by part, so one that has not settled is reported at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Round<P, B> {
    pub work: Work<P, B>,
    pub collector: Collector<P, B>,
    pub archive: Archive<P, B>,
    pub share: Share<B>,
    pub watch: Watch,
    pub advice: Advice,
    pub reported: RoundResult<B>,
    reported_version: u64,
    reported_at: Duration,
    has_settled: bool,
    /// The phase that this node last reached as the root.
    phase: Phase,
    own: Option<Part<B>>,
    checks: BTreeMap<JobId, Check<P, B>>,
    accounts: BTreeMap<P, Account>,
    /// The state in which the archive was last compared with the result.
    offered_archive: Option<(bool, u64, u64)>,
    /// The result's version after this node's latest sweeping merge. It goes on while nobody else changes it.
    swept_version: Option<u64>,
    watched_version: u64,
    asks: Vec<u64>,
    asked_at: Option<Duration>,
}

/// Where the schedule stands at this node.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub phase: Phase,
    pub forecast: Option<Forecast>,
}

impl<P: Ord + Copy, B: Bundle> Round<P, B> {
    pub fn new(io: &Io<P, B>, time_left: Duration, restored: Restored<B>) -> Self {
        let must_attest = io.config.role.attests() && restored.own.is_none();
        let own = restored.own.map(Part::new);
        let mut archive = Archive::new();
        // These may have been passed on before the restart, so they wait to see whether the result has them.
        for part in own.iter().cloned().chain(restored.others.into_iter().map(Part::new)) {
            archive.record(&part, Custody::Astray);
        }
        Self {
            work: Work::new(if must_attest { Attestation::Due } else { Attestation::Done }),
            collector: Collector::new(),
            archive,
            share: Share::new(io.config.role),
            watch: Watch::new(io.now, time_left),
            advice: Advice::default(),
            reported: RoundResult { round: io.round, bundles: Vec::new(), count: 0, settled: false },
            reported_version: 0,
            reported_at: io.now,
            has_settled: false,
            phase: Phase::Gathering,
            own,
            checks: BTreeMap::new(),
            accounts: BTreeMap::new(),
            offered_archive: None,
            swept_version: None,
            watched_version: 0,
            asks: Vec::new(),
            asked_at: None,
        }
    }

    /// The tags that this node holds, expects or knows to be in the result, as the weight of its cluster.
    pub fn weight(&self, forecast: Option<Forecast>) -> u32 {
        let held: usize = self.collector.held().iter().map(Part::len).sum();
        let expected = forecast.map_or(0, |forecast| forecast.tags());
        u32::try_from(expected.max(held.max(self.share.selection.count) as u64)).unwrap_or(u32::MAX)
    }

    /// Whether pieces are on their way here, or wait here to be merged.
    pub fn is_collecting(&self, survey: &Survey) -> bool {
        let here = self.collector.held().len() + self.checks.values().filter_map(Check::piece_len).count();
        here > 1 || self.collector.is_merging() || survey.forecast.is_some_and(|forecast| !forecast.is_empty())
    }

    /// Starts the merges that are due, and works out the phase.
    pub fn collect(&mut self, io: &mut Io<P, B>, route: &Route<P>, survey: Option<Survey>) -> Standing {
        let (is_root, reached) = (route.place == Place::Root, std::mem::take(&mut self.phase));
        let can_merge = Collector::can_merge(io, route, self.work.state(io));
        if can_merge {
            self.collector.start_merges(io, &mut self.work, is_root && survey.is_some());
        }
        let Some(Survey { shape, forecast: Some(mut expected) }) = survey else { return Standing::default() };
        self.checks.values().filter_map(Check::piece_len).for_each(|tags| expected.add_piece(tags));
        if self.work.attestation == Attestation::Due {
            expected.add_piece(1);
        }
        let forecast = self.collector.forecast(io.config.strategy, can_merge, expected);
        let phase = if !is_root {
            self.phase_below_root(io, route, forecast)
        } else if !expected.is_empty() || self.collector.is_merging() || can_merge && self.collector.held().len() > 1 {
            Phase::Gathering
        } else if !shape.whole || io.links.is_empty() {
            // A device on its own has no result: that would be its own bundle, which it must not show.
            Phase::Gathered
        } else {
            self.phase = self.phase_at_root(io, route, reached, can_merge);
            self.phase
        };
        Standing { phase, forecast: Some(forecast) }
    }

    fn phase_below_root(&mut self, io: &mut Io<P, B>, route: &Route<P>, forecast: Forecast) -> Phase {
        let Some(parent) = route.parent_link(io).filter(|_| forecast.is_empty()) else { return Phase::Gathering };
        let (mut phase, checksum) = (parent.heard.phase, parent.heard.checksum);
        if !Share::<B>::caught_up_with(parent) {
            phase = phase.min(Phase::Gathered);
        }
        if phase >= Phase::Reclaiming {
            self.publish_archive(io, phase == Phase::Reclaiming);
        }
        if checksum == self.share.selection.checksum { phase } else { phase.min(Phase::Completing) }
    }

    /// Each step waits until all nodes agree, so that the root never merges a part that a larger one is
    /// about to displace.
    fn phase_at_root(&mut self, io: &mut Io<P, B>, route: &Route<P>, reached: Phase, can_merge: bool) -> Phase {
        for part in self.collector.take_held() {
            self.share.publish(io, &part, Source::Here);
        }
        // What nodes add while completing unsettles the agreement, but going back would stop the others adding.
        for phase in [Phase::Reclaiming, Phase::Completing] {
            self.publish_archive(io, phase == Phase::Reclaiming);
            if phase >= reached.min(Phase::Completing) && route.agreed_below(io, self.share.selection.checksum) < phase
            {
                return phase;
            }
        }
        if !can_merge || !self.share.selection.could_shrink() {
            return Phase::Settled;
        }
        for part in self.share.selection.mergeable() {
            self.archive.record(part, Custody::Here);
            self.collector.hold(part.clone());
        }
        self.collector.start_merges(io, &mut self.work, true);
        Phase::Gathering
    }

    /// Adds what the result lacks from the archive.
    fn publish_archive(&mut self, io: &mut Io<P, B>, only_astray: bool) {
        let done =
            |with_only_astray| self.offered_archive == Some((with_only_astray, self.archive.version, self.share.holes));
        if done(false) || done(only_astray) {
            return;
        }
        // A part can only leave holes for lesser ones, and those come later in this loop.
        for part in self.archive.parts(only_astray) {
            if self.share.selection.would_take(part) {
                self.share.publish(io, part, Source::Here);
            }
        }
        self.offered_archive = Some((only_astray, self.archive.version, self.share.holes));
    }

    /// Does everything that does not depend on the schedule. Returns whether the round has settled.
    pub fn safeguard(&mut self, io: &mut Io<P, B>, route: &Route<P>, phase: Phase) -> bool {
        let settled = if io.config.role == Role::Observer {
            self.publish_archive(io, false);
            let checksum = self.share.selection.checksum;
            io.links.iter().any(|link| link.heard.phase == Phase::Settled && link.heard.checksum == checksum)
        } else {
            self.rescue(io, route, phase);
            self.work.serve_neighbours(io);
            if self.work.is_proving() {
                self.watch.keep_pulsing(io);
            }
            phase == Phase::Settled || self.advice.at_rest
        };
        self.share.advance(io, &self.archive);
        self.report(io, settled);
        settled
    }

    fn rescue(&mut self, io: &mut Io<P, B>, route: &Route<P>, phase: Phase) {
        if self.advice.flood {
            self.publish_archive(io, false);
        }
        if std::mem::replace(&mut self.watched_version, self.share.version) != self.share.version {
            self.watch.result_changed(io.now);
        }
        let could_shrink = self.share.selection.could_shrink();
        // A root that calls a list settled either cannot reach a prover or is lying.
        let unfinished = phase != Phase::Settled || could_shrink && self.work.state(io) != Prover::Absent;
        let situation = Situation {
            waiting: unfinished && !io.links.is_empty(),
            gossiping: route.gossiping,
            proving: self.work.is_proving(),
            longest_proof: self.work.longest,
            largest_bundle: self.archive.largest(),
            result_could_shrink: could_shrink,
        };
        let was_flooding = self.advice.flood;
        self.advice = self.watch.advise(io, &situation);
        if self.advice.flood && !was_flooding {
            return self.rescue(io, route, phase);
        }
        let sweeping = self.advice.sweep || self.advice.flood && self.swept_version == Some(self.share.version);
        let mut smallest = self.share.selection.mergeable();
        if sweeping
            && self.work.state(io) == Prover::Idle
            && let (Some(left), Some(right)) = (smallest.next(), smallest.next())
        {
            self.work.merge(io, Client::Sweep, left.bundle.clone(), right.bundle.clone());
        }
    }

    fn report(&mut self, io: &mut Io<P, B>, agreed: bool) {
        let settled = agreed || io.reached(self.watch.deadline);
        self.has_settled |= settled;
        let selection = &self.share.selection;
        let only_own = matches!((selection.parts(), &self.own), ([only], Some(own)) if only.id == own.id);
        // While a displaced part is being made up for, the earlier result is the better one.
        let improved = self.reported_version != self.share.version
            && (agreed || selection.count >= self.reported.count && (settled || !only_own));
        let news = settled != self.reported.settled
            || improved && (selection.parts().len() == 1 || io.reached(self.reported_at + REPORT_INTERVAL));
        if !news {
            return;
        }
        if improved {
            self.reported.bundles = selection.parts().iter().map(|part| part.bundle.clone()).collect();
            self.reported.count = selection.count;
            self.reported_version = self.share.version;
        }
        self.reported.settled = settled;
        self.reported_at = io.now;
        io.actions.push_back(Action::Result(self.reported.clone()));
    }
}
