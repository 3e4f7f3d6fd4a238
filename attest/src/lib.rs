//! The attestation scheme without proofs: rounds, policy, credentials, enrolment and trusted components.
