//! Frames on a stream: four bytes of length, then a versioned protobuf message.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{AsyncRead, AsyncReadExt};
use prost::Message;
use shoal_proto::bounded::{self, FEW_FIELDS, LIST_FIELDS, MANY_FIELDS};
use shoal_proto::wire::v1::Frame;
use shoal_proto::wire::v1::frame::Body;
use tokio::time::timeout;

const VERSION: u32 = 1;

/// The most that one frame may hold.
#[derive(Clone, Copy)]
pub struct Limit {
    bytes: usize,
    fields: usize,
}

impl Limit {
    pub const STRANGER: Self = Self { bytes: 2048, fields: FEW_FIELDS };
    pub const MEMBER: Self = Self { bytes: MAX_FRAME_BYTES, fields: LIST_FIELDS };
    pub const OPERATOR: Self = Self { bytes: MAX_FRAME_BYTES, fields: MANY_FIELDS };
}

/// Two bundles of a million devices between them, or the largest publication.
pub const MAX_FRAME_BYTES: usize = 48 << 20;

pub fn encode(body: Option<Body>) -> Vec<u8> {
    let frame = Frame { version: VERSION, body };
    let mut bytes = Vec::with_capacity(4 + frame.encoded_len());
    bytes.extend((frame.encoded_len() as u32).to_be_bytes());
    frame.encode(&mut bytes).expect("a vector grows as needed");
    bytes
}

/// The next frame's body. `patience` bounds each silence, not the whole frame, which may be large and the link slow.
pub async fn read(stream: &mut (impl AsyncRead + Unpin), limit: Limit, patience: Duration) -> Result<Option<Body>> {
    let length = read_bytes(stream, 4, patience).await?;
    let length = u32::from_be_bytes(length.try_into().expect("four bytes were read")) as usize;
    ensure!(length <= limit.bytes, "it sent a message of {length} bytes, past the limit of {}", limit.bytes);
    let bytes = read_bytes(stream, length, patience).await?;
    let frame: Frame = bounded::decode(&bytes, limit.fields)
        .map_err(|cause| anyhow!("it sent a message that does not decode: {cause}"))?;
    ensure!(frame.version == VERSION, "it speaks wire version {}, and this release speaks {VERSION}", frame.version);
    Ok(frame.body)
}

/// Memory follows the bytes that arrive, not the length that was announced.
async fn read_bytes(stream: &mut (impl AsyncRead + Unpin), length: usize, patience: Duration) -> Result<Vec<u8>> {
    const STEP: usize = 256 << 10;
    let (mut bytes, mut filled) = (Vec::new(), 0);
    while filled < length {
        bytes.resize(length.min(filled + STEP).max(bytes.len()), 0);
        match timeout(patience, stream.read(&mut bytes[filled..])).await.ok().context("it fell silent")?? {
            0 if filled == 0 => bail!("it closed the link"),
            0 => bail!("it closed the link within a message, which is truncated"),
            count => filled += count,
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read_from(mut bytes: &[u8]) -> Result<Option<Body>> {
        read(&mut bytes, Limit::STRANGER, Duration::from_secs(5)).await
    }

    #[tokio::test]
    async fn a_bad_frame_is_an_error_that_names_the_cause() {
        let body = Some(Body::Goodbye("bye".to_owned()));
        let frame = encode(body.clone());
        assert_eq!(read_from(&frame).await.unwrap(), body);
        let cases: [(&[u8], &str); 4] = [
            (&frame[..frame.len() - 1], "truncated"),
            (&[0xff; 4], "past the limit"),
            (&[0, 0, 0, 2, 0xff, 0xff], "does not decode"),
            (&[0, 0, 0, 2, 8, 7], "wire version 7"),
        ];
        for (bytes, expected) in cases {
            assert!(read_from(bytes).await.unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}
