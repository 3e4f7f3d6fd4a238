//! libp2p's transports, each giving one secured stream for a connection: TCP with Noise, or QUIC.
//!
//! A link is one ordered stream, so there is no multiplexer and no libp2p `Swarm`. Yamux lets the other side fill buffers
//! of up to 1 GiB, and `Swarm` can neither end a handshake nor close a connection whose other side does not read.
//! Here, dropping a stream frees its socket.

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use anyhow::Result;
use futures::{AsyncRead, AsyncWrite};
use libp2p::core::ConnectedPoint;
use libp2p::core::muxing::StreamMuxerExt;
use libp2p::core::transport::Boxed;
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::identity::Keypair;
use libp2p::{PeerId, Transport as _, noise, quic, tcp};

use super::strangers::INTRODUCTION;

const PROTOCOL: &str = "/shoal/link";

/// What the other side may send ahead of what was read. The default lets a stranger park 10 MB.
const QUIC_WINDOW: u32 = 1 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// A stream, with the key that its other end has proved to hold.
pub type Secured = (PeerId, Stream);

pub fn new(keypair: &Keypair, link_timeout: Duration) -> Result<Boxed<Secured>> {
    let noise = noise::Config::new(keypair)?.with_prologue(PROTOCOL.into());
    let tcp = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true));
    let tcp = tcp.and_then(move |socket, end| secure(noise, socket, end));

    let mut config = quic::Config::new(keypair);
    config.handshake_timeout = INTRODUCTION;
    config.max_idle_timeout = link_timeout.as_millis() as u32;
    config.max_concurrent_stream_limit = 1;
    (config.max_stream_data, config.max_connection_data) = (QUIC_WINDOW, QUIC_WINDOW);
    let quic = quic::tokio::Transport::new(config).and_then(open_stream);
    Ok(tcp.or_transport(quic).map(|secured, _| secured.into_inner()).boxed())
}

async fn secure(noise: noise::Config, socket: tcp::tokio::TcpStream, end: ConnectedPoint) -> io::Result<Secured> {
    let handshake = if end.is_dialer() {
        noise.upgrade_outbound(socket, PROTOCOL)
    } else {
        noise.upgrade_inbound(socket, PROTOCOL)
    };
    let (peer, stream) = handshake.await.map_err(|cause| io::Error::other(format!("the handshake failed: {cause}")))?;
    Ok((peer, Box::new(stream)))
}

/// The stream keeps its connection open.
async fn open_stream(
    (peer, mut connection): (PeerId, quic::Connection),
    end: ConnectedPoint,
) -> Result<Secured, quic::Error> {
    let stream = if end.is_dialer() {
        poll_fn(|context| connection.poll_outbound_unpin(context)).await?
    } else {
        poll_fn(|context| connection.poll_inbound_unpin(context)).await?
    };
    Ok((peer, Box::new(stream)))
}

/// libp2p wraps each error in several layers that say little.
pub fn root_cause(error: &dyn std::error::Error) -> anyhow::Error {
    error.source().map_or_else(|| anyhow::anyhow!("{error}"), root_cause)
}
