//! The Plonky2 back end: attestation and merge circuits over the curve ecGFp5.
