//! Reading the fields of a file, and holding the bytes of a secret one.

use std::fmt;
use std::ops::Deref;

use zeroize::Zeroizing;

use crate::error::{Error, ErrorKind};
use crate::math::{Encoding, G1, PointBytes, Scalar};

/// The content of a secret file. It is wiped on drop and hidden from `Debug`.
pub struct SecretBytes(Zeroizing<Vec<u8>>);

impl SecretBytes {
    /// Joins public bytes and secret scalars in one allocation, so that growing leaves no copy behind.
    pub(crate) fn new(parts: &[&[u8]], scalars: &[&Scalar]) -> Self {
        let length = parts.iter().map(|part| part.len()).sum::<usize>() + 32 * scalars.len();
        let mut bytes = Zeroizing::new(Vec::with_capacity(length));
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        scalars.iter().for_each(|scalar| bytes.extend_from_slice(&*Zeroizing::new(scalar.encode())));
        Self(bytes)
    }
}

impl Deref for SecretBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SecretBytes").finish_non_exhaustive()
    }
}

/// Takes fields from the front of an object. A bad field gives an error of the reader's kind that names both.
pub(crate) struct Reader<'a> {
    kind: ErrorKind,
    object: &'static str,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(crate) fn new(kind: ErrorKind, object: &'static str, bytes: &'a [u8]) -> Self {
        Self { kind, object, rest: bytes }
    }

    /// Reads an object that has one of a few lengths.
    pub(crate) fn sized(object: &'static str, bytes: &'a [u8], lengths: &[usize]) -> Result<Self, Error> {
        if !lengths.contains(&bytes.len()) {
            let expected = lengths.iter().map(usize::to_string).collect::<Vec<_>>().join(" or ");
            return Err(ErrorKind::Malformed.at(object, format!("expected {expected} bytes, got {}", bytes.len())));
        }
        Ok(Self::new(ErrorKind::Malformed, object, bytes))
    }

    /// Reads a file that the SDK has no format for: a line with its kind and format version, then `length` bytes.
    pub(crate) fn labelled(object: &'static str, bytes: &'a [u8], label: &str, length: usize) -> Result<Self, Error> {
        if !bytes.starts_with(label.as_bytes()) {
            return Err(ErrorKind::Malformed.at(object, format!("does not start with \"{}\"", label.trim_end())));
        }
        Ok(Self { rest: &bytes[label.len()..], ..Self::sized(object, bytes, &[label.len() + length])? })
    }

    pub(crate) fn fault(&self, field: &str, cause: impl Into<String>) -> Error {
        self.kind.at(format!("{} {field}", self.object), cause)
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(crate) fn bytes<const LENGTH: usize>(&mut self, field: &str) -> Result<&'a [u8; LENGTH], Error> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| self.fault(field, "is cut short"))?;
        self.rest = rest;
        Ok(bytes)
    }

    pub(crate) fn integer(&mut self, field: &str) -> Result<u32, Error> {
        self.bytes(field).map(|bytes| u32::from_be_bytes(*bytes))
    }

    pub(crate) fn scalar(&mut self, field: &str) -> Result<Scalar, Error> {
        Scalar::decode(self.bytes(field)?).ok_or_else(|| self.fault(field, "is not below the group order"))
    }

    pub(crate) fn secret_scalar(&mut self, field: &str) -> Result<Zeroizing<Scalar>, Error> {
        self.scalar(field).map(Zeroizing::new)
    }

    /// The point, and its bytes for hashing.
    pub(crate) fn point(&mut self, field: &str) -> Result<(G1, &'a PointBytes), Error> {
        let bytes = self.bytes(field)?;
        let point = G1::decode(bytes).ok_or_else(|| self.fault(field, "is not a point of the curve"))?;
        Ok((point, bytes))
    }

    pub(crate) fn point_other_than_identity(&mut self, field: &str) -> Result<(G1, &'a PointBytes), Error> {
        let (point, bytes) = self.point(field)?;
        if point.is_identity() {
            return Err(self.fault(field, "is the identity"));
        }
        Ok((point, bytes))
    }
}
