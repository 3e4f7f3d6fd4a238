//! A vectorised, threaded prover for Plonky2 circuits. `docs/prover.md` explains how it works.
//!
//! The library builds the circuits, generates the witnesses and verifies the proofs. This crate does what lies between.

mod circuit;
mod commitment;
mod copies;
mod error;
mod fft;
mod fri;
mod gates;
mod lanes;
mod matrix;
mod merkle;
mod polynomials;
mod poseidon;
mod proof_of_work;
mod prove;
mod quotient;
mod storage;
#[cfg(test)]
mod tests;
mod witness;
mod workspace;

use plonky2::field::extension::quadratic::QuadraticExtension;
use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::hash::poseidon::PoseidonHash;
use plonky2::iop::challenger::Challenger;
use plonky2::plonk::config::PoseidonGoldilocksConfig;
use plonky2::plonk::proof::ProofWithPublicInputs;

pub use crate::circuit::Circuit;
pub use crate::error::Error;
pub use crate::lanes::Lanes;
pub use crate::poseidon::permute_batch;

/// The field of every circuit.
pub type F = GoldilocksField;
/// The hash configuration of every circuit.
pub type C = PoseidonGoldilocksConfig;
/// The degree of the extension field.
pub const D: usize = 2;
/// A proof with its public inputs.
pub type Proof = ProofWithPublicInputs<F, C, D>;

type Extension = QuadraticExtension<F>;
type Transcript = Challenger<F, PoseidonHash>;

/// A dishonest prover, for tests of what the verifier refuses.
pub mod danger {
    use plonky2::iop::target::Target;
    use plonky2::iop::witness::PartialWitness;

    use crate::error::contain;
    use crate::witness::{Checks, Witness};
    use crate::{Circuit, Error, F, Proof};

    /// Proves without checking the witness.
    ///
    /// The first value that a target or any copy of it is given stays: `overrides` come first, then `inputs` in the
    /// order of their targets, then the generators. Wires that no generator could fill are zero.
    pub fn prove_unchecked(
        circuit: &Circuit,
        inputs: PartialWitness<F>,
        overrides: &[(Target, F)],
    ) -> Result<Proof, Error> {
        contain(Error::Internal, || {
            crate::prove::prove(circuit, || Witness::generate(circuit, overrides, inputs, Checks::Skip))
        })
    }
}
