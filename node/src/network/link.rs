//! One authenticated link: the exchange of certificates, and then frames in both directions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::identity::{PublicKey, ed25519};
use libp2p::{PeerId, Stream};
use shoal_attest::Fleet;
use shoal_attest::membership::{Certificate, Member, Role};
use shoal_proto::wire::v1::Hello;
use shoal_proto::wire::v1::frame::Body;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Event;
use super::frames::{self, MAX_FRAME_BYTES, MAX_HELLO_BYTES};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a closing link may take to deliver its last frames.
const LINGER: Duration = Duration::from_secs(2);

/// A neighbour that leaves more than this unread is too slow to keep.
const MAX_QUEUED_BYTES: usize = MAX_FRAME_BYTES + (16 << 20);

/// What this side says of itself, and expects of others.
pub struct Identity {
    pub fleet: Fleet,
    pub certificate: Certificate,
    pub light: bool,
    pub verifier_context: String,
    pub link_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(u64);

/// The sending side of a link. Dropping it closes the link.
pub struct Link {
    pub id: LinkId,
    pub member: Member,
    pub light: bool,
    incarnation: u64,
    lot: u64,
    frames: mpsc::UnboundedSender<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
    _open: oneshot::Sender<()>,
}

impl Link {
    /// Queues a frame, unless the neighbour is too far behind.
    #[must_use]
    pub fn send(&self, body: Body) -> bool {
        let frame = frames::encode(Some(body));
        let fits = self.queued_bytes.fetch_add(frame.len(), Ordering::Relaxed) + frame.len() <= MAX_QUEUED_BYTES;
        if fits {
            // A link that has just ended is about to report that itself.
            let _ = self.frames.send(frame);
        }
        fits
    }

    pub fn close(self, reason: &str) {
        let _ = self.send(Body::Goodbye(reason.to_owned()));
    }

    /// Which of two links to one neighbour to keep. Both ends reach the same answer.
    pub fn supersedes(&self, older: &Self) -> bool {
        self.incarnation != older.incarnation || self.lot < older.lot
    }
}

/// Runs a link to its end, and returns why it ended.
pub async fn run(
    identity: &Identity,
    incarnation: u64,
    peer: PeerId,
    stream: Stream,
    events: &mpsc::Sender<Event>,
) -> anyhow::Error {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);

    let (mut reader, mut writer) = stream.split();
    let lot = rand::random();
    let greeting = timeout(HELLO_TIMEOUT, greet(identity, incarnation, lot, peer, &mut reader, &mut writer)).await;
    let (member, hello) = match greeting.unwrap_or_else(|_| Err(anyhow!("it did not introduce itself in time"))) {
        Ok(greeted) => greeted,
        Err(refusal) => {
            let goodbye = frames::encode(Some(Body::Goodbye(format!("{refusal:#}"))));
            let farewell = async { writer.write_all(&goodbye).await.and(writer.close().await) };
            let _ = timeout(LINGER, async { tokio::join!(farewell, drain(&mut reader)) }).await;
            return refusal;
        }
    };

    let id = LinkId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
    let ((frames, outgoing), (open, closed)) = (mpsc::unbounded_channel(), oneshot::channel());
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let link = Link {
        id,
        member,
        light: hello.light,
        incarnation: hello.incarnation,
        lot: lot ^ hello.lot,
        frames,
        queued_bytes: queued_bytes.clone(),
        _open: open,
    };
    let _ = events.send(Event::Up(link)).await;
    // Reading goes on while the last frames leave, so that a reset of the connection does not overtake them.
    let closing = async {
        let _ = closed.await;
        tokio::time::sleep(LINGER).await;
    };
    let sending = async {
        send_frames(&mut writer, outgoing, &queued_bytes, identity.link_timeout).await?;
        std::future::pending().await
    };
    let ended: Result<()> = tokio::select! {
        ended = receive_frames(&mut reader, id, identity.link_timeout, events) => ended,
        ended = sending => ended,
        () = closing => Ok(()),
    };
    let reason = ended.err().unwrap_or_else(|| anyhow!("this side closed the link"));
    let _ = events.send(Event::Down { link: id, reason: format!("{reason:#}") }).await;
    reason
}

async fn greet(
    identity: &Identity,
    incarnation: u64,
    lot: u64,
    peer: PeerId,
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<(Member, Hello)> {
    let own = Hello {
        fleet: identity.fleet.id().into(),
        certificate: Some(identity.certificate.clone()),
        light: identity.light,
        verifier_context: identity.verifier_context.clone(),
        incarnation,
        lot,
    };
    writer.write_all(&frames::encode(Some(Body::Hello(own)))).await?;
    writer.flush().await?;
    let Some(Body::Hello(hello)) = frames::read(reader, MAX_HELLO_BYTES, HELLO_TIMEOUT).await? else {
        bail!("it did not begin with its certificate");
    };
    ensure!(hello.fleet == identity.fleet.id(), "the two sides belong to different fleets");
    let member = Member::verify(&identity.fleet, hello.certificate.as_ref().context("it showed no certificate")?)?;
    let certified = PublicKey::from(ed25519::PublicKey::try_from_bytes(&member.key)?);
    ensure!(certified.to_peer_id() == peer, "the certificate is for another key than the connection's");
    // An operator only publishes, under no verifier context.
    let is_operator =
        || Member::verify(&identity.fleet, &identity.certificate).is_ok_and(|own| own.role == Role::Operator);
    ensure!(
        hello.verifier_context == identity.verifier_context || member.role == Role::Operator || is_operator(),
        "the two sides attest under different verifier contexts"
    );
    Ok((member, hello))
}

async fn receive_frames(
    reader: &mut (impl AsyncRead + Unpin),
    link: LinkId,
    patience: Duration,
    events: &mpsc::Sender<Event>,
) -> Result<()> {
    loop {
        match frames::read(reader, MAX_FRAME_BYTES, patience).await? {
            None => tokio::task::yield_now().await,
            Some(Body::Goodbye(reason)) => bail!("it said: {:?}", reason.chars().take(300).collect::<String>()),
            // The bounded channel makes a neighbour that sends faster than the daemon works wait its turn.
            Some(body) => events.send(Event::Frame { link, body }).await.ok().context("the daemon has stopped")?,
        }
    }
}

/// Returns once the [`Link`] is dropped and its frames are written.
async fn send_frames(
    writer: &mut (impl AsyncWrite + Unpin),
    mut frames: mpsc::UnboundedReceiver<Vec<u8>>,
    queued_bytes: &AtomicUsize,
    link_timeout: Duration,
) -> Result<()> {
    loop {
        match timeout(link_timeout / 4, frames.recv()).await {
            Ok(Some(frame)) => {
                writer.write_all(&frame).await?;
                queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
            }
            Ok(None) => return Ok(writer.close().await?),
            Err(_) => writer.write_all(&frames::encode(None)).await?,
        }
        if frames.is_empty() {
            writer.flush().await?;
        }
    }
}

async fn drain(reader: &mut (impl AsyncRead + Unpin)) {
    let _ = futures::io::copy(reader.take(MAX_HELLO_BYTES as u64), &mut futures::io::sink()).await;
}
