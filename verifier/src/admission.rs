//! What stands between a connection and the services: rights, places, time, and memory.
//!
//! Nothing waits here. A call that does not fit is refused at once with `RESOURCE_EXHAUSTED`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::{HeaderMap, Request, Response};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use shoal_proto::verifier::v1::schemes_server;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::activity::Activity;
use crate::listener::Stop;
use crate::server::{Limits, MAX_MESSAGE_BYTES};
use crate::service::MAX_WAIT;
use crate::tls::Rights;

/// Decoded, an empty field of two bytes can take a hundred. This many come to a few megabytes.
const MAX_FIELDS: usize = 1 << 16;
/// A request holds items, which hold evidence, which holds files.
const NESTED_LEVELS: usize = 2;
/// Smaller answers are bounded by the number of calls, and are never refused after their work is done.
const SMALL_ANSWER_BYTES: usize = 64 << 10;
const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Span {
    Brief,
    /// Mostly waits, and so has places of its own.
    Lasting,
}

#[derive(Clone, Copy)]
struct Method(&'static str, Rights, Span);

const METHODS: [Method; 15] = [
    Method("VerifyBundle", Rights::Read, Span::Brief),
    Method("SubmitBundle", Rights::Change, Span::Brief),
    Method("GetRound", Rights::Read, Span::Brief),
    Method("WatchRounds", Rights::Read, Span::Lasting),
    Method("AttestNow", Rights::Change, Span::Lasting),
    Method("GetStatus", Rights::Read, Span::Brief),
    Method("Verify", Rights::Read, Span::Brief),
    Method("VerifyBatch", Rights::Read, Span::Brief),
    Method("VerifyFresh", Rights::Read, Span::Lasting),
    Method("ListAnchors", Rights::Read, Span::Brief),
    Method("GetSigRl", Rights::Read, Span::Brief),
    Method("ReloadAnchors", Rights::Change, Span::Brief),
    Method("Check", Rights::Health, Span::Brief),
    Method("Watch", Rights::Read, Span::Lasting),
    Method("ServerReflectionInfo", Rights::Read, Span::Lasting),
];

/// A method that is missing from the table is closed, not open.
const OTHER: Method = Method("other", Rights::Change, Span::Brief);

pub(crate) struct Admission {
    routes: Routes,
    limits: Limits,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    memory: Arc<Semaphore>,
    activity: Arc<Activity>,
    stop: Stop,
}

/// The memory that one call's messages hold, until both its request and its handler are done.
type Share = Arc<Mutex<Option<OwnedSemaphorePermit>>>;

/// An answer that counts against the memory limit until the connection has sent it.
struct Charged {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Admission {
    pub fn new(routes: Routes, limits: Limits, activity: Arc<Activity>, stop: Stop) -> Self {
        let [calls, streams, memory] =
            [limits.calls, limits.streams, limits.buffered_bytes].map(|places| Arc::new(Semaphore::new(places)));
        Self { routes: routes.prepare(), limits, calls, streams, memory, activity, stop }
    }

    pub async fn handle(self: Arc<Self>, request: Request<Incoming>, rights: Rights) -> Response<Body> {
        let name = request.uri().path().rsplit('/').next();
        let method = METHODS.into_iter().find(|method| Some(method.0) == name).unwrap_or(OTHER);
        let started = Instant::now();
        let outcome = self.call(method, request, rights).await;
        let (response, place) =
            outcome.map_or_else(|status| (status.into_http(), None), |(ok, place)| (ok, Some(place)));
        if method.2 == Span::Brief && code_of(response.headers()).is_none() {
            self.activity.time_call(method.0, started.elapsed());
        }
        if response.body().is_end_stream() {
            self.activity.count_call(method.0, code_of(response.headers()).unwrap_or(Code::Unknown));
            return response;
        }
        response.map(|body| self.answer(method, body, place))
    }

    async fn call(
        self: &Arc<Self>,
        Method(name, needed, span): Method,
        request: Request<Incoming>,
        rights: Rights,
    ) -> Result<(Response<Body>, OwnedSemaphorePermit), Status> {
        if rights < needed {
            return Err(Status::unauthenticated("this call needs a client certificate"));
        }
        let (places, noun) = if span == Span::Brief { (&self.calls, "calls") } else { (&self.streams, "streams") };
        let place = places.clone().try_acquire_owned().map_err(|_| at_capacity(noun))?;
        let deadline = Instant::now() + self.limits.timeout;
        // The answer to a challenge has the nonce's lifetime instead.
        let upload_deadline = if name == "VerifyFresh" { deadline + MAX_WAIT } else { deadline };
        let deadline = if name == "AttestNow" { deadline + MAX_WAIT } else { deadline };
        let (share, has_lists) = (Share::default(), request.uri().path().contains(schemes_server::SERVICE_NAME));
        let request = request.map(|body| self.clone().whole_messages(body, share.clone(), upload_deadline, has_lists));
        tokio::select! {
            response = timeout_at(deadline, self.routes.clone().oneshot(request)) => {
                let Ok(response) = response.map_err(|_| too_slow(self.limits.timeout))?;
                Ok((response, place))
            }
            () = self.stop.wait(), if span == Span::Lasting => Err(stopping()),
        }
    }

    /// Passes each message on once it is whole. It is charged as it arrives, so a declared length reserves nothing.
    fn whole_messages(self: Arc<Self>, body: Incoming, share: Share, deadline: Instant, has_lists: bool) -> Body {
        let limit = MAX_MESSAGE_BYTES.min(self.limits.buffered_bytes - HEADER_BYTES);
        let start = (self, body.into_data_stream(), Vec::new(), share);
        let messages = stream::try_unfold(start, move |(this, mut chunks, mut buffer, share)| async move {
            loop {
                if let Some(&[_, a, b, c, d]) = buffer.first_chunk::<HEADER_BYTES>() {
                    let length = u32::from_be_bytes([a, b, c, d]) as usize;
                    if length > limit {
                        return Err(Status::out_of_range(format!(
                            "the message has {length} bytes; the limit is {limit}"
                        )));
                    }
                    if buffer.len() >= HEADER_BYTES + length {
                        let rest = buffer.split_off(HEADER_BYTES + length);
                        if has_lists && count_fields(&buffer[HEADER_BYTES..], NESTED_LEVELS) > MAX_FIELDS {
                            return Err(Status::out_of_range(format!("the message has over {MAX_FIELDS} fields")));
                        }
                        return Ok(Some((Frame::data(Bytes::from(buffer)), (this, chunks, rest, share))));
                    }
                }
                let chunk =
                    match timeout_at(deadline, chunks.next()).await.map_err(|_| too_slow(this.limits.timeout))? {
                        Some(chunk) => chunk.map_err(|cause| Status::from_error(cause.into()))?,
                        None if buffer.is_empty() => return Ok(None),
                        None => return Err(Status::invalid_argument("the message is cut short")),
                    };
                let permit = this.charge(chunk.len())?;
                match &mut *share.lock().unwrap_or_else(PoisonError::into_inner) {
                    Some(held) => held.merge(permit),
                    empty => *empty = Some(permit),
                }
                buffer.extend_from_slice(&chunk);
            }
        });
        Body::new(StreamBody::new(messages))
    }

    /// Holds the call's place until its answer ends, and ends a lasting one when the daemon stops.
    fn answer(self: Arc<Self>, method: Method, body: Body, place: Option<OwnedSemaphorePermit>) -> Body {
        let frames = stream::unfold(Some((self, body, place)), move |state| async move {
            let (this, mut body, place) = state?;
            let frame = tokio::select! {
                frame = body.frame() => frame?,
                () = this.stop.wait(), if method.2 == Span::Lasting => Err(stopping()),
            };
            let frame = frame.and_then(|frame| this.charge_answer(frame)).unwrap_or_else(|status| {
                let mut trailers = HeaderMap::new();
                status.add_header(&mut trailers).ok();
                Frame::trailers(trailers)
            });
            if let Some(trailers) = frame.trailers_ref() {
                this.activity.count_call(method.0, code_of(trailers).unwrap_or(Code::Unknown));
            }
            let next = frame.is_data().then_some((this, body, place));
            Some((Ok::<_, Status>(frame), next))
        });
        Body::new(StreamBody::new(frames))
    }

    fn charge_answer(&self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Status> {
        let Some(length) = frame.data_ref().map(Bytes::len).filter(|&length| length > SMALL_ANSWER_BYTES) else {
            return Ok(frame);
        };
        let permit = self.charge(length)?;
        Ok(frame.map_data(|bytes| Bytes::from_owner(Charged { bytes, _permit: permit })))
    }

    fn charge(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Status> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        self.memory.clone().try_acquire_many_owned(bytes).map_err(|_| at_capacity("bytes of messages"))
    }
}

/// No fewer than the fields that decoding would make, as far as the limit. It stops where decoding would fail.
fn count_fields(mut message: &[u8], levels: usize) -> usize {
    let mut count = 0;
    while count <= MAX_FIELDS
        && let Ok((tag, wire_type)) = decode_key(&mut message)
    {
        count += 1;
        if wire_type == WireType::LengthDelimited && levels > 0 {
            let length = decode_varint(&mut message).ok().and_then(|length| usize::try_from(length).ok());
            let Some(nested) = length.and_then(|length| message.split_off(..length)) else { break };
            count += count_fields(nested, levels - 1);
        } else if skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_err() {
            break;
        }
    }
    count
}

fn code_of(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

fn at_capacity(noun: &str) -> Status {
    Status::resource_exhausted(format!("the verifier is at capacity, with too many {noun}; try again shortly"))
}

fn too_slow(limit: Duration) -> Status {
    Status::deadline_exceeded(format!("the call took longer than {}", humantime::format_duration(limit)))
}

fn stopping() -> Status {
    Status::unavailable("the server is stopping")
}
