use std::collections::HashSet;

use plonky2::field::types::Field;
use plonky2::gates::arithmetic_base::ArithmeticGate;
use plonky2::gates::arithmetic_extension::ArithmeticExtensionGate;
use plonky2::gates::base_sum::BaseSumGate;
use plonky2::gates::constant::ConstantGate;
use plonky2::gates::coset_interpolation::CosetInterpolationGate;
use plonky2::gates::exponentiation::ExponentiationGate;
use plonky2::gates::gate::GateRef;
use plonky2::gates::multiplication_extension::MulExtensionGate;
use plonky2::gates::noop::NoopGate;
use plonky2::gates::poseidon::PoseidonGate;
use plonky2::gates::poseidon_mds::PoseidonMdsGate;
use plonky2::gates::public_input::PublicInputGate;
use plonky2::gates::random_access::RandomAccessGate;
use plonky2::gates::reducing::ReducingGate;
use plonky2::gates::reducing_extension::ReducingExtensionGate;
use plonky2::hash::hash_types::HashOut;
use plonky2::plonk::circuit_data::CircuitConfig;
use plonky2::plonk::vars::EvaluationVarsBaseBatch;

use super::Words;
use crate::gates::{Gate, Row};
use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, dispatch};
use crate::poseidon::TOGETHER;
use crate::{D, F};

/// Every supported gate, as large as `config` allows.
pub(super) fn all_gates(config: &CircuitConfig) -> Vec<GateRef<F, D>> {
    let (wires, routed) = (config.num_wires, config.num_routed_wires);
    let mut gates = vec![
        GateRef::new(NoopGate),
        GateRef::new(ConstantGate::new(config.num_constants)),
        GateRef::new(PublicInputGate),
        GateRef::new(ArithmeticGate::new_from_config(config)),
        GateRef::new(ArithmeticExtensionGate::new_from_config(config)),
        GateRef::new(MulExtensionGate::new_from_config(config)),
        GateRef::new(BaseSumGate::<2>::new_from_config::<F>(config)),
        GateRef::new(BaseSumGate::<2>::new(1)),
        GateRef::new(ReducingGate::new(ReducingGate::<D>::max_coeffs_len(wires, routed))),
        GateRef::new(ReducingExtensionGate::new(ReducingExtensionGate::<D>::max_coeffs_len(wires, routed))),
        GateRef::new(ExponentiationGate::new_from_config(config)),
        GateRef::new(PoseidonGate::new()),
        GateRef::new(PoseidonMdsGate::new()),
    ];
    gates.extend((1..=6).map(|bits| GateRef::new(RandomAccessGate::new_from_config(config, bits))));
    for (bits, degree) in [(1, 2), (2, 2), (2, 4), (3, 8), (4, 6), (5, 8)] {
        let mut gate = CosetInterpolationGate::new(bits);
        gate.degree = degree;
        gates.push(GateRef::new(gate));
    }
    gates
}

/// Eight points for each of the rows that are evaluated together.
type Column = [Block; TOGETHER];

#[inline(always)]
fn evaluate<A: Arithmetic>(arithmetic: A, gate: &Gate, inputs: [&[F]; 2], hash: &[Constant], outputs: &mut [Column]) {
    for part in 0..A::PARTS {
        let load = |values: &[F], row: usize| -> Vec<_> {
            let blocks = values.as_chunks::<BLOCK>().0.iter().skip(row).step_by(TOGETHER);
            blocks.map(|block| arithmetic.load(&block.map(|value| value.0), part)).collect()
        };
        let loaded: [_; TOGETHER] = std::array::from_fn(|row| inputs.map(|values| load(values, row)));
        let rows = loaded.each_ref().map(|[wires, constants]| Row { wires, constants });
        let mut constraints = vec![[arithmetic.zero(); TOGETHER]; outputs.len()];
        gate.evaluate(arithmetic, &rows, hash, &mut constraints);
        for (&constraint, block) in constraints.as_flattened().iter().zip(outputs.as_flattened_mut()) {
            arithmetic.store(constraint, block, part);
        }
    }
}

#[test]
fn every_gate_gives_the_constraints_of_the_library() {
    const POINTS: usize = TOGETHER * BLOCK;

    let config = CircuitConfig::standard_recursion_config();
    let mut words = Words::new(5);
    let mut kinds = HashSet::new();
    for original in all_gates(&config) {
        let (wires, constants) = (words.take(config.num_wires * POINTS), words.take(config.num_constants * POINTS));
        let hash = HashOut::from_vec(words.take(4));
        let expected =
            original.0.eval_unfiltered_base_batch(EvaluationVarsBaseBatch::new(POINTS, &constants, &wires, &hash));
        let gate = Gate::recognise(&original).unwrap();
        kinds.insert(std::mem::discriminant(&gate));
        for backend in Backend::all() {
            let mut outputs = vec![Column::default(); original.0.num_constraints()];
            dispatch!(backend, evaluate(&gate, [&wires, &constants], &hash.elements.map(Constant::from), &mut outputs));
            let outputs = outputs.as_flattened().as_flattened().iter().map(|&word| F::from_canonical_u64(word));
            assert!(outputs.eq(expected.iter().copied()), "{backend:?} {}", original.0.id());
        }
    }
    assert_eq!(kinds.len(), 13);
}
