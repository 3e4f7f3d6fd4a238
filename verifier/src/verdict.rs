use shoal_attest::Error;
pub use shoal_proto::verifier::v1::Verdict;

/// The verdict as the command line and the docs spell it, such as `too-few`.
pub fn verdict_name(verdict: Verdict) -> String {
    verdict.as_str_name().trim_start_matches("VERDICT_").to_lowercase().replace('_', "-")
}

/// The verdict on input that gave this error.
pub fn verdict_of(error: &Error) -> Verdict {
    match error {
        Error::Io { .. } | Error::Malformed(_) | Error::Usage(_) => Verdict::Malformed,
        Error::Invalid(_) | Error::CannotAttest(_) | Error::Component { .. } | Error::Prover(_) => Verdict::Invalid,
    }
}
