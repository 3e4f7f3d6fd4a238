use plonky2::field::types::Field;
use plonky2::fri::FriReductionStrategy;
use plonky2::gates::noop::NoopGate;
use plonky2::iop::witness::PartialWitness;
use plonky2::plonk::circuit_builder::CircuitBuilder;
use plonky2::plonk::circuit_data::CircuitConfig;

use super::gates::all_gates;
use crate::circuit::MAX_WIRES;
use crate::lanes::Backend;
use crate::witness::{Checks, Witness};
use crate::{C, Circuit, D, F};

#[test]
fn a_whole_proof_with_the_widest_gates_stays_within_the_limits_of_the_lanes() {
    let mut config = CircuitConfig::standard_recursion_config();
    (config.num_wires, config.num_routed_wires, config.num_challenges) = (MAX_WIRES, 160, 4);
    config.fri_config.reduction_strategy = FriReductionStrategy::Fixed(vec![4, 1]);
    let mut builder = CircuitBuilder::<F, D>::new(config.clone());
    // Every gate's constraints are computed at every point, whether or not a row uses the gate.
    all_gates(&config).into_iter().for_each(|gate| builder.add_gate_to_gate_set(gate));
    for _ in 0..50 {
        builder.add_gate(NoopGate, Vec::new());
    }
    let mut circuit = Circuit::new(builder.build::<C>()).unwrap();
    for backend in Backend::all() {
        circuit.backend = backend;
        circuit.verifier_data().verify(circuit.prove(PartialWitness::new()).unwrap()).unwrap();
    }
}

#[test]
fn blinding_rows_are_filled_afresh() {
    let mut config = CircuitConfig::standard_recursion_zk_config();
    config.fri_config.reduction_strategy = FriReductionStrategy::ConstantArityBits(1, 1);
    let circuit = Circuit::new(CircuitBuilder::<F, D>::new(config.clone()).build::<C>()).unwrap();
    let [first, second] =
        [(); 2].map(|()| Witness::generate(&circuit, &[], PartialWitness::new(), Checks::Refuse).unwrap());
    let is_blinded = |&row: &usize| {
        (0..config.num_wires).all(|wire| ![F::ZERO, second.wire(wire, row)].contains(&first.wire(wire, row)))
    };
    // More rows than the values that a proof opens of each wire.
    let opened = config.fri_config.num_query_rounds * (1 + D * circuit.common().fri_params.total_arities());
    assert!((0..circuit.common().degree()).filter(is_blinded).count() > opened);
}
