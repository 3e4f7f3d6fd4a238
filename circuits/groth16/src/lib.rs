//! The Groth16 back end.
