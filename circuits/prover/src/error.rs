use crate::Lanes;

/// Why a circuit could not be prepared, stored or proved. No message contains a witness value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The statement is false, or an input is missing.
    #[error("the witness does not satisfy the circuit: {0}")]
    Unsatisfied(String),
    #[error("the prover does not support {0}")]
    Unsupported(String),
    #[error("the stored circuit is damaged: {0}")]
    Damaged(&'static str),
    #[error("the circuit cannot be stored: a gate or witness generator has no serializer")]
    NotSerializable,
    #[error("cannot get memory for the prover: {0}")]
    Memory(std::io::Error),
    /// Happens to about one proof in 2^44.
    #[error("a challenge fell on one of the few values that allow no proof; prove again")]
    UnluckyChallenge,
    #[error("the prover stopped on an internal fault")]
    Internal,
    #[error("SHOAL_LANES is {0:?}, but must be avx512, avx2, neon or scalar")]
    UnknownLanes(String),
    #[error("this processor has no {0} lanes; unset SHOAL_LANES to use the widest that it has")]
    UnavailableLanes(Lanes),
}

/// Turns a panic into an error. The library's decoders and accessors panic on some bad input.
pub(crate) fn contain<T>(on_panic: Error, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(Err(on_panic))
}
