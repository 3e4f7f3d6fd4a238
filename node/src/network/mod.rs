//! Links to neighbours over libp2p: TCP with Noise and Yamux, or QUIC. Only holders of a certificate get one.

mod behaviour;
mod dialer;
mod frames;
mod link;
mod strangers;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::identity::Keypair;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{ConnectionId, DialError, NetworkBehaviour, SwarmEvent};
use libp2p::{Swarm, SwarmBuilder, mdns, noise, tcp, yamux};
use shoal_attest::Secret;
use shoal_proto::wire::v1::frame::Body;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::behaviour::{Opened, Streams};
use self::dialer::Dialer;
use self::link::Greeted;
pub use self::link::{Identity, Link, LinkId};
use self::strangers::Strangers;
use crate::{Address, config};

/// Few, because a frame can be large.
const QUEUED_EVENTS: usize = 8;
const MAX_PENDING_CONNECTIONS: u32 = 256;

/// Two sides that dial each other over both transports, and the remains of a restart.
const MAX_CONNECTIONS_PER_PEER: u32 = 6;

pub enum Event {
    Up(Link),
    Frame {
        link: LinkId,
        body: Body,
    },
    Down {
        link: LinkId,
        reason: String,
    },
    /// A configured address gave no link, or lost it, for a new reason. It will be dialled again.
    Unreachable {
        address: Address,
        reason: String,
    },
}

#[derive(NetworkBehaviour)]
struct Behaviour {
    limits: connection_limits::Behaviour,
    streams: Streams,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

/// A running network. Dropping it closes every link.
pub struct Network {
    pub events: mpsc::Receiver<Event>,
    /// The listeners' addresses, with the ports that they were given.
    pub listening: Vec<Address>,
    _driver: JoinSet<()>,
}

impl Network {
    pub async fn start(config: &config::Network, secret: &Secret, identity: Identity) -> Result<Self> {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let mut driver = Driver {
            swarm: build_swarm(config, secret)?,
            identity: Arc::new(identity),
            incarnation: rand::random(),
            dialer: Dialer::default(),
            lookups: JoinSet::new(),
            strangers: Strangers::default(),
            greetings: JoinSet::new(),
            links: JoinSet::new(),
            linked: HashSet::new(),
            events: sender,
        };
        let mut listening = Vec::new();
        for address in &config.listen {
            listening.push(driver.listen(address).await.with_context(|| format!("cannot listen on {address}"))?);
        }
        config.peers.iter().for_each(|address| driver.dialer.add(address.clone(), None));
        let mut task = JoinSet::new();
        task.spawn(driver.run());
        Ok(Self { events, listening, _driver: task })
    }
}

fn build_swarm(config: &config::Network, secret: &Secret) -> Result<Swarm<Behaviour>> {
    let keypair = Keypair::ed25519_from_bytes(*secret.expose())?;
    let limits = ConnectionLimits::default()
        .with_max_pending_incoming(Some(MAX_PENDING_CONNECTIONS))
        .with_max_established_incoming(Some(config.max_connections))
        .with_max_established_per_peer(Some(MAX_CONNECTIONS_PER_PEER));
    let mdns_config = mdns::Config { query_interval: Duration::from_secs(30), ..mdns::Config::default() };
    let mdns = config.mdns.then(|| mdns::tokio::Behaviour::new(mdns_config, keypair.public().to_peer_id()));
    let behaviour = Behaviour {
        limits: connection_limits::Behaviour::new(limits),
        streams: Streams::default(),
        mdns: mdns.transpose().context("cannot start mDNS")?.into(),
    };
    let Ok(builder) = SwarmBuilder::with_existing_identity(keypair)
        .with_tokio()
        .with_tcp(tcp::Config::new().nodelay(true), noise::Config::new, yamux::Config::default)?
        .with_quic_config(|mut quic| {
            quic.max_idle_timeout = config.link_timeout.as_millis() as u32;
            quic.max_concurrent_stream_limit = 4;
            quic
        })
        .with_behaviour(|_| behaviour);
    Ok(builder.with_swarm_config(|swarm| swarm.with_max_negotiating_inbound_streams(4)).build())
}

struct Driver {
    swarm: Swarm<Behaviour>,
    identity: Arc<Identity>,
    incarnation: u64,
    dialer: Dialer,
    lookups: JoinSet<(Address, io::Result<SocketAddr>)>,
    strangers: Strangers,
    greetings: JoinSet<(ConnectionId, Result<Greeted>)>,
    links: JoinSet<(ConnectionId, anyhow::Error)>,
    /// Connections whose link is running, and will give the better reason when it ends.
    linked: HashSet<ConnectionId>,
    events: mpsc::Sender<Event>,
}

impl Driver {
    async fn listen(&mut self, address: &Address) -> Result<Address> {
        let socket = address.resolve().await?[0];
        if !address.is_quic() {
            // libp2p sets SO_REUSEPORT, and would share a port with another daemon without a word.
            std::net::TcpListener::bind(socket)?;
        }
        let listener = self.swarm.listen_on(address.multiaddr(socket)).map_err(|cause| anyhow!(root_cause(&cause)))?;
        if socket.port() != 0 {
            return Ok(address.clone());
        }
        loop {
            match self.swarm.select_next_some().await {
                SwarmEvent::NewListenAddr { listener_id, address } if listener_id == listener => {
                    return Address::from_multiaddr(&address).context("the listener has no IP address");
                }
                SwarmEvent::ListenerClosed { listener_id, .. } if listener_id == listener => {
                    bail!("the listener closed")
                }
                other => self.handle(other),
            }
        }
    }

