//! The pieces that the circuits are made of. They use only the library's gates.

pub mod hash;
pub mod hints;
pub mod point;
pub mod quintic;
pub mod schnorr;
#[cfg(test)]
mod tests;

pub type Builder = plonky2::plonk::circuit_builder::CircuitBuilder<shoal_prover::F, { shoal_prover::D }>;
