//! Why a key or a proof was refused.

use std::fmt::Display;

/// A refusal. The variant is the verdict, and the `Display` text is the reason.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file does not decode, exceeds a limit, or is a key that anyone can forge proofs for.
    #[error("{field}: {cause}")]
    Malformed { field: String, cause: String },
    /// The files decode, but do not prove the statement.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn malformed(field: impl Display, cause: impl Display) -> Self {
        Self::Malformed { field: field.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn failed_equation() -> Self {
        Self::Invalid("the proof does not hold for this key and these public inputs".into())
    }
}

/// Names the field that a decoding failure belongs to.
pub(crate) trait InField<T> {
    fn in_field(self, field: impl Display) -> Result<T, Error>;
}

impl<T, Cause: Display> InField<T> for Result<T, Cause> {
    fn in_field(self, field: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::malformed(field, cause))
    }
}

pub(crate) fn check_limit(field: &str, count: usize, limit: usize, unit: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::malformed(field, format_args!("has {count} {unit}; the limit is {limit}")));
    }
    Ok(())
}
