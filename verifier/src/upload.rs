//! Reads a call's request within its limits, and passes each gRPC message on once it is whole.
//!
//! tonic would reserve a message's declared length before any of it has arrived, and wait for it without end.

use std::sync::{Arc, Mutex, PoisonError};

use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use prost::bytes::BytesMut;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tokio::time::{Instant, timeout_at};
use tonic::Status;
use tonic::body::Body;

use crate::admission::{OF_MEMORY, at_capacity};
use crate::shares::Share;

pub(crate) const HEADER_BYTES: usize = 5;

/// Decoded, an empty field of two bytes can take a hundred. This many come to a few megabytes.
const MAX_FIELDS: usize = 1 << 16;
/// A request holds items, which hold evidence, which holds files.
const NESTED_LEVELS: usize = 2;

pub(crate) struct Upload {
    pub body: Incoming,
    pub messages_left: usize,
    pub max_message_bytes: usize,
    pub has_lists: bool,
    pub deadline: Instant,
    /// Grows as bytes arrive. The call holds it too, for as long as its handler has the decoded message.
    pub memory: Arc<Mutex<Share>>,
}

impl Upload {
    pub fn into_body(self) -> Body {
        let messages = stream::try_unfold((self, BytesMut::new()), async |(mut upload, mut buffer)| {
            let message = upload.next_message(&mut buffer).await?;
            Ok::<_, Status>(message.map(|message| (Frame::data(message), (upload, buffer))))
        });
        Body::new(StreamBody::new(messages))
    }

    async fn next_message(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Status> {
        loop {
            if let Some(message) = self.split_message(buffer)? {
                return Ok(Some(message));
            }
            let frame = timeout_at(self.deadline, self.body.frame()).await;
            let frame = match frame.map_err(|_| Status::deadline_exceeded("the request did not arrive in time"))? {
                Some(frame) => frame.map_err(|cause| Status::from_error(cause.into()))?,
                None if buffer.is_empty() => return Ok(None),
                None => return Err(Status::invalid_argument("the message is cut short")),
            };
            let chunk = frame.into_data().unwrap_or_default();
            if !self.memory.lock().unwrap_or_else(PoisonError::into_inner).grow(chunk.len()) {
                return Err(at_capacity(OF_MEMORY));
            }
            buffer.extend_from_slice(&chunk);
        }
    }

    fn split_message(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, Status> {
        let Some(&[_, length @ ..]) = buffer.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let (length, limit) = (u32::from_be_bytes(length) as usize, self.max_message_bytes);
        if self.messages_left == 0 {
            return Err(Status::invalid_argument("the request has more messages than this call takes"));
        }
        if length > limit {
            return Err(Status::out_of_range(format!("the message has {length} bytes; the limit is {limit}")));
        }
        if buffer.len() < HEADER_BYTES + length {
            return Ok(None);
        }
        // The rest moves to a buffer of its own, so that a large one is freed with its message.
        let rest = BytesMut::from(&buffer.split_off(HEADER_BYTES + length)[..]);
        let message = std::mem::replace(buffer, rest).freeze();
        if self.has_lists && count_fields(&message[HEADER_BYTES..], NESTED_LEVELS) > MAX_FIELDS {
            return Err(Status::out_of_range(format!("the message has over {MAX_FIELDS} fields")));
        }
        self.messages_left -= 1;
        Ok(Some(message))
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
