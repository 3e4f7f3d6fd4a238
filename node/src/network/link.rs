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
use super::frames::{self, Limit, MAX_FRAME_BYTES};
use super::strangers::INTRODUCTION;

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

/// A neighbour that has shown its certificate.
pub struct Greeted {
    stream: Stream,
    member: Member,
    hello: Hello,
    own_lot: u64,
}

/// Exchanges certificates. The side that dialled goes first, so a stranger who dials learns nothing.
pub async fn greet(
    identity: &Identity,
    incarnation: u64,
    peer: PeerId,
    dialled: bool,
    mut stream: Stream,
) -> Result<Greeted> {
    let own = Hello {
        fleet: identity.fleet.id().into(),
        certificate: Some(identity.certificate.clone()),
        light: identity.light,
        verifier_context: identity.verifier_context.clone(),
        incarnation,
        lot: rand::random(),
    };
    let (own_lot, own) = (own.lot, frames::encode(Some(Body::Hello(own))));
    let introduce = async |stream: &mut Stream| stream.write_all(&own).await.and(stream.flush().await);
    if dialled {
        introduce(&mut stream).await?;
    }
    match read_hello(identity, peer, &mut stream).await {
        Ok((member, hello)) => {
            if !dialled {
                introduce(&mut stream).await?;
            }
            Ok(Greeted { stream, member, hello, own_lot })
        }
        Err(refusal) => {
            let goodbye = frames::encode(Some(Body::Goodbye(format!("{refusal:#}"))));
            if stream.write_all(&goodbye).await.and(stream.close().await).is_ok() {
                linger(&mut stream).await;
            }
            Err(refusal)
        }
    }
}

async fn read_hello(identity: &Identity, peer: PeerId, stream: &mut Stream) -> Result<(Member, Hello)> {
    let hello = match frames::read(stream, Limit::STRANGER, INTRODUCTION).await? {
        Some(Body::Hello(hello)) => hello,
        Some(Body::Goodbye(reason)) => return Err(quote(&reason)),
        _ => bail!("it did not begin with its certificate"),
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

/// Runs a link to its end, and returns why it ended.
pub async fn run(greeted: Greeted, link_timeout: Duration, events: mpsc::Sender<Event>) -> anyhow::Error {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);

    let Greeted { stream, member, hello, own_lot } = greeted;
    let (id, (mut reader, mut writer)) = (LinkId(NEXT_ID.fetch_add(1, Ordering::Relaxed)), stream.split());
    let ((frames, outgoing), (open, closed)) = (mpsc::unbounded_channel(), oneshot::channel());
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let link = Link {
        id,
        member,
        light: hello.light,
        incarnation: hello.incarnation,
        lot: own_lot ^ hello.lot,
        frames,
        queued_bytes: queued_bytes.clone(),
        _open: open,
    };
    let _ = events.send(Event::Up(link)).await;
    let limit = if member.role == Role::Operator { Limit::OPERATOR } else { Limit::MEMBER };
    let receiving = async {
        tokio::select! {
            biased;
            _ = closed => {}
            failure = receive_frames(&mut reader, id, limit, link_timeout, &events) => return failure,
        }
        linger(&mut reader).await;
        Ok(())
    };
    let ended = tokio::select! {
        ended = receiving => ended,
        Err(failure) = send_frames(&mut writer, outgoing, &queued_bytes, link_timeout) => Err(failure),
    };
    let reason = ended.err().unwrap_or_else(|| anyhow!("this side closed the link"));
    let _ = events.send(Event::Down { link: id, reason: format!("{reason:#}") }).await;
    reason
}

async fn receive_frames(
    reader: &mut (impl AsyncRead + Unpin),
    link: LinkId,
    limit: Limit,
    patience: Duration,
    events: &mpsc::Sender<Event>,
) -> Result<()> {
    loop {
        match frames::read(reader, limit, patience).await? {
            None => tokio::task::yield_now().await,
            Some(Body::Goodbye(reason)) => return Err(quote(&reason)),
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

/// Discards what still arrives until the other side closes, so that the connection's end does not overtake a goodbye.
async fn linger(reader: &mut (impl AsyncRead + Unpin)) {
    let _ = timeout(LINGER, futures::io::copy(reader, &mut futures::io::sink())).await;
}

/// A neighbour's words, kept short and escaped for the log.
fn quote(reason: &str) -> anyhow::Error {
    anyhow!("it said: {:?}", reason.chars().take(300).collect::<String>())
}
