//! EPID's hashes to scalars and to the curve. None has a length prefix or a domain tag.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256, Sha384, Sha512, Sha512_256};

use crate::error::{Error, ErrorKind::Malformed};
use crate::math::{Encoding, Fq, G1, Scalar, reduce_digest};

/// The discriminant is the code in a group's id.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum HashAlgorithm {
    Sha256 = 0,
    Sha384 = 1,
    Sha512 = 2,
    Sha512_256 = 3,
}

/// A point hashed from bytes, with the counter at which it was found.
pub(crate) struct HashedPoint {
    pub(crate) point: G1,
    pub(crate) counter: u32,
}

impl HashAlgorithm {
    pub const ALL: [Self; 4] = [Self::Sha256, Self::Sha384, Self::Sha512, Self::Sha512_256];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
            Self::Sha512_256 => "sha512-256",
        }
    }

    fn with_digest<T>(self, parts: &[&[u8]], finish: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Sha256 => finish(&digest::<Sha256>(parts)),
            Self::Sha384 => finish(&digest::<Sha384>(parts)),
            Self::Sha512 => finish(&digest::<Sha512>(parts)),
            Self::Sha512_256 => finish(&digest::<Sha512_256>(parts)),
        }
    }

    pub(crate) fn to_scalar(self, parts: &[&[u8]]) -> Scalar {
        self.with_digest(parts, reduce_digest)
    }

    /// Tries counters in turn, so its time depends on `data`, which must be public.
    pub(crate) fn to_point(self, field: &str, data: &[u8]) -> Result<HashedPoint, Error> {
        const LAST_COUNTER: u32 = 50;
        let attempt = |counter: u32| {
            let x = self.with_digest(&[&counter.to_be_bytes(), data], Fq::from_digest);
            let y = G1::curve_equation(x).square_root()?;
            // The SDK takes the root that is even in Montgomery form, not the even root.
            let y = if y.is_odd_in_montgomery_form() { -y } else { y };
            Some(HashedPoint { point: G1::from_affine(x, y)?, counter })
        };
        (0..=LAST_COUNTER).find_map(attempt).ok_or_else(|| Malformed.at(field, "hashes to no point of the curve"))
    }

    /// The challenge that responses answer. In the split form a TPM mixes its own nonce into the stored one.
    pub(crate) fn working_challenge(self, stored: &Scalar, nonce: Option<&[u8; 32]>) -> Scalar {
        let padding: &[u8] = match self {
            Self::Sha256 | Self::Sha512_256 => &[],
            Self::Sha384 => &[0; 16],
            Self::Sha512 => &[0; 32],
        };
        nonce.map_or(*stored, |nonce| self.to_scalar(&[nonce, padding, &stored.encode()]))
    }
}

pub(crate) fn digest<Hash: Digest>(parts: &[&[u8]]) -> sha2::digest::Output<Hash> {
    parts.iter().fold(Hash::new(), Hash::chain_update).finalize()
}

impl fmt::Display for HashAlgorithm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for HashAlgorithm {
    type Err = Error;

    /// Ignores case and punctuation, so the SDK's `SHA-512/256` is understood too.
    fn from_str(text: &str) -> Result<Self, Error> {
        let plain = |name: &str| name.replace(['-', '_', '/'], "").to_ascii_lowercase();
        let names = || Self::ALL.map(Self::name).join(", ");
        let found = Self::ALL.into_iter().find(|hash| plain(hash.name()) == plain(text.trim()));
        // The text is not echoed: a service would repeat it, however long, for each item of a batch.
        found.ok_or_else(|| Malformed.at("hash", format!("is none of {}", names())))
    }
}
