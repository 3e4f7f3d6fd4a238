//! The `shoal.verifier.v1.Verifier` service.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use shoal_attest::bundle::Bundle;
use shoal_attest::round::Round;
use shoal_attest::{Fleet, format};
use shoal_proto::verifier::v1 as rpc;
use shoal_proto::verifier::v1::verifier_server::Verifier;
use tokio::sync::{mpsc, watch};
use tonic::{Request, Response, Status};

use crate::Verdict;
use crate::activity::Activity;
use crate::appraisal::{self, Appraisal, Demands, Facts};
use crate::history::{Entry, History};
use crate::monitor::sleep_until;
use crate::token::{self, Signer};
use crate::workers::Workers;

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
pub const MAX_WAIT: Duration = Duration::from_secs(600);

/// A board's window is a week by default, and this spans a weekend.
const BOARD_NOTICE: Duration = Duration::from_secs(3 * 24 * 3600);
/// A renewal has to reach every device.
const DEVICE_NOTICE: Duration = Duration::from_secs(30 * 24 * 3600);

/// What callers ask of the daemon that this service is part of.
pub enum SwarmRequest {
    Submit(Bundle),
    AttestNow,
}

/// The service's view of its daemon.
#[derive(Clone)]
pub struct Daemon {
    pub requests: mpsc::Sender<SwarmRequest>,
    /// The newest round message heard of.
    pub round: watch::Receiver<Option<Arc<Round>>>,
    pub status: watch::Receiver<rpc::Status>,
}

#[derive(Clone)]
pub struct Service {
    pub fleet: Fleet,
    /// The configured demands. A caller can only add to them.
    pub demands: Demands,
    pub history: Arc<History>,
    pub daemon: Daemon,
    pub workers: Workers,
    pub tokens: Option<Arc<Signer>>,
    pub activity: Arc<Activity>,
}

impl Service {
    pub(crate) fn status(&self) -> rpc::Status {
        let mut status = self.daemon.status.borrow().clone();
        if status.last_covered_round > 0 {
            let end = self.fleet.schedule().end_of(status.last_covered_round);
            status.covered_until = end.to_string();
            status.warning = coverage_warning(status.role == "board", end, Timestamp::now()).unwrap_or_default();
        }
        status
    }

    fn demands(&self, asked: Option<rpc::Demands>) -> Result<Demands, Status> {
        let asked = asked.unwrap_or_default();
        let at = (!asked.at.is_empty()).then(|| asked.at.parse()).transpose();
        Ok(Demands {
            devices: asked.devices.max(self.demands.devices),
            minimum_policy: asked.minimum_policy.max(self.demands.minimum_policy),
            at: at
                .map_err(|_| Status::invalid_argument("`at` is not an RFC 3339 time, such as 2030-01-31T12:00:00Z"))?,
            ..self.demands.clone()
        })
    }

    /// Once a policy has been seen in force, no older one is accepted for the rounds that it covers.
    pub(crate) fn judge(&self, facts: &Facts, demands: &Demands) -> Appraisal {
        let mut demands = demands.clone();
        if let Some(terms) = self.daemon.round.borrow().as_ref().map(|round| round.policy().terms())
            && terms.from_round <= facts.round
        {
            demands.minimum_policy = demands.minimum_policy.max(terms.sequence);
        }
        facts.judge(self.fleet.schedule(), &demands)
    }

    /// A verdict as of a time that the caller chose gets no token, which would vouch for it as of now.
    fn signed(&self, mut appraisal: Appraisal, demands: &Demands, bundle_digest: Option<String>) -> Appraisal {
        if let Some(tokens) = self.tokens.as_ref().filter(|_| demands.at.is_none()) {
            appraisal.token = tokens.of_appraisal(&appraisal, &self.fleet.id()[..], demands.devices, bundle_digest);
        }
        appraisal
    }

    fn result(&self, entry: &Entry, demands: &Demands, include_bundle: bool) -> rpc::RoundResult {
        rpc::RoundResult {
            appraisal: Some(self.signed(self.judge(&entry.facts, demands), demands, None)),
            settled: entry.settled,
            received: format!("{:.3}", entry.received),
            bundle: if include_bundle { format::encode(&entry.bundle) } else { Vec::new() },
        }
    }

    /// Runs on a worker.
    fn verify(&self, bytes: &[u8], demands: &Demands) -> (Appraisal, Option<Bundle>) {
        let (appraisal, bundle) = match appraisal::verify(&self.fleet, bytes) {
            Ok(bundle) => (self.judge(&Facts::of(&bundle), demands), Some(bundle)),
            Err(error) => (appraisal::refusal(&error), None),
        };
        self.activity.note_check("swarm", "", appraisal.verdict());
        (appraisal, bundle)
    }

    fn ask_swarm(&self, request: SwarmRequest) -> Result<(), Status> {
        let sent = self.daemon.requests.try_send(request);
        sent.map_err(|_| Status::resource_exhausted("the daemon is busy; try again shortly"))
    }

    fn is_current(&self, entry: &Entry) -> bool {
        self.daemon.round.borrow().as_ref().is_none_or(|round| round.number() <= entry.facts.round)
    }
}

#[tonic::async_trait]
impl Verifier for Service {
    async fn verify_bundle(&self, request: Request<rpc::VerifyBundleRequest>) -> Result<Response<Appraisal>, Status> {
        let rpc::VerifyBundleRequest { bundle, demands } = request.into_inner();
        let (service, demands) = (self.clone(), self.demands(demands)?);
        let job = move || {
            let digest = service.tokens.as_ref().map(|_| token::digest(&bundle));
            service.signed(service.verify(&bundle, &demands).0, &demands, digest)
        };
        Ok(Response::new(self.workers.run(job).await?))
    }

