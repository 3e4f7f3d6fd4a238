//! A small swarm to put under strain, and members that the test plays itself.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use shoal_attest::Fleet;
use shoal_attest::membership::Membership;
use shoal_attest::parcel::{Label, Parcel};
use shoal_node::local::{Daemon, LocalSwarm, Plan};
use shoal_node::network::{Event, Identity, Link, Network};
use shoal_node::{Address, config, publish_with_parcels};
use shoal_proto::store::v1 as store;
use shoal_proto::verifier::v1::Verdict;
use tempfile::TempDir;
use tokio::sync::MutexGuard;

use crate::common::{PATIENCE, SHOAL, swarm_turn};

pub const MIB: usize = 1 << 20;

/// The fields are dropped in this order.
pub struct Site {
    pub swarm: LocalSwarm,
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Site {
    /// Starts a verifier and one device, but not yet the board. Every process may have this many files open.
    pub async fn start(open_files: usize, adjust: impl FnOnce(&mut Plan)) -> Self {
        let (turn, folder) = (swarm_turn().await, tempfile::tempdir().unwrap());
        let program = folder.path().join("shoal");
        // With a fixed threshold, glibc gives large blocks back as they are freed, and a leak can be told from its cache.
        let setup = format!("ulimit -n {open_files} && export MALLOC_MMAP_THRESHOLD_={MIB}");
        fs::write(&program, format!("#!/bin/sh\n{setup} && exec '{SHOAL}' \"$@\"\n")).unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        let mut plan = Plan::new(program, folder.path().to_owned(), 1, Vec::new());
        adjust(&mut plan);
        let mut swarm = LocalSwarm::start(plan).await.unwrap();
        swarm.wait_until_ready().await.unwrap();
        Self { swarm, folder, _turn: turn }
    }

    pub fn board(&self) -> &Daemon {
        self.swarm.board.as_ref().unwrap()
    }

    pub fn node(&self) -> &Daemon {
        &self.swarm.devices[0].node
    }

    /// The count in the verifier's settled and valid result.
    pub async fn counted(&mut self) -> u64 {
        let result = self.swarm.wait_for_result(PATIENCE, |_| ()).await.unwrap().expect("a result");
        let appraisal = result.appraisal.unwrap();
        assert!(result.settled && appraisal.verdict() == Verdict::Valid, "{appraisal:?}");
        appraisal.devices
    }

    /// Has the board store a parcel of this size.
    pub async fn publish_parcel(&self, size: usize) -> Label {
        let parcel = store::Parcel { nonce: vec![0; 12], ciphertext: vec![1; size], hint: vec![0; 4] };
        let (parcel, path) = (Parcel::from_proto(parcel).unwrap(), self.folder.path().join("test.parcel"));
        parcel.write(&path).unwrap();
        let (fleet, board) = (&self.swarm.fleet, &self.board().addresses.listen[0]);
        publish_with_parcels(fleet, &fleet.publication(None).unwrap(), &[path], board).await.unwrap();
        parcel.label()
    }
}

/// Restarts a daemon with other settings for its network.
pub fn reconfigure(daemon: &mut Daemon, kind: config::Kind, change: impl FnOnce(&mut config::Network)) {
    let path = daemon.folder.join(kind.config_file());
    let mut config: config::Config = toml::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
    change(&mut config.network);
    fs::write(path, config.to_file(kind).unwrap().text).unwrap();
    daemon.restart().unwrap();
}

pub fn socket_of(daemon: &Daemon) -> SocketAddr {
    daemon.addresses.listen[0].to_string().parse().unwrap()
}

pub fn descriptors(daemon: &Daemon) -> usize {
    fs::read_dir(format!("/proc/{}/fd", daemon.process.id())).unwrap().count()
}

/// The resident bytes that no file backs.
pub fn memory(daemon: &Daemon) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.process.id())).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

pub async fn network(fleet: &Fleet, member: &Membership, config: config::Network) -> Network {
    let identity = Identity {
        fleet: fleet.clone(),
        certificate: member.certificate.clone(),
        light: true,
        verifier_context: String::new(),
        link_timeout: config.link_timeout,
    };
    Network::start(&config, &member.secret, identity).await.unwrap()
}

/// A member that waits for ever, so that only the other side ends its link.
pub async fn dial(fleet: &Fleet, member: &Membership, address: impl ToString) -> Network {
    let peers: Vec<Address> = vec![address.to_string().parse().unwrap()];
    network(fleet, member, config::Network { peers, link_timeout: Duration::from_secs(3600), ..Default::default() })
        .await
}

pub async fn next_event(network: &mut Network) -> Event {
    tokio::time::timeout(PATIENCE, network.events.recv()).await.expect("nothing happened").unwrap()
}

pub async fn next_link(network: &mut Network) -> Link {
    loop {
        if let Event::Up(link) = next_event(network).await {
            return link;
        }
    }
}