    async fn run(mut self) {
        loop {
            let due = self.dialer.next_due().into_iter().chain(self.strangers.next_deadline()).min();
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle(event),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.look_up_due(),
                Some(Ok((address, socket))) = self.lookups.join_next() => self.dial(&address, socket),
                Some(Ok((connection, greeted))) = self.greetings.join_next() => self.start_link(connection, greeted),
                Some(Ok((connection, reason))) = self.links.join_next() => self.end_link(connection, &reason),
            }
            while let Some(connection) = self.strangers.poll_unwelcome(Instant::now()) {
                self.swarm.close_connection(connection);
            }
        }
    }

    fn start_link(&mut self, connection: ConnectionId, greeted: Result<Greeted>) {
        self.strangers.remove(connection);
        match greeted {
            Ok(greeted) => {
                let link = link::run(greeted, self.identity.link_timeout, self.events.clone());
                self.links.spawn(async move { (connection, link.await) });
            }
            Err(reason) => self.end_link(connection, &reason),
        }
    }

    fn end_link(&mut self, connection: ConnectionId, reason: &anyhow::Error) {
        self.linked.remove(&connection);
        self.swarm.close_connection(connection);
        self.connection_failed(connection, format!("{reason:#}"));
    }

    fn handle(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(BehaviourEvent::Streams(Opened { peer, connection, stream })) => {
                let (identity, incarnation) = (self.identity.clone(), self.incarnation);
                let dialled = self.dialer.address_of(connection).is_some();
                self.linked.insert(connection);
                let greeting = async move { link::greet(&identity, incarnation, peer, dialled, stream).await };
                self.greetings.spawn(async move { (connection, greeting.await) });
            }
            SwarmEvent::Behaviour(BehaviourEvent::Mdns(mdns::Event::Discovered(found))) => {
                for (peer, multiaddr) in found {
                    Address::from_multiaddr(&multiaddr)
                        .into_iter()
                        .for_each(|address| self.dialer.add(address, Some(peer)));
                }
            }
            SwarmEvent::Behaviour(BehaviourEvent::Mdns(mdns::Event::Expired(gone))) => {
                let gone = gone.iter().filter_map(|(_, multiaddr)| Address::from_multiaddr(multiaddr));
                gone.for_each(|address| self.dialer.forget_discovered(&address));
            }
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, .. } => {
                self.strangers.add(connection_id, Instant::now());
                self.dialer.connected(connection_id, peer_id);
            }
            SwarmEvent::ConnectionClosed { connection_id, .. } if !self.linked.contains(&connection_id) => {
                self.strangers.remove(connection_id);
                self.connection_failed(connection_id, "it closed the connection before a link was made".to_owned());
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                self.connection_failed(connection_id, describe(&error));
            }
            SwarmEvent::ListenerError { error, .. } => tracing::warn!("a listener failed: {error}"),
            _ => {}
        }
    }

    fn look_up_due(&mut self) {
        for (address, attempts) in self.dialer.take_due(|peer| self.swarm.is_connected(peer)) {
            self.lookups.spawn(async move {
                let socket = address.resolve().await.map(|found| found[attempts % found.len()]);
                (address, socket)
            });
        }
    }

    fn dial(&mut self, address: &Address, socket: io::Result<SocketAddr>) {
        let dialled = socket.map_err(|cause| cause.to_string()).and_then(|socket| {
            let options = DialOpts::unknown_peer_id().address(address.multiaddr(socket)).allocate_new_port().build();
            self.dialer.dialling(address, options.connection_id());
            self.swarm.dial(options).map_err(|cause| describe(&cause))
        });
        if let Err(reason) = dialled {
            self.address_failed(address.clone(), reason);
        }
    }

    fn connection_failed(&mut self, connection: ConnectionId, reason: String) {
        match self.dialer.address_of(connection) {
            Some(address) => self.address_failed(address, reason),
            // Strangers can cause any number of these.
            None => tracing::debug!("a connection ended: {reason}"),
        }
    }

    fn address_failed(&mut self, address: Address, reason: String) {
        if self.dialer.failed(&address, &reason) {
            // This is only for the log, and must not hold up the connections.
            let _ = self.events.try_send(Event::Unreachable { address, reason });
        }
    }
}

fn describe(error: &DialError) -> String {
    match error {
        DialError::Transport(attempts) if !attempts.is_empty() => root_cause(&attempts[0].1),
        other => root_cause(other),
    }
}

/// libp2p wraps each error in several layers that say little.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
