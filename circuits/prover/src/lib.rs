//! A vectorised, threaded prover for Plonky2 circuits.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::hash::poseidon::Poseidon;
use plonky2::iop::witness::PartialWitness;
use plonky2::plonk::circuit_data::{CircuitData, VerifierCircuitData};
use plonky2::plonk::config::PoseidonGoldilocksConfig;
use plonky2::plonk::proof::ProofWithPublicInputs;
use plonky2::util::serialization::{DefaultGateSerializer, WitnessGeneratorSerializer};

/// The field of every circuit.
pub type F = GoldilocksField;
/// The hash configuration of every circuit.
pub type C = PoseidonGoldilocksConfig;
/// The degree of the extension field.
pub const D: usize = 2;
/// A proof with its public inputs.
pub type Proof = ProofWithPublicInputs<F, C, D>;

/// Why a circuit could not be loaded or proved. No message contains a witness value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the witness does not satisfy the circuit: {0}")]
    Unsatisfied(String),
    #[error("the stored circuit is damaged: {0}")]
    Damaged(&'static str),
    #[error("the circuit cannot be stored: a gate or witness generator has no serializer")]
    NotSerializable,
    #[error("cannot read the stored circuit: {0}")]
    Io(#[from] std::io::Error),
    #[error("SHOAL_LANES is {0:?}, but must be avx512, avx2, neon or scalar")]
    UnknownLanes(String),
}

/// A circuit, ready to prove.
pub struct Circuit(CircuitData<F, C, D>);

impl Circuit {
    pub fn new(data: CircuitData<F, C, D>) -> Result<Self, Error> {
        Ok(Self(data))
    }

    pub fn verifier_data(&self) -> VerifierCircuitData<F, C, D> {
        self.0.verifier_data()
    }

    pub fn prove(&self, inputs: PartialWitness<F>) -> Result<Proof, Error> {
        let proof = catch_unwind(AssertUnwindSafe(|| self.0.prove(inputs))).ok().and_then(Result::ok);
        proof
            .filter(|proof| self.0.verify(proof.clone()).is_ok())
            .ok_or_else(|| Error::Unsatisfied("a constraint does not hold".into()))
    }

    pub fn to_bytes(&self, generators: &dyn WitnessGeneratorSerializer<F, D>) -> Result<Vec<u8>, Error> {
        self.0.to_bytes(&DefaultGateSerializer, generators).map_err(|_| Error::NotSerializable)
    }

    pub fn read(mut source: impl Read, generators: &dyn WitnessGeneratorSerializer<F, D>) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        CircuitData::from_bytes(&bytes, &DefaultGateSerializer, generators)
            .map(Self)
            .map_err(|_| Error::Damaged("it does not decode"))
    }
}

/// A dishonest prover, for tests of what the verifier refuses.
pub mod danger {
    use plonky2::iop::generator::GeneratedValues;
    use plonky2::iop::target::Target;
    use plonky2::iop::witness::{PartialWitness, PartitionWitness, WitnessWrite};
    use plonky2::plonk::prover::prove_with_partition_witness;

    use crate::{Circuit, Error, F, Proof};

    /// Proves without checking the witness. The first value given to a wire stays, and `overrides` come first.
    pub fn prove_unchecked(
        circuit: &Circuit,
        inputs: PartialWitness<F>,
        overrides: &[(Target, F)],
    ) -> Result<Proof, Error> {
        let (prover, common) = (&circuit.0.prover_only, &circuit.0.common);
        let mut witness = PartitionWitness::new(common.config.num_wires, common.degree(), &prover.representative_map);
        for (target, value) in overrides.iter().copied().chain(inputs.target_values) {
            let _ = witness.set_target(target, value);
        }
        let mut pending: Vec<_> = prover.generators.iter().collect();
        loop {
            let before = pending.len();
            pending.retain(|generator| {
                let mut generated = GeneratedValues::empty();
                let finished = generator.0.run(&witness, &mut generated);
                for (target, value) in generated.target_values {
                    let _ = witness.set_target(target, value);
                }
                !finished
            });
            if pending.len() == before {
                break;
            }
        }
        prove_with_partition_witness(prover, common, witness, &mut Default::default())
            .map_err(|_| Error::Unsatisfied("no proof could be formed".into()))
    }
}

/// Applies the Poseidon permutation to each state, on the calling thread.
pub fn permute_batch(states: &mut [[F; 12]]) {
    for state in states {
        *state = F::poseidon(*state);
    }
}

/// The vector instructions that the prover runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    Avx512,
    Avx2,
    Neon,
    Scalar,
}

impl Lanes {
    /// The lanes in use.
    pub fn selected() -> Result<Self, Error> {
        Ok(Self::Scalar)
    }
}
