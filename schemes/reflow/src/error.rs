//! Why a file was refused.

use std::fmt::Display;

/// A refusal. The variant is the verdict, and the `Display` text is the reason. Neither holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file is missing, does not decode or exceeds a limit.
    #[error("{field}: {cause}")]
    Malformed { field: String, cause: String },
    /// The files decode, and a check fails.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn malformed(field: impl Display, cause: impl Display) -> Self {
        Self::Malformed { field: field.to_string(), cause: cause.to_string() }
    }
}

/// Fails with [`Error::Invalid`] unless `holds`.
pub(crate) fn ensure(holds: bool, reason: impl Display) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(reason.to_string())) }
}

pub(crate) fn check_limit(field: impl Display, count: usize, limit: usize, unit: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::malformed(field, format_args!("has {count} {unit}; the limit is {limit}")));
    }
    Ok(())
}
