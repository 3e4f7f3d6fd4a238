//! The unit of proving time: the library's own prover, on a standard circuit of 2¹³ rows that verifies two proofs.

use std::time::Duration;

use anyhow::{Result, ensure};
use plonky2::gates::noop::NoopGate;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use plonky2::plonk::circuit_builder::CircuitBuilder;
use plonky2::plonk::circuit_data::{CircuitConfig, CircuitData};
use shoal_prover::{C, D, F};

use crate::figure::cpu_clock;

const DEGREE_BITS: usize = 13;

pub struct Yardstick {
    circuit: CircuitData<F, C, D>,
    inputs: PartialWitness<F>,
}

impl Yardstick {
    pub fn build() -> Result<Self> {
        let mut builder = CircuitBuilder::<F, D>::new(CircuitConfig::standard_recursion_config());
        while builder.num_gates() <= 1 << (DEGREE_BITS - 1) {
            builder.add_gate(NoopGate, Vec::new());
        }
        let empty = Self { circuit: builder.build(), inputs: PartialWitness::new() };
        // The second level verifies proofs that use all the gates of a recursive circuit, as a merge does.
        let yardstick = empty.verified_twice()?.verified_twice()?;
        ensure!(yardstick.circuit.common.degree_bits() == DEGREE_BITS, "the yardstick has the wrong size");
        Ok(yardstick)
    }

    fn verified_twice(&self) -> Result<Self> {
        let (proof, inner) = (self.circuit.prove(self.inputs.clone())?, &self.circuit);
        let (mut builder, mut inputs) =
            (CircuitBuilder::new(CircuitConfig::standard_recursion_config()), PartialWitness::new());
        for _ in 0..2 {
            let target = builder.add_virtual_proof_with_pis(&inner.common);
            let key = builder.add_virtual_verifier_data(inner.common.config.fri_config.cap_height);
            builder.verify_proof::<C>(&target, &key, &inner.common);
            inputs.set_proof_with_pis_target(&target, &proof)?;
            inputs.set_verifier_data_target(&key, &inner.verifier_only)?;
        }
        Ok(Self { circuit: builder.build(), inputs })
    }

    pub fn measure_once(&self) -> Result<Duration> {
        let (inputs, started) = (self.inputs.clone(), cpu_clock());
        self.circuit.prove(inputs)?;
        Ok(cpu_clock() - started)
    }

    /// The median of three proofs.
    pub fn measure(&self) -> Result<Duration> {
        let mut times = [self.measure_once()?, self.measure_once()?, self.measure_once()?];
        times.sort();
        Ok(times[1])
    }
}
