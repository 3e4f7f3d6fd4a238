use std::collections::HashSet;
use std::process::Command;

use plonky2::field::types::Field;
use plonky2::fri::FriReductionStrategy::{ConstantArityBits, Fixed};
use plonky2::fri::oracle::SALT_SIZE;
use plonky2::gates::noop::NoopGate;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use shoal_prover::{C, Circuit, F, Lanes, Proof};

use crate::{Builder, Sample, hiding, plain};

fn prove_on(lanes: Lanes, circuit: &mut Circuit, inputs: PartialWitness<F>) -> Proof {
    circuit.set_lanes(lanes).unwrap();
    let proof = circuit.prove(inputs).unwrap();
    circuit.verifier_data().verify(proof.clone()).unwrap();
    proof
}

#[test]
fn a_hiding_proof_and_a_recursive_proof_of_it_verify_at_every_width() {
    let mut inner = Sample::new(hiding());
    let (inner_data, inputs) = (inner.circuit.verifier_data(), inner.honest_inputs());
    let mut builder = Builder::new(plain());
    let proof_target = builder.add_virtual_proof_with_pis(&inner_data.common);
    let key = builder.constant_verifier_data(&inner_data.verifier_only);
    builder.verify_proof::<C>(&proof_target, &key, &inner_data.common);
    builder.register_public_inputs(&proof_target.public_inputs);
    let mut outer = Circuit::new(builder.build::<C>()).unwrap();

    for lanes in Lanes::available() {
        let proof = prove_on(lanes, &mut inner.circuit, inputs.clone());
        let mut outer_inputs = PartialWitness::new();
        outer_inputs.set_proof_with_pis_target(&proof_target, &proof).unwrap();
        assert_eq!(prove_on(lanes, &mut outer, outer_inputs).public_inputs, proof.public_inputs);
    }
}

#[test]
fn other_sizes_caps_arities_and_wire_counts_verify() {
    let cases = [
        (0, 4, Fixed(vec![]), 80, 2),
        (2, 0, Fixed(vec![1, 1]), 80, 1),
        (6, 2, Fixed(vec![3]), 37, 3),
        (60, 3, Fixed(vec![1, 2, 3]), 80, 2),
        (200, 6, Fixed(vec![5]), 100, 2),
        (1000, 1, ConstantArityBits(2, 2), 80, 2),
    ];
    for (rows, cap_height, strategy, routed_wires, challenges) in cases {
        let mut config = plain();
        (config.fri_config.cap_height, config.fri_config.reduction_strategy) = (cap_height, strategy);
        (config.num_routed_wires, config.num_challenges) = (routed_wires, challenges);
        (config.fri_config.num_query_rounds, config.fri_config.proof_of_work_bits) = (31, 8);
        let mut builder = Builder::new(config);
        for _ in 0..rows {
            builder.add_gate(NoopGate, Vec::new());
        }
        let mut circuit = Circuit::new(builder.build::<C>()).unwrap();
        for lanes in Lanes::available() {
            assert!(prove_on(lanes, &mut circuit, PartialWitness::new()).public_inputs.is_empty());
        }
    }
}

#[test]
fn every_secret_leaf_ends_in_fresh_salt() {
    let sample = Sample::new(hiding());
    let common = sample.circuit.verifier_data().common;
    let widths = [common.config.num_wires, common.partial_products_range().end, 8 * common.config.num_challenges];
    // Two queries may fall on one leaf, so leaves are gathered first.
    let mut leaves = HashSet::new();
    for _ in 0..2 {
        for round in sample.circuit.prove(sample.honest_inputs()).unwrap().proof.opening_proof.query_round_proofs {
            for ((leaf, _), width) in round.initial_trees_proof.evals_proofs.into_iter().skip(1).zip(widths) {
                assert_eq!(leaf.len(), width + SALT_SIZE);
                leaves.insert(leaf);
            }
        }
    }
    let salts: HashSet<_> = leaves.iter().flat_map(|leaf| &leaf[leaf.len() - SALT_SIZE..]).collect();
    assert!(leaves.len() > widths.len() * common.config.fri_config.num_query_rounds);
    assert_eq!(salts.len(), leaves.len() * SALT_SIZE);
    assert!(!salts.contains(&F::ZERO));
}

/// Runs itself again in a process with each value of the variable, to print what was selected there.
#[test]
fn the_environment_selects_the_lanes() {
    if std::env::var_os("REPORT_LANES").is_some() {
        let circuit = Circuit::new(Builder::new(plain()).build::<C>());
        return println!(
            "<{}>",
            circuit.and(Lanes::selected()).map_or_else(|error| error.to_string(), |lanes| lanes.to_string())
        );
    }
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    let widest = Lanes::available().next().unwrap();
    let cases = [
        ("", format!("<{widest}>")),
        ("scalar", "<scalar>".into()),
        ("sse", "<SHOAL_LANES is \"sse\", but must be".into()),
        (foreign, format!("<this processor has no {foreign} lanes")),
    ];
    for (value, expected) in cases {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["the_environment_selects_the_lanes", "--nocapture"])
            .env("REPORT_LANES", "1")
            .env("SHOAL_LANES", value);
        let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(printed.contains(&expected), "{printed}");
    }
}
