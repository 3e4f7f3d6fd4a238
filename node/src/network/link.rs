//! One authenticated link, with frames in both directions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use shoal_attest::membership::{Member, Role};
use shoal_proto::wire::v1::frame::Body;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Event;
use super::frames::{self, Limit, MAX_FRAME_BYTES, linger, quote};
use super::greeting::Greeted;
use super::members::Seat;

/// A neighbour that leaves more than this unread is too slow to keep.
const MAX_QUEUED_BYTES: usize = MAX_FRAME_BYTES + (16 << 20);

/// What a frame counts for at least, since even an empty one takes work.
const MIN_FRAME_COST: usize = 4 << 10;

/// The least that a config may set.
const MIN_LINK_TIMEOUT: Duration = Duration::from_secs(1);

/// An honest neighbour may stop reading for about this long, when this side has overdrawn its allowance.
const OVERDRAFT_PAUSE: Duration = Duration::from_secs(10);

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
pub async fn run(greeted: Greeted, events: mpsc::Sender<Event>) -> anyhow::Error {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);

    let Greeted { stream, member, seat, hello, own_lot, own_timeout, .. } = greeted;
    seat.wait_for_allowance().await;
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
            failure = receive_frames(&mut reader, id, limit, own_timeout, &seat, &events) => return failure,
        }
        linger(&mut reader).await;
        Ok(())
    };
    let their_timeout = Duration::from_millis(hello.link_timeout_ms.into()).max(MIN_LINK_TIMEOUT);
    let pace = Pace { heartbeat: own_timeout.min(their_timeout) / 4, patience: own_timeout * 2 + OVERDRAFT_PAUSE };
    let ended = tokio::select! {
        ended = receiving => ended,
        Err(failure) = send_frames(&mut writer, outgoing, &queued_bytes, pace, &seat) => Err(failure),
    };
    drop((reader, writer, seat));
    let reason = ended.err().unwrap_or_else(|| anyhow!("this side closed the link"));
    let _ = events.send(Event::Down { link: id, reason: describe(&reason) }).await;
    reason
}

/// One line for the log. QUIC's errors hold words of the other side's choosing.
pub fn describe(reason: &anyhow::Error) -> String {
    shoal_attest::text::printable(&format!("{reason:#}"))
}

async fn receive_frames(
    reader: &mut (impl AsyncRead + Unpin),
    link: LinkId,
    limit: Limit,
    patience: Duration,
    seat: &Seat,
    events: &mpsc::Sender<Event>,
) -> Result<()> {
    loop {
        let (body, bytes) = frames::read(reader, limit, patience).await?;
        seat.spend(bytes.max(MIN_FRAME_COST));
        match body {
            None => tokio::task::yield_now().await,
            Some(Body::Goodbye(reason)) => return Err(quote(&reason)),
            // The bounded channel makes a neighbour that sends faster than the daemon works wait its turn.
            Some(body) => events.send(Event::Frame { link, body }).await.ok().context("the daemon has stopped")?,
        }
        seat.wait_for_allowance().await;
    }
}

#[derive(Clone, Copy)]
struct Pace {
    /// The longest that this side stays silent.
    heartbeat: Duration,
    /// For the other side to read on.
    patience: Duration,
}

/// Returns once the [`Link`] is dropped and its frames are written.
async fn send_frames(
    writer: &mut (impl AsyncWrite + Unpin),
    mut frames: mpsc::UnboundedReceiver<Vec<u8>>,
    queued_bytes: &AtomicUsize,
    pace: Pace,
    seat: &Seat,
) -> Result<()> {
    loop {
        match timeout(pace.heartbeat, frames.recv()).await {
            Ok(Some(frame)) => {
                // Answers count too, so a neighbour that asks for much has its next requests read later.
                seat.spend(frame.len());
                frames::write(writer, &frame, pace.patience).await?;
                queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
            }
            Ok(None) => return Ok(writer.close().await?),
            Err(_) => frames::write(writer, &frames::encode(None), pace.patience).await?,
        }
    }
}
