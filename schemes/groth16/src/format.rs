//! The curves and file formats, and telling the formats apart by content.

use std::fmt;

use crate::Error;
use crate::decode::trim_text;

/// The curve of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// Also known as alt_bn128 and, in arkworks, BN254.
    Bn128,
    Bls12_381,
}

/// The files that a key and its proofs come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Snarkjs,
    Zpie(ZpieLayout),
}

/// The layouts that ZPiE has used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZpieLayout {
    /// Version 0.2, the code of the ZPiE paper.
    Text2021,
    /// Version 0.4.
    Text2023,
    /// Version 0.5.
    Gmp2023,
    /// The current layout.
    Binary,
}

impl Format {
    pub(crate) fn of_key(key: &[u8]) -> Result<Self, Error> {
        let mut lines = trim_text(key).split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        match (key, lines.next().unwrap_or_default()) {
            ([0, 0, 0, 1, 1, ..], _) => Ok(Self::Zpie(ZpieLayout::Gmp2023)),
            ([1, rest @ ..], _) if rest.starts_with(&[0; 31]) => Ok(Self::Zpie(ZpieLayout::Binary)),
            (_, [b'{', ..]) => Ok(Self::Snarkjs),
            (_, b"1") if lines.next() == Some(b"-1") => Ok(Self::Zpie(ZpieLayout::Text2023)),
            (_, [b'0'..=b'9', rest @ ..]) if rest.contains(&b' ') => Ok(Self::Zpie(ZpieLayout::Text2021)),
            ([b'z', b'k', b'e', b'y', ..], _) => {
                Err(Error::malformed("key", "is a proving key; run `snarkjs zkey export verificationkey` on it"))
            }
            _ => Err(Error::malformed("key", "is not a verifying key of snarkjs (UTF-8 JSON) or of ZPiE")),
        }
    }
}

impl ZpieLayout {
    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text2021 | Self::Text2023)
    }
}

impl fmt::Display for Curve {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Bn128 => "BN128",
            Self::Bls12_381 => "BLS12-381",
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Snarkjs => "snarkjs",
            Self::Zpie(ZpieLayout::Text2021) => "zpie-text-2021",
            Self::Zpie(ZpieLayout::Text2023) => "zpie-text-2023",
            Self::Zpie(ZpieLayout::Gmp2023) => "zpie-gmp-2023",
            Self::Zpie(ZpieLayout::Binary) => "zpie-binary",
        })
    }
}
