//! Proving and verifying, off the daemon's own task.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use shoal_attest::backend::Work;
use shoal_attest::bundle::Bundle;
use shoal_attest::folder::DeviceFolder;
use shoal_attest::revocation::Revocations;
use shoal_attest::statement::Statement;
use shoal_attest::{Error, Fleet, Result, component};
use shoal_swarm::{JobId, Role};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::handle::Handle;
use crate::config;

pub enum Outcome {
    Prepared(Result<()>),
    Attested { round: u64, firmware_version: Option<u32>, bundle: Result<Bundle> },
    Merged { job: JobId, bundle: Result<Bundle> },
    Verified { job: JobId, result: Result<()> },
}

pub struct Jobs {
    running: JoinSet<Outcome>,
    prover: Arc<Prover>,
    /// One verification at a time leaves the other cores to the prover.
    verifier: Arc<Semaphore>,
}

/// One proof at a time: each uses all cores, and most of the daemon's memory.
#[derive(Default)]
struct Prover {
    turn: Mutex<()>,
    current_round: AtomicU64,
}

impl Prover {
    fn prove(&self, what: &str, round: u64, prove: impl FnOnce() -> Result<Bundle>) -> Result<Bundle> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        if round < self.current_round.load(Ordering::Relaxed) {
            return Err(Error::usage(format!("round {round} is over")));
        }
        let started = Instant::now();
        let bundle = prove()?;
        tracing::info!(round, devices = bundle.devices(), "proved {what} in {:.2?}", started.elapsed());
        Ok(bundle)
    }
}

impl Jobs {
    pub fn new(fleet: &Fleet, role: Role) -> Self {
        let work = Work { attest: role.attests(), merge: role == Role::Full };
        let (mut running, fleet) = (JoinSet::new(), fleet.clone());
        running.spawn_blocking(move || Outcome::Prepared(fleet.backend().prepare(work)));
        Self { running, prover: Arc::default(), verifier: Arc::new(Semaphore::new(1)) }
    }

    /// Proofs for earlier rounds that have not begun are skipped.
    pub fn begin_round(&self, round: u64) {
        self.prover.current_round.store(round, Ordering::Relaxed);
    }

    pub fn attest(
        &mut self,
        device: Arc<DeviceFolder>,
        config: config::Device,
        statement: Arc<Statement>,
        revocations: Arc<Revocations>,
    ) {
        let (prover, round) = (self.prover.clone(), statement.round().number());
        self.running.spawn_blocking(move || {
            let ask = |challenge: &_, firmware_version| {
                component::request(&config.component_socket, challenge, firmware_version, config.component_timeout)
            };
            let witness = device.witness(&statement, &revocations, ask);
            let firmware_version = witness.as_ref().ok().map(|witness| witness.claims.firmware_version);
            let bundle = witness
                .and_then(|witness| prover.prove("an attestation", round, || device.attest(&statement, &witness)));
            Outcome::Attested { round, firmware_version, bundle }
        });
    }

    pub fn merge(&mut self, job: JobId, left: Handle, right: Handle) {
        let prover = self.prover.clone();
        self.running.spawn_blocking(move || {
            let merge = || {
                let (left, right) = (left.verified()?, right.verified()?);
                prover.prove("a merge", left.round(), || left.merge(right))
            };
            Outcome::Merged { job, bundle: merge() }
        });
    }

    pub fn verify(&mut self, job: JobId, bundle: Handle, statement: Arc<Statement>) {
        let verifier = self.verifier.clone();
        self.running.spawn(async move {
            let _turn = verifier.acquire().await;
            Outcome::Verified { job, result: tokio::task::block_in_place(|| bundle.verify(&statement)) }
        });
    }

    /// Waits for the next job to end. An error means that one panicked.
    pub async fn next(&mut self) -> Result<Outcome, tokio::task::JoinError> {
        match self.running.join_next().await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}