    async fn submit_bundle(&self, request: Request<rpc::SubmitBundleRequest>) -> Result<Response<Appraisal>, Status> {
        // The expected count is for a round's result, of which this bundle may be any part.
        let demands = Demands { devices: 0, ..self.demands.clone() };
        let (service, bytes) = (self.clone(), request.into_inner().bundle);
        let (appraisal, bundle) = self.workers.run(move || service.verify(&bytes, &demands)).await?;
        if let Some(bundle) = bundle.filter(|_| appraisal.verdict() != Verdict::Invalid) {
            let (history, kept) = (self.history.clone(), bundle.clone());
            let stored = self.workers.run(move || history.add(&kept)).await?;
            // The swarm gets the bundle even if this disk is full.
            self.ask_swarm(SwarmRequest::Submit(bundle))?;
            stored.map_err(storage_failure)?;
        }
        Ok(Response::new(appraisal))
    }

    async fn get_round(&self, request: Request<rpc::GetRoundRequest>) -> Result<Response<rpc::RoundResult>, Status> {
        let rpc::GetRoundRequest { round, demands, include_bundle } = request.into_inner();
        let demands = self.demands(demands)?;
        let entry = if round == 0 {
            self.history.latest().ok_or_else(|| Status::not_found("no round has a result yet"))?
        } else {
            let history = self.history.clone();
            let entry = self.workers.run(move || history.get(round)).await?.map_err(storage_failure)?;
            entry.ok_or_else(|| Status::not_found(format!("round {round} has no result here")))?
        };
        Ok(Response::new(self.result(&entry, &demands, include_bundle)))
    }

    type WatchRoundsStream = BoxStream<'static, Result<rpc::RoundResult, Status>>;

    async fn watch_rounds(
        &self,
        request: Request<rpc::WatchRoundsRequest>,
    ) -> Result<Response<Self::WatchRoundsStream>, Status> {
        let rpc::WatchRoundsRequest { demands, include_bundle } = request.into_inner();
        let mut entries = self.history.watch();
        entries.mark_changed();
        let start = (self.clone(), self.demands(demands)?, entries, Timestamp::MAX);
        let results = stream::unfold(start, move |(service, demands, mut entries, verdict_changes)| async move {
            let entry = loop {
                tokio::select! {
                    changed = entries.changed() => changed.ok()?,
                    () = sleep_until(verdict_changes) => {}
                }
                if let Some(entry) = entries.borrow_and_update().clone() {
                    break entry;
                }
            };
            let (now, result) = (Timestamp::now(), service.result(&entry, &demands, include_bundle));
            let times = result.appraisal.iter().flat_map(|judged| [&judged.round_start, &judged.fresh_until]);
            let next = times.filter_map(|time| time.parse().ok()).find(|&time| time > now && demands.at.is_none());
            Some((Ok(result), (service, demands, entries, next.unwrap_or(Timestamp::MAX))))
        });
        Ok(Response::new(results.boxed()))
    }

    async fn attest_now(&self, request: Request<rpc::AttestNowRequest>) -> Result<Response<rpc::RoundResult>, Status> {
        let rpc::AttestNowRequest { demands, include_bundle, wait_seconds } = request.into_inner();
        let demands = self.demands(demands)?;
        let wait = if wait_seconds == 0 { DEFAULT_WAIT } else { Duration::from_secs(wait_seconds.into()) };
        if wait > MAX_WAIT {
            return Err(Status::invalid_argument(format!("the wait is at most {} seconds", MAX_WAIT.as_secs())));
        }
        self.ask_swarm(SwarmRequest::AttestNow)?;
        let is_complete =
            |entry: &Entry| self.is_current(entry) && entry.settled && entry.facts.devices >= demands.devices;
        let mut results = self.history.watch();
        // Whether or not the wait runs out, the answer is the best result so far.
        let _ = tokio::time::timeout(wait, results.wait_for(|entry| entry.as_deref().is_some_and(is_complete))).await;
        let entry = self.history.latest().filter(|entry| self.is_current(entry)).ok_or_else(|| {
            Status::unavailable(format!(
                "no device's proof for the current round arrived in {} seconds",
                wait.as_secs()
            ))
        })?;
        Ok(Response::new(self.result(&entry, &demands, include_bundle)))
    }

    async fn get_status(&self, _: Request<rpc::GetStatusRequest>) -> Result<Response<rpc::Status>, Status> {
        Ok(Response::new(self.status()))
    }
}

fn coverage_warning(is_board: bool, end: Timestamp, now: Timestamp) -> Option<String> {
    let (notice, what, remedy) = if is_board {
        (BOARD_NOTICE, "this board's window of challenges", "run `shoal fleet publish`")
    } else {
        (DEVICE_NOTICE, "this device's credential", "run `shoal fleet renew`")
    };
    let verb = if end > now { "ends" } else { "ended" };
    (end < now + notice).then(|| format!("{what} {verb} at {end}; {remedy}"))
}

fn storage_failure(cause: shoal_attest::Error) -> Status {
    tracing::error!("{cause}");
    Status::data_loss(format!("the history failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_coverage_is_announced_ahead() {
        let day = |number: i64| Timestamp::from_second(number * 24 * 3600).unwrap();
        let warnings = |is_board| [69, 71, 96, 98].map(|now| coverage_warning(is_board, day(100), day(now)).is_some());
        assert_eq!(warnings(false), [false, true, true, true]);
        assert_eq!(warnings(true), [false, false, false, true]);
        assert!(coverage_warning(true, day(100), day(101)).unwrap().contains("ended"));
    }
}
