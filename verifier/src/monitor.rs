//! Notices rounds that miss the expected count, and tells a webhook.
//!
//! It follows the fleet's schedule by the clock, so it also notices a round of which nothing at all is heard.

use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::http::uri::Authority;
use hyper::{Request, Uri, header};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use jiff::Timestamp;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use shoal_attest::{Error, Result};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::appraisal::default_grace;
use crate::service::Service;
use crate::{Verdict, tls, verdict_name};

const QUEUED_EVENTS: usize = 64;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// Before each attempt.
const PAUSES: [Duration; 4] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30)];

/// Its URL may hold a secret, so no message shows it.
pub struct Webhook {
    url: Uri,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Webhook {
    pub fn parse_url(url: &str) -> Option<Uri> {
        // `Uri` takes anything for a port, and the client would go to the default port instead of one that is no number.
        let is_whole = |at: &Authority| at.port().is_some() || at.as_str() == at.host();
        let has_host = |url: &Uri| {
            url.authority().is_some_and(|at| !at.host().is_empty() && !at.as_str().contains('@') && is_whole(at))
        };
        url.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && has_host(url))
    }

    pub fn new(url: &str) -> Result<Self> {
        let url = Self::parse_url(url).ok_or_else(|| Error::malformed("the webhook is not an http or https URL"))?;
        let connector = if url.scheme_str() == Some("https") {
            let roots = HttpsConnectorBuilder::new().with_provider_and_native_roots(tls::provider());
            roots.map_err(|cause| Error::usage(format!("the webhook needs the system's CA certificates: {cause}")))?
        } else {
            let config = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
            let no_roots = config
                .expect("the provider has TLS 1.2 and 1.3")
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth();
            HttpsConnectorBuilder::new().with_tls_config(no_roots)
        };
        let connector = connector.https_or_http().enable_http1().build();
        Ok(Self { url, client: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector) })
    }

    async fn deliver(&self, event: &Value) -> bool {
        for pause in PAUSES {
            sleep(pause).await;
            let request = Request::post(&self.url).header(header::CONTENT_TYPE, "application/json");
            let request = request.header(header::USER_AGENT, concat!("shoal/", env!("CARGO_PKG_VERSION")));
            let request = request.body(event.to_string().into()).expect("the URL and the headers are valid");
            match timeout(ATTEMPT_TIMEOUT, self.client.request(request)).await {
                Ok(Ok(response)) if response.status().is_success() => return true,
                Ok(Ok(response)) => tracing::warn!("the webhook answered {}", response.status()),
                Ok(Err(cause)) => {
                    tracing::warn!("cannot reach the webhook: {}", std::error::Error::source(&cause).unwrap_or(&cause));
                }
                Err(_) => tracing::warn!("the webhook gave no answer in {ATTEMPT_TIMEOUT:?}"),
            }
        }
        false
    }
}

/// Judges each round `deadline` after it began, or after this did if that is later. Never ends.
pub async fn watch_rounds(service: Service, deadline: Option<Duration>, webhook: Option<Webhook>) {
    let (events, mut queued) = mpsc::channel(QUEUED_EVENTS);
    let failures = &service.activity.webhook_failures;
    let deliver = async {
        while let Some(event) = queued.recv().await {
            if let Some(webhook) = &webhook
                && !webhook.deliver(&event).await
            {
                failures.inc();
            }
        }
    };
    let judge = async {
        let (schedule, mut started) = (service.fleet.schedule(), Timestamp::now());
        let deadline = deadline.unwrap_or(default_grace(schedule));
        let (mut round, mut was_missed) = (schedule.round_at(started).max(1), false);
        loop {
            // A clock that was ahead and is set right must not leave this waiting for a distant round.
            let now = Timestamp::now();
            (round, started) = (round.min(schedule.round_at(now) + 1), started.min(now));
            let due_at = schedule.start_of(round).max(started).checked_add(deadline).unwrap_or(Timestamp::MAX);
            if nap_until(due_at).await {
                continue;
            }
            let (is_missed, event) = judge_round(&service, round).await;
            if is_missed {
                service.activity.missed_rounds.inc();
                tracing::warn!("{}", event["text"].as_str().unwrap_or_default());
            }
            if (is_missed || was_missed) && events.try_send(event).is_err() {
                failures.inc();
            }
            // After a jump of the clock, only the latest round that is due is judged.
            let due = schedule.round_at(Timestamp::now().checked_sub(deadline).unwrap_or(Timestamp::MIN));
            (round, was_missed) = (due.max(round + 1), is_missed);
        }
    };
    tokio::join!(judge, deliver);
}

async fn judge_round(service: &Service, round: u64) -> (bool, Value) {
    let history = service.history.clone();
    let entry = tokio::task::spawn_blocking(move || history.get(round).ok()?).await.ok().flatten();
    // Whether the round was met does not depend on its having ended since.
    let demands =
        crate::appraisal::Demands { at: Some(service.fleet.schedule().start_of(round)), ..service.demands.clone() };
    let appraisal = entry.map(|entry| service.judge(&entry.facts, &demands));
    let is_missed = appraisal.as_ref().is_none_or(|appraisal| appraisal.verdict() != Verdict::Valid);
    let (verdict, devices, reason) = match appraisal {
        Some(appraisal) => (verdict_name(appraisal.verdict()), appraisal.devices, appraisal.reason),
        None => ("no-result".to_owned(), 0, format!("round {round} has brought no result")),
    };
    let event = json!({
        "event": if is_missed { "missed" } else { "recovered" },
        "fleet": hex::encode(service.fleet.id()),
        "round": round,
        "verdict": verdict,
        "devices": devices,
        "expected": demands.devices,
        "text": reason,
    });
    (is_missed, event)
}

/// By the wall clock, which may be set meanwhile.
pub(crate) async fn sleep_until(time: Timestamp) {
    while nap_until(time).await {}
}

/// Sleeps towards `time` for at most ten seconds, and says whether it had to.
async fn nap_until(time: Timestamp) -> bool {
    let left = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    sleep(left.min(Duration::from_secs(10))).await;
    !left.is_zero()
}
