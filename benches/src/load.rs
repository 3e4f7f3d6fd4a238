//! The verifier's peak rate beside that of the bare cores, and what twice that load does to it.
//!
//! The load comes from this process, on the same cores, and goes only to a verifier that it starts on loopback.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use shoal_node::config::Kind;
use shoal_node::local::Daemon;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{Anchor, EpidAnchor, EpidEvidence, Verdict, VerifyBundleRequest, anchor};
use shoal_verifier::appraisal::{self, Demands};
use shoal_verifier::client::Connection;
use shoal_verifier::schemes::Prepared;
use tokio::task::JoinSet;
use tonic::Code;

use crate::command::{Shoal, resident_megabytes};
use crate::table::{Limit, Table};

/// Bare cores, peak and overload take turns, so that a change in the machine's speed falls on all three.
const TURNS: usize = 4;
const PHASE: Duration = Duration::from_secs(2);
const MAX_CALLS_PER_PHASE: u64 = 50_000;
const CONNECTIONS: usize = 4;
const CALLERS_PER_CORE: usize = 8;

const SETUP: [&str; 9] = [
    "fleet init fleet",
    "fleet enroll fleet --name one --measure message --out device",
    "fleet verifier fleet --out keys",
    "fleet release fleet --out round",
    "attest device --round round --out bundle",
    "epid new-ca ca",
    "epid new-group group --ca-key ca/ca.key",
    "epid issue-key --group group/group.bin --ca ca/ca.bin --issuer-key group/issuer.key --out member",
    "epid sign --group group/group.bin --ca ca/ca.bin --key member --message message --out signature",
];
const CONFIG: &str = "format = 1\nfolder = 'keys'\nrpc.listen = '127.0.0.1:0'\n\
                      [epid.chips]\ngroup = 'group/group.bin'\nca = 'ca/ca.bin'\n";

enum Work {
    Bundle(Vec<u8>),
    Epid(Evidence),
}

#[derive(Clone, Copy, Default)]
struct Tally {
    served: u64,
    shed: u64,
    seconds: f64,
}

/// The callers share the cores with the verifier, so run them on one thread, which costs it least.
pub async fn run(shoal: &Shoal, table: &mut Table) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::write(folder.join("message"), "a message")?;
    fs::write(folder.join(Kind::Verifier.config_file()), CONFIG)?;
    for line in SETUP {
        shoal.run(folder, line)?;
    }
    let daemon = Daemon::start(&shoal.0, Kind::Verifier, folder)?;

    let read = |name: &str| fs::read(folder.join(name));
    let fleet = shoal_circuits::open_fleet(&folder.join("keys/fleet.pub"))?;
    let files = EpidAnchor { group: read("group/group.bin")?, ca: read("ca/ca.bin")?, ..Default::default() };
    let group = Prepared::new(Anchor { scheme: Some(anchor::Scheme::Epid(files)) })?;
    let in_process = |work: &Work| match work {
        Work::Bundle(bytes) => appraisal::appraise(&fleet, bytes, &Demands::default()).verdict(),
        Work::Epid(evidence) => group.verify(&[evidence], &|| false)[0].verdict(),
    };
    let signed = Evidence::Epid(EpidEvidence { signature: read("signature")?, message: read("message")? });

    for (name, work) in [("bundles", Work::Bundle(read("bundle")?)), ("EPID signatures", Work::Epid(signed))] {
        measure(&daemon, name, Arc::new(work), &in_process, table).await?;
    }
    Ok(())
}

async fn measure(
    daemon: &Daemon,
    name: &str,
    work: Arc<Work>,
    in_process: &(impl Fn(&Work) -> Verdict + Sync),
    table: &mut Table,
) -> Result<()> {
    let (cores, server) = (thread::available_parallelism()?.get(), daemon.process.id());
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        connections.push(Connection::open(&daemon.addresses.rpc.to_string(), None).await?);
    }
    ensure!(in_process(&work) == Verdict::Valid && call(&connections[0], &work).await?, "the item is not valid");

    let ([mut bare, mut peak, mut overload], mut memory) = ([Tally::default(); 3], Vec::new());
    for _ in 0..TURNS {
        bare.add(async { Ok((on_bare_cores(cores, || in_process(&work)), 0)) }).await?;
        peak.add(back_to_back(&connections, &work, cores * CALLERS_PER_CORE)).await?;
        overload.add(at_rate(&connections, &work, 2.0 * peak.rate())).await?;
        memory.push(resident_megabytes(server)?);
    }
    let percent = |part: f64, whole: f64| 100.0 * part / whole;
    table.row(
        &format!("{name}: peak by RPC, beside the rate in process"),
        peak.rate(),
        "/s",
        Some(bare.rate()),
        Limit::None,
    );
    table.row("  of the rate in process", percent(peak.rate(), bare.rate()), "%", None, Limit::AtLeast(80.0));
    table.row(
        "  served at twice that load, of the peak",
        percent(overload.rate(), peak.rate()),
        "%",
        None,
        Limit::AtLeast(80.0),
    );
    table.row(
        "  shed",
        percent(overload.shed as f64, (overload.served + overload.shed) as f64),
        "%",
        None,
        Limit::None,
    );
    table.row(
        "  memory after the last overload, beside the first",
        memory[TURNS - 1],
        "MB",
        Some(memory[0]),
        Limit::None,
    );
    Ok(())
}

