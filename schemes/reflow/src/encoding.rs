//! Zenroom's encodings of points and scalars. Decoding admits only finite, canonical points of the subgroups.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use blstrs::{G1Affine, G2Affine, Scalar};
use group::CurveAffine;
use hex::FromHex;
use rayon::prelude::*;
use zeroize::Zeroizing;

use crate::error::check_limit;
use crate::json::Node;
use crate::{Error, MAX_LIST};

/// The bytes of one coordinate, or of half a coordinate in G2.
pub(crate) const FIELD_BYTES: usize = 48;
pub(crate) const FIELD_PRIME_HEX: &str =
    "1a0111ea397fe69a4b1ba7b6434bacd764774b84f38512bf6730d2a0f6b0f6241eabfffeb153ffffb9feffffffffaaab";

const INFINITY: [u8; 2] = [0x7f, 0x7f];
const EVEN_PREFIX: u8 = 2;
const ODD_PREFIX: u8 = 3;
const ZCASH_COMPRESSED_FLAG: u8 = 0x80;

/// What is wrong with a value. The caller knows which field it is.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("is not standard, padded base64")]
    NotBase64,
    #[error("looks like hex; it must be base64")]
    Hex,
    #[error("looks like url64; it must be standard, padded base64")]
    Url64,
    #[error("has {0} bytes, but {1}")]
    Length(usize, &'static str),
    #[error("does not start with 02 or 03")]
    Prefix,
    #[error("is the point at infinity")]
    Infinity,
    #[error("has a coordinate that is not below the field prime")]
    CoordinateRange,
    #[error("is not on the curve")]
    OffCurve,
    #[error("is outside the prime-order subgroup")]
    OutsideSubgroup,
    #[error("is not below the group order")]
    ScalarRange,
}

/// A value that files hold as one base64 string.
pub(crate) trait Encoded: Sized + Send {
    fn decode(bytes: &[u8]) -> Result<Self, Flaw>;

    fn encode(&self) -> Vec<u8>;

    fn from_base64(text: &str) -> Result<Self, Flaw> {
        let bytes = BASE64_STANDARD.decode(text).map(Zeroizing::new).map_err(|_| Flaw::NotBase64);
        bytes.and_then(|bytes| Self::decode(&bytes)).map_err(|flaw| match flaw {
            Flaw::NotBase64 | Flaw::Length(..)
                if text.len() > 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                Flaw::Hex
            }
            Flaw::NotBase64 if text.contains(['-', '_']) => Flaw::Url64,
            flaw => flaw,
        })
    }

    fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(Zeroizing::new(self.encode()))
    }
}

impl Node<'_> {
    pub fn value<T: Encoded>(&self) -> Result<T, Error> {
        T::from_base64(&self.text()?).map_err(|flaw| self.error(flaw))
    }

    pub fn list<T: Encoded>(&self) -> Result<Vec<T>, Error> {
        let items = self.items()?;
        check_limit(self.path(), items.len(), MAX_LIST, "entries")?;
        decode_all(&items.collect::<Vec<_>>(), Node::value)
    }
}

/// Decodes a long list on all threads. The error is the same from run to run: that of the first bad entry.
pub(crate) fn decode_all<Item: Sync, T: Send>(
    items: &[Item],
    decode: impl Fn(&Item) -> Result<T, Error> + Sync + Send,
) -> Result<Vec<T>, Error> {
    items.par_iter().with_min_len(8).map(decode).collect::<Vec<_>>().into_iter().collect()
}

impl Encoded for G1Affine {
    fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        if bytes == INFINITY {
            return Err(Flaw::Infinity);
        }
        let [prefix, x @ ..]: [u8; 1 + FIELD_BYTES] =
            bytes.try_into().map_err(|_| Flaw::Length(bytes.len(), "a point of G1 has 49"))?;
        if ![EVEN_PREFIX, ODD_PREFIX].contains(&prefix) {
            return Err(Flaw::Prefix);
        }
        check_coordinates(&x)?;
        let point = lift(x, prefix == ODD_PREFIX).ok_or(Flaw::OffCurve)?;
        bool::from(point.is_torsion_free()).then_some(point).ok_or(Flaw::OutsideSubgroup)
    }

    fn encode(&self) -> Vec<u8> {
        if self.is_identity().into() {
            return INFINITY.into();
        }
        let prefix = if has_odd_y(self) { ODD_PREFIX } else { EVEN_PREFIX };
        [&[prefix], &self.to_uncompressed()[..FIELD_BYTES]].concat()
    }
}

