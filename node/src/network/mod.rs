//! Links to neighbours over libp2p's transports: TCP with Noise, or QUIC. Only holders of a certificate get one.

mod dialer;
mod frames;
mod greeting;
mod link;
mod members;
mod room;
mod strangers;
mod transport;

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use libp2p::core::Endpoint;
use libp2p::core::transport::{Boxed, DialOpts, ListenerId, PortUse, TransportEvent};
use libp2p::identity::Keypair;
use libp2p::swarm::{ExpiredListenAddr, FromSwarm, NetworkBehaviour, NewListenAddr, ToSwarm};
use libp2p::{Transport, mdns};
use shoal_attest::Secret;
use shoal_proto::wire::v1::frame::Body;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::dialer::Dialer;
pub use self::greeting::Identity;
use self::greeting::{Greeted, Greeter};
pub use self::link::{Link, LinkId};
use self::members::Members;
use self::room::Room;
use self::strangers::Strangers;
use self::transport::{Secured, root_cause};
use crate::{Address, config};

/// Few, because a frame can be large.
const QUEUED_EVENTS: usize = 8;

/// Strangers can make a listener fail any number of times.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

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
        let keypair = Keypair::ed25519_from_bytes(*secret.expose())?;
        let (peer, room) = (keypair.public().to_peer_id(), Room::for_this_process(config));
        let mdns_config = mdns::Config { query_interval: Duration::from_secs(30), ..mdns::Config::default() };
        let mdns = config.mdns.then(|| mdns::tokio::Behaviour::new(mdns_config, peer));
        let mut driver = Driver {
            transport: transport::new(&keypair, identity.link_timeout)?,
            mdns: mdns.transpose().context("cannot start mDNS")?,
            greeter: Arc::new(Greeter::new(identity, peer, Members::new(room.members))),
            dialer: Dialer::default(),
            lookups: JoinSet::new(),
            calls: JoinSet::new(),
            strangers: Strangers::new(room.strangers),
            links: JoinSet::new(),
            warned_at: None,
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

struct Driver {
    transport: Boxed<Secured>,
    mdns: Option<mdns::tokio::Behaviour>,
    greeter: Arc<Greeter>,
    dialer: Dialer,
    lookups: JoinSet<(Address, io::Result<SocketAddr>)>,
    calls: JoinSet<(Address, Result<Greeted>)>,
    strangers: Strangers<Result<Greeted>>,
    /// Each ends with the address that was dialled for it, if any, and the reason.
    links: JoinSet<(Option<Address>, anyhow::Error)>,
    warned_at: Option<Instant>,
    events: mpsc::Sender<Event>,
}

impl Driver {
    async fn listen(&mut self, address: &Address) -> Result<Address> {
        let socket = address.resolve().await?[0];
        if !address.is_quic() {
            // libp2p sets SO_REUSEPORT, and would share a port with another daemon without a word.
            std::net::TcpListener::bind(socket)?;
        }
        let listener = ListenerId::next();
        self.transport.listen_on(listener, address.multiaddr(socket)).map_err(|cause| root_cause(&cause))?;
        if socket.port() != 0 {
            return Ok(address.clone());
        }
        loop {
            let event = self.transport.select_next_some().await;
            let bound = match &event {
                TransportEvent::NewAddress { listener_id, listen_addr } if *listener_id == listener => {
                    Address::from_multiaddr(listen_addr)
                }
                TransportEvent::ListenerClosed { listener_id, .. } if *listener_id == listener => {
                    bail!("the listener closed")
                }
                _ => None,
            };
            self.handle_listener(event);
            if let Some(bound) = bound {
                return Ok(bound);
            }
        }
    }

    async fn run(mut self) {
        loop {
            let due = self.dialer.next_due();
            tokio::select! {
                event = self.transport.select_next_some(), if !self.strangers.is_crowded() => self.handle_listener(event),
                event = poll_fn(|context| self.mdns.as_mut().map_or(Poll::Pending, |mdns| mdns.poll(context))) => {
                    if let ToSwarm::GenerateEvent(event) = event {
                        self.handle_mdns(event);
                    }
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.look_up_due(),
                Some(Ok((address, socket))) = self.lookups.join_next() => self.dial(address, socket),
                Some(Ok((address, greeted))) = self.calls.join_next() => self.start_link(Some(address), greeted),
                Some(ended) = self.strangers.next_ended() => {
                    self.start_link(None, ended.unwrap_or_else(|cause| Err(cause.into())));
                }
                Some(Ok((address, reason))) = self.links.join_next() => self.connection_ended(address, &reason),
            }
        }
    }

    fn handle_listener(&mut self, event: TransportEvent<<Boxed<Secured> as Transport>::ListenerUpgrade, io::Error>) {
        match event {
            TransportEvent::Incoming { upgrade, send_back_addr, .. } => {
                self.strangers.add(&send_back_addr, self.greeter.clone().greet(upgrade, false));
            }
            TransportEvent::NewAddress { listener_id, listen_addr } => {
                self.tell_mdns(FromSwarm::NewListenAddr(NewListenAddr { listener_id, addr: &listen_addr }));
            }
            TransportEvent::AddressExpired { listener_id, listen_addr } => {
                self.tell_mdns(FromSwarm::ExpiredListenAddr(ExpiredListenAddr { listener_id, addr: &listen_addr }));
            }
            TransportEvent::ListenerClosed { reason, .. } => tracing::error!("a listener has closed: {reason:?}"),
            // The TCP listener pauses for a moment and goes on, also when descriptors have run out.
            TransportEvent::ListenerError { error, .. } => {
                if self.warned_at.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
                    self.warned_at = Some(Instant::now());
                    tracing::warn!("cannot accept a connection: {:?}", root_cause(&error).to_string());
                }
            }
        }
    }

    fn tell_mdns(&mut self, event: FromSwarm) {
        if let Some(mdns) = &mut self.mdns {
            mdns.on_swarm_event(event);
        }
    }

    fn handle_mdns(&mut self, event: mdns::Event) {
        let (mdns::Event::Discovered(peers) | mdns::Event::Expired(peers)) = &event;
        for (peer, multiaddr) in peers {
            match (Address::from_multiaddr(multiaddr), &event) {
                (Some(address), mdns::Event::Discovered(_)) => self.dialer.add(address, Some(*peer)),
                (Some(address), mdns::Event::Expired(_)) => self.dialer.forget_discovered(&address),
                (None, _) => {}
            }
        }
    }

    fn look_up_due(&mut self) {
        for (address, attempts) in self.dialer.take_due(|peer| self.greeter.members.is_linked(peer)) {
            self.lookups.spawn(async move {
                let socket = address.resolve().await.map(|found| found[attempts % found.len()]);
                (address, socket)
            });
        }
    }

    fn dial(&mut self, address: Address, socket: io::Result<SocketAddr>) {
        let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
        let dial = |socket| self.transport.dial(address.multiaddr(socket), options).map_err(|cause| root_cause(&cause));
        match socket.map_err(anyhow::Error::from).and_then(dial) {
            Ok(connection) => {
                let greeting = self.greeter.clone().greet(connection, true);
                self.calls.spawn(async move { (address, greeting.await) });
            }
            Err(reason) => self.connection_ended(Some(address), &reason),
        }
    }

    fn start_link(&mut self, dialled: Option<Address>, greeted: Result<Greeted>) {
        match greeted {
            Ok(greeted) => {
                if let Some(address) = &dialled {
                    self.dialer.linked(address, greeted.peer);
                }
                let link = link::run(greeted, self.events.clone());
                self.links.spawn(async move { (dialled, link.await) });
            }
            Err(reason) => self.connection_ended(dialled, &reason),
        }
    }

    fn connection_ended(&mut self, dialled: Option<Address>, reason: &anyhow::Error) {
        let reason = link::describe(reason);
        match dialled {
            Some(address) if self.dialer.failed(&address, &reason) => {
                // This is only for the log, and must not hold up the connections.
                let _ = self.events.try_send(Event::Unreachable { address, reason });
            }
            // Strangers can cause any number of these.
            _ => tracing::debug!("a connection ended: {reason}"),
        }
    }
}