fn on_bare_cores(cores: usize, verify: impl Fn() -> Verdict + Sync) -> u64 {
    let end = Instant::now() + PHASE;
    let run =
        || (0..MAX_CALLS_PER_PHASE).take_while(|_| Instant::now() < end && verify() == Verdict::Valid).count() as u64;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(run)).collect();
        threads.into_iter().map(|thread| thread.join().expect("verification does not panic")).sum()
    })
}

/// Each caller waits for its answer before it calls again.
async fn back_to_back(connections: &[Connection], work: &Arc<Work>, callers: usize) -> Result<(u64, u64)> {
    let (end, mut calls) = (Instant::now() + PHASE, JoinSet::new());
    let (mut served, mut shed) = (0, 0);
    for (_, connection) in (0..MAX_CALLS_PER_PHASE).zip(connections.iter().cycle()).take_while(|_| Instant::now() < end)
    {
        if calls.len() == callers {
            *(if calls.join_next().await.context("a call is under way")??? { &mut served } else { &mut shed }) += 1;
        }
        start(&mut calls, connection, work);
    }
    finish(calls, served, shed).await
}

/// Calls go out on time, whether or not earlier ones were answered.
async fn at_rate(connections: &[Connection], work: &Arc<Work>, per_second: f64) -> Result<(u64, u64)> {
    let (started, mut calls) = (tokio::time::Instant::now(), JoinSet::new());
    let count = MAX_CALLS_PER_PHASE.min((per_second * PHASE.as_secs_f64()) as u64);
    for (index, connection) in (0..count).zip(connections.iter().cycle()) {
        tokio::time::sleep_until(started + Duration::from_secs_f64(index as f64 / per_second)).await;
        start(&mut calls, connection, work);
    }
    finish(calls, 0, 0).await
}

fn start(calls: &mut JoinSet<Result<bool>>, connection: &Connection, work: &Arc<Work>) {
    let (connection, work) = (connection.clone(), work.clone());
    calls.spawn(async move { call(&connection, &work).await });
}

async fn finish(mut calls: JoinSet<Result<bool>>, mut served: u64, mut shed: u64) -> Result<(u64, u64)> {
    while let Some(outcome) = calls.join_next().await {
        *(if outcome?? { &mut served } else { &mut shed }) += 1;
    }
    Ok((served, shed))
}

/// Whether the call was served. Anything but `valid` or `RESOURCE_EXHAUSTED` fails the run.
async fn call(connection: &Connection, work: &Work) -> Result<bool> {
    let verdict = match work {
        Work::Bundle(bytes) => {
            let request = VerifyBundleRequest { bundle: bytes.clone(), demands: None };
            connection.verifier().verify_bundle(request).await.map(|appraisal| appraisal.get_ref().verdict())
        }
        Work::Epid(evidence) => connection.verify("chips", evidence.clone()).await.map(|finding| finding.verdict()),
    };
    match verdict {
        Ok(Verdict::Valid) => Ok(true),
        Err(status) if status.code() == Code::ResourceExhausted => Ok(false),
        other => bail!("the verifier answered {other:?}"),
    }
}

impl Tally {
    async fn add(&mut self, phase: impl Future<Output = Result<(u64, u64)>>) -> Result<()> {
        let started = Instant::now();
        let (served, shed) = phase.await?;
        self.served += served;
        self.shed += shed;
        self.seconds += started.elapsed().as_secs_f64();
        Ok(())
    }

    fn rate(&self) -> f64 {
        self.served as f64 / self.seconds
    }
}
