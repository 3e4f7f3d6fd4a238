//! Accepts HTTP connections, for gRPC and for the status page: TLS, a limit on their number, and a clean end.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::body::Body;

use crate::tls::{Rights, Tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that has made no request by then gives its place up.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const STREAMS_PER_CONNECTION: u32 = 128;
/// How long calls under way get to finish when the daemon stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Handler = Arc<dyn Fn(Request<Incoming>, Rights) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

/// Tells servers to stop, by being dropped.
#[derive(Default)]
pub struct Running(watch::Sender<()>);

#[derive(Clone)]
pub struct Stop(watch::Receiver<()>);

impl Running {
    pub fn stop(&self) -> Stop {
        Stop(self.0.subscribe())
    }
}

impl Stop {
    pub async fn wait(&self) {
        self.0.clone().changed().await.ok();
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<Arc<Tls>>,
    max_connections: usize,
}

impl Listener {
    /// Without TLS every client has all rights, so that is for loopback only.
    pub async fn bind(address: SocketAddr, tls: Option<Arc<Tls>>, max_connections: usize) -> io::Result<Self> {
        if tls.is_none() && !address.ip().is_loopback() {
            return Err(io::Error::other("listening beyond loopback needs TLS"));
        }
        Ok(Self { socket: TcpListener::bind(address).await?, tls, max_connections })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub(crate) async fn serve(self, handler: Handler, stop: Stop) {
        let mut connections = JoinSet::new();
        while let Some(accepted) =
            tokio::select! { () = stop.wait() => None, accepted = self.socket.accept() => Some(accepted) }
        {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((socket, _)) if connections.len() < self.max_connections => {
                    connections.spawn(connect(socket, self.tls.clone(), handler.clone(), stop.clone()));
                }
                Ok(_) => tracing::debug!("a connection was closed, because there are too many"),
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
        drop(self.socket);
        timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await.ok();
    }
}

async fn connect(socket: TcpStream, tls: Option<Arc<Tls>>, handler: Handler, stop: Stop) {
    socket.set_nodelay(true).ok();
    let Some(tls) = tls else { return converse(socket, Rights::Change, handler, stop).await };
    match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await.map_err(io::Error::from).flatten() {
        Ok((stream, rights)) => converse(stream, rights, handler, stop).await,
        Err(cause) => tracing::debug!("a TLS handshake failed: {cause}"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    rights: Rights,
    handler: Handler,
    stop: Stop,
) {
    let is_used = AtomicBool::new(false);
    let service = service_fn(|request| {
        is_used.store(rights > Rights::Health, Ordering::Relaxed);
        handler(request, rights).map(Ok::<_, Infallible>)
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().timer(TokioTimer::new()).header_read_timeout(FIRST_REQUEST_TIMEOUT);
    server
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE)
        .max_concurrent_streams(STREAMS_PER_CONNECTION);
    let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
    let unused = async {
        sleep(FIRST_REQUEST_TIMEOUT).await;
        if is_used.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        _ = connection.as_mut() => return,
        () = unused => {}
        () = stop.wait() => {}
    }
    connection.as_mut().graceful_shutdown();
    timeout(DRAIN_TIMEOUT, connection).await.ok();
}
