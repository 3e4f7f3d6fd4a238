use plonky2::field::ops::Square;
use std::sync::Arc;

use plonky2::field::types::Field;
use plonky2::gates::base_sum::BaseSumGate;
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use plonky2::plonk::circuit_data::CircuitConfig;
use shoal_prover::danger::prove_unchecked;
use shoal_prover::{C, Circuit, Error, F};

use crate::{Builder, SECRET, Sample, hiding, plain};

fn assert_refused(circuit: &Circuit, inputs: PartialWitness<F>) {
    let error = circuit.prove(inputs.clone()).unwrap_err();
    assert!(matches!(error, Error::Unsatisfied(_)), "{error}");
    let text = format!("{error} {error:?}");
    assert!(text.split(|character: char| !character.is_ascii_digit()).all(|number| number.len() < 6), "{text}");
    let forged = prove_unchecked(circuit, inputs, &[]).unwrap();
    assert!(circuit.verifier_data().verify(forged).is_err());
}

#[test]
fn a_false_statement_is_an_error_and_a_forced_proof_of_it_is_refused() {
    for config in [plain(), hiding()] {
        let sample = Sample::new(config);
        let too_long = SECRET << 8;
        assert_refused(&sample.circuit, sample.inputs(SECRET, F::from_canonical_u64(SECRET + 1)));
        assert_refused(&sample.circuit, sample.inputs(too_long, F::from_canonical_u64(too_long).square()));
        assert_refused(&sample.circuit, sample.inputs(0, F::ZERO));
        assert_refused(&sample.circuit, PartialWitness::new());
    }
}

#[test]
fn a_broken_gate_that_no_generator_notices_is_an_error() {
    let mut builder = Builder::new(plain());
    let mut inputs = PartialWitness::new();
    // No generator fills the first row here, so nothing conflicts with a wrong value in it.
    let row = builder.add_gate(plonky2::gates::public_input::PublicInputGate, Vec::new());
    inputs.set_target(Target::wire(row, 0), F::from_canonical_u64(SECRET)).unwrap();
    let circuit = Circuit::new(builder.build::<C>()).unwrap();
    assert!(circuit.prove(inputs.clone()).unwrap_err().to_string().contains("a gate's constraint"));
    assert_refused(&circuit, inputs);
}

#[test]
fn the_dishonest_prover_fails_only_because_of_its_overrides() {
    let sample = Sample::new(plain());
    let verify = |overrides: &[_]| {
        sample
            .circuit
            .verifier_data()
            .verify(prove_unchecked(&sample.circuit, sample.honest_inputs(), overrides).unwrap())
    };
    assert!(verify(&[]).is_ok());
    assert!(verify(&[(sample.digest, F::ONE)]).is_err());
    assert!(verify(&[(sample.secret, F::ONE)]).is_err());
}

#[test]
fn a_target_of_another_circuit_is_an_error() {
    let sample = Sample::new(plain());
    let mut inputs = sample.honest_inputs();
    inputs.set_target(Target::VirtualTarget { index: 1 << 20 }, F::ONE).unwrap();
    assert!(sample.circuit.prove(inputs).unwrap_err().to_string().contains("not part of the circuit"));
}

#[test]
fn unsupported_circuits_are_refused_by_name() {
    let refusal = |config: CircuitConfig, fill: fn(&mut Builder)| {
        let mut builder = Builder::new(config);
        fill(&mut builder);
        Circuit::new(builder.build::<C>()).unwrap_err().to_string()
    };
    let mut other_rate = plain();
    other_rate.fri_config.rate_bits = 4;
    assert!(refusal(other_rate, |_| {}).contains("4 rate bits"));
    assert!(refusal(CircuitConfig { max_quotient_degree_factor: 7, ..plain() }, |_| {}).contains("factor of 7"));
    assert!(refusal(CircuitConfig { num_wires: 300, ..plain() }, |_| {}).contains("300 wires"));
    let base_four = |builder: &mut Builder| _ = builder.add_gate(BaseSumGate::<4>::new(3), Vec::new());
    assert!(refusal(plain(), base_four).contains("the gate BaseSumGate"));
    let lookup = |builder: &mut Builder| {
        let (table, input) = (builder.add_lookup_table_from_pairs(Arc::new(vec![(0, 1)])), builder.zero());
        builder.add_lookup_from_index(input, table);
    };
    assert!(refusal(plain(), lookup).contains("lookup tables"));
}
