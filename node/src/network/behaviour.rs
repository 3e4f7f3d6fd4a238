//! A libp2p behaviour that opens exactly one stream on each connection, and hands it over.
//!
//! The swarm needs links that are ordered and reliable, and to know when one ends. Gossipsub and request-response give
//! neither, and would stamp or reorder messages.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::task::{Context, Poll};

use libp2p::core::transport::PortUse;
use libp2p::core::upgrade::ReadyUpgrade;
use libp2p::core::{Endpoint, Multiaddr};
use libp2p::swarm::handler::ConnectionEvent;
use libp2p::swarm::{
    ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm, NetworkBehaviour,
    SubstreamProtocol, ToSwarm,
};
use libp2p::{PeerId, Stream, StreamProtocol};

use super::strangers::Handshakes;

type Upgrade = ReadyUpgrade<StreamProtocol>;

fn protocol() -> SubstreamProtocol<Upgrade> {
    SubstreamProtocol::new(ReadyUpgrade::new(StreamProtocol::new("/shoal/link")), ())
}

#[derive(Debug)]
pub struct Opened {
    pub peer: PeerId,
    pub connection: ConnectionId,
    pub stream: Stream,
}

#[derive(Default)]
pub struct Streams {
    opened: VecDeque<Opened>,
    handshakes: Handshakes,
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = Opened;

    fn handle_pending_inbound_connection(
        &mut self,
        connection: ConnectionId,
        _: &Multiaddr,
        from: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        let admitted = self.handshakes.try_add(connection, from);
        admitted.then_some(()).ok_or_else(|| ConnectionDenied::new("too many handshakes from one host"))
    }

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        self.handshakes.remove(connection);
        Ok(Handler::Waiting)
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::MustOpen)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        if let FromSwarm::ListenFailure(failure) = event {
            self.handshakes.remove(failure.connection_id);
        }
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, connection: ConnectionId, stream: Stream) {
        self.opened.push_back(Opened { peer, connection, stream });
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Opened, Infallible>> {
        self.opened.pop_front().map_or(Poll::Pending, |opened| Poll::Ready(ToSwarm::GenerateEvent(opened)))
    }
}

/// Only the open stream keeps a connection alive, so one that has none soon closes as idle.
pub enum Handler {
    MustOpen,
    Waiting,
    Opened(Stream),
    Done,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = Stream;
    type InboundProtocol = Upgrade;
    type OutboundProtocol = Upgrade;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = ();

    fn listen_protocol(&self) -> SubstreamProtocol<Upgrade> {
        protocol()
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ConnectionHandlerEvent<Upgrade, (), Stream>> {
        let (next, event) = match std::mem::replace(self, Self::Done) {
            Self::MustOpen => {
                (Self::Waiting, ConnectionHandlerEvent::OutboundSubstreamRequest { protocol: protocol() })
            }
            Self::Opened(stream) => (Self::Done, ConnectionHandlerEvent::NotifyBehaviour(stream)),
            unchanged => {
                *self = unchanged;
                return Poll::Pending;
            }
        };
        *self = next;
        Poll::Ready(event)
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<Upgrade, Upgrade>) {
        let stream = match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => inbound.protocol,
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => outbound.protocol,
            _ => return,
        };
        if matches!(self, Self::Waiting) {
            *self = Self::Opened(stream);
        }
    }
}
