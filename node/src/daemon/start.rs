//! Starts a daemon with its listeners, and stops it.

use std::fs::{self, File};

use anyhow::{Context, Result, anyhow, ensure};
use shoal_attest::membership::{Member, Membership, Role};
use shoal_attest::{Fleet, files};
use shoal_verifier::appraisal::Demands;
use shoal_verifier::service::{self, Service, SwarmRequest};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::Daemon;
use super::neighbours::{label, swarm_role};
use crate::config::{Addresses, Config, Kind};
use crate::network::{Identity, Network};

const QUEUED_REQUESTS: usize = 64;

/// Runs a daemon until `shutdown` ends. It blocks on the disk, so give it the main thread of a threaded runtime.
pub async fn run(kind: Kind, config: Config, shutdown: impl Future<Output = ()>) -> Result<()> {
    let fleet = shoal_circuits::open_fleet(&config.folder.join(Fleet::FILE))?;
    let membership = read_membership(kind, &config, &fleet)?;
    let _lock = lock_state(&config)?;
    let light = config.device().light || !fleet.backend().can_merge();
    let role = swarm_role(certified_role(kind), light).expect("every daemon is in the swarm");
    let identity = Identity {
        fleet: fleet.clone(),
        certificate: membership.certificate.clone(),
        light,
        verifier_context: config.swarm.context.clone(),
        link_timeout: config.network.link_timeout,
    };
    let rpc_address = config.rpc.listen;
    let rpc = TcpListener::bind(rpc_address).await.with_context(|| format!("cannot serve the RPC on {rpc_address}"))?;
    let network = Network::start(&config.network, &membership.secret, identity).await?;
    let mut daemon = Daemon::open(kind, role, config.clone(), fleet)?;

    let addresses = Addresses::new(rpc.local_addr()?, network.listening.clone());
    addresses.write(&config)?;
    let listening: Vec<String> = addresses.listen.iter().map(ToString::to_string).collect();
    tracing::info!(key = %label(&membership.public_key()), rpc = %addresses.rpc, ?listening, "the {} has started", kind.command());

    let (requests, incoming_requests) = mpsc::channel(QUEUED_REQUESTS);
    let server = tokio::spawn(shoal_verifier::server::serve(rpc, daemon.service(requests)));
    let outcome = tokio::select! {
        outcome = daemon.run(network, incoming_requests) => outcome,
        ended = server => Err(anyhow!("the RPC server stopped: {ended:?}")),
        () = shutdown => Ok(()),
    };
    fs::remove_file(Addresses::path(&config)).ok();
    outcome
}

fn certified_role(kind: Kind) -> Role {
    match kind {
        Kind::Node => Role::Device,
        Kind::Board => Role::Board,
        Kind::Verifier => Role::Verifier,
    }
}

fn read_membership(kind: Kind, config: &Config, fleet: &Fleet) -> Result<Membership> {
    let path = config.folder.join(Membership::FILE);
    let membership = Membership::read(&path)?;
    let role = Member::verify(fleet, &membership.certificate).map_err(|error| error.in_file(&path))?.role;
    ensure!(role == certified_role(kind), "{} is for the role {role:?}, not for a {}", path.display(), kind.command());
    Ok(membership)
}

fn lock_state(config: &Config) -> Result<File> {
    files::create_folder(&config.state)?;
    let folder = File::open(&config.state).with_context(|| config.state.display().to_string())?;
    folder.try_lock().map_err(|_| anyhow!("another daemon is running on {}", config.state.display()))?;
    Ok(folder)
}

impl Daemon {
    fn service(&self, requests: mpsc::Sender<SwarmRequest>) -> Service {
        let results = &self.config.results;
        Service {
            fleet: self.fleet.clone(),
            demands: Demands {
                devices: results.expected_devices,
                minimum_policy: results.minimum_policy,
                context: self.config.swarm.context.clone(),
                grace: results.grace,
                at: None,
            },
            history: self.history.clone(),
            daemon: service::Daemon {
                requests,
                round: self.current_round.subscribe(),
                status: self.telemetry.status.subscribe(),
            },
            workers: Default::default(),
        }
    }
}
