//! The three circuits.
//!
//! [`attestation`] proves the statement in zero knowledge, and its proof never leaves the device. [`wrapper`] verifies
//! that proof and hashes its tag to the group. [`merge`] verifies two proofs of the wrapper or of itself. The last two
//! have one shape and the same public inputs, a [`claim`], so that one verifier takes either.
//!
//! Each circuit allocates its inputs before anything else. Their positions then follow from that step alone, and need not
//! be stored with the built circuit.

pub mod attestation;
pub mod claim;
pub mod merge;
pub mod wrapper;

use plonky2::fri::FriReductionStrategy;
use plonky2::gates::noop::NoopGate;
use plonky2::gates::poseidon::PoseidonGate;
use plonky2::plonk::circuit_data::{CircuitConfig, CircuitData, CommonCircuitData};
use shoal_prover::{C, D, F};

use crate::gadgets::Builder;

pub type Built = CircuitData<F, C, D>;
pub type Shape = CommonCircuitData<F, D>;

/// The library's standard parameters, with a third challenge: two leave the copy constraints at 89 bits.
fn base_config() -> CircuitConfig {
    let num_wires = plonky2::gates::gate::Gate::<F, D>::num_wires(&PoseidonGate::<F, D>::new());
    CircuitConfig { num_wires, num_challenges: 3, ..CircuitConfig::standard_recursion_config() }
}

/// To keep the merge within 2¹³ rows, proof of work stands in for one query. FRI's bits stay the same.
pub fn bundle_config() -> CircuitConfig {
    let mut config = base_config();
    config.fri_config.num_query_rounds -= 1;
    config.fri_config.proof_of_work_bits += config.fri_config.rate_bits as u32;
    config
}

/// Blinding must cover every value that FRI opens. Folding by two opens the fewest, which keeps the circuit to 2¹² rows.
pub fn attestation_config() -> CircuitConfig {
    let mut config = CircuitConfig { zero_knowledge: true, ..base_config() };
    config.fri_config.reduction_strategy = FriReductionStrategy::ConstantArityBits(1, 2);
    config
}

/// Builds a circuit so that it has exactly this shape.
pub fn build_in_shape(mut builder: Builder, shape: &Shape) -> Built {
    shape.gates.iter().for_each(|gate| builder.add_gate_to_gate_set(gate.clone()));
    while builder.num_gates() <= shape.degree() / 2 {
        builder.add_gate(NoopGate, Vec::new());
    }
    let built = builder.build();
    assert!(built.common == *shape, "the circuit has outgrown the shape that bundles share");
    built
}
