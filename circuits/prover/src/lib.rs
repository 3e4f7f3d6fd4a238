//! A vectorised, threaded prover for Plonky2 circuits.