impl Encoded for G2Affine {
    fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let bytes = bytes.try_into().map_err(|_| Flaw::Length(bytes.len(), "a point of G2 has 192"))?;
        let swapped = swap_halves(bytes);
        check_coordinates(&swapped)?;
        checked_g2(Self::from_uncompressed_unchecked(&swapped).into())
    }

    fn encode(&self) -> Vec<u8> {
        swap_halves(self.to_uncompressed()).into()
    }
}

impl Encoded for Scalar {
    fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        if !(1..=32).contains(&bytes.len()) {
            return Err(Flaw::Length(bytes.len(), "a scalar has 1 to 32"));
        }
        let mut padded = Zeroizing::new([0; 32]);
        padded[32 - bytes.len()..].copy_from_slice(bytes);
        Option::from(Self::from_bytes_be(&padded)).ok_or(Flaw::ScalarRange)
    }

    fn encode(&self) -> Vec<u8> {
        let bytes = Zeroizing::new(self.to_bytes_be());
        bytes[bytes.iter().position(|&byte| byte != 0).unwrap_or(31)..].into()
    }
}

/// An issuer's two points in their short form: ZCash's compression, one after the other.
pub(crate) struct CompressedPair(pub [G2Affine; 2]);

impl Encoded for CompressedPair {
    fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let ([first, second], []) = bytes.as_chunks() else {
            return Err(Flaw::Length(bytes.len(), "a compressed issuer key has 192"));
        };
        let point = |bytes| checked_g2(G2Affine::from_compressed_unchecked(bytes).into());
        Ok(Self([point(first)?, point(second)?]))
    }

    fn encode(&self) -> Vec<u8> {
        self.0.map(|point| point.to_compressed()).concat()
    }
}

/// The point of the curve with this x, which must be below the field prime. It may be outside G1.
pub(crate) fn lift(mut x: [u8; FIELD_BYTES], wants_odd_y: bool) -> Option<G1Affine> {
    x[0] |= ZCASH_COMPRESSED_FLAG;
    let point: G1Affine = Option::from(G1Affine::from_compressed_unchecked(&x))?;
    Some(if has_odd_y(&point) == wants_odd_y { point } else { -point })
}

fn has_odd_y(point: &G1Affine) -> bool {
    point.to_uncompressed()[2 * FIELD_BYTES - 1] & 1 == 1
}

/// blst would read the top bits of a larger value as flags.
fn check_coordinates(bytes: &[u8]) -> Result<(), Flaw> {
    let prime = <[u8; FIELD_BYTES]>::from_hex(FIELD_PRIME_HEX).expect("the constant is 48 bytes of hex");
    bytes.chunks(FIELD_BYTES).all(|value| value < &prime[..]).then_some(()).ok_or(Flaw::CoordinateRange)
}

fn checked_g2(point: Option<G2Affine>) -> Result<G2Affine, Flaw> {
    match point.filter(|point| point.is_on_curve().into()).ok_or(Flaw::OffCurve)? {
        point if point.is_identity().into() => Err(Flaw::Infinity),
        point if point.is_torsion_free().into() => Ok(point),
        _ => Err(Flaw::OutsideSubgroup),
    }
}

/// Zenroom puts the real part of a coordinate first, and blst the imaginary part.
fn swap_halves(mut bytes: [u8; 4 * FIELD_BYTES]) -> [u8; 4 * FIELD_BYTES] {
    bytes.chunks_mut(2 * FIELD_BYTES).for_each(|coordinate| coordinate.rotate_left(FIELD_BYTES));
    bytes
}
