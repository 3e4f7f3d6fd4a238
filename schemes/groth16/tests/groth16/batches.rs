//! A batch gives each proof the verdict that it gets alone.

use ark_bls12_381::Bls12_381;
use ark_bn254::{Bn254, Fr, G1Affine};
use ark_ec::CurveGroup;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_groth16::export::Proof;
use shoal_groth16::{Engine, Format, MAX_BATCH};

use crate::fixture::{BINARY, Files, Setup, assert_invalid, assert_malformed};

fn finds_exactly_the_bad_proofs<E: Engine>(format: Format) {
    let mut setup = Setup::<E>::new(2);
    let key = setup.prepare(format).unwrap();
    let cases = [(0, 0.0), (1, 1.0), (8, 0.0), (9, 0.3), (17, 1.0), (64, 0.0), (70, 0.05), (41, 0.5)];
    for (seed, (size, bad_share)) in (0..).zip(cases) {
        let mut random = StdRng::seed_from_u64(seed);
        let (batch, is_good): (Vec<Files>, Vec<bool>) = (0..size)
            .map(|_| {
                let (mut proof, fault) =
                    (setup.prove(), random.random_bool(bad_share).then(|| random.random_range(0..4)));
                match fault {
                    Some(0) => proof.a = -proof.a,
                    Some(1) => proof.b = Default::default(),
                    Some(2) => proof.inputs.reverse(),
                    Some(_) => proof.inputs.clear(),
                    None => {}
                }
                (Files::new(&proof, format), fault.is_none())
            })
            .unzip();
        let submissions: Vec<_> = batch.iter().map(Files::submission).collect();
        let verdicts = key.verify_batch(&submissions).unwrap();
        assert_eq!(verdicts.iter().map(Result::is_ok).collect::<Vec<_>>(), is_good, "seed {seed}");
        assert_eq!(verdicts, submissions.iter().map(|item| key.verify(*item)).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn bad_proofs_are_found_on_both_curves() {
    finds_exactly_the_bad_proofs::<Bn254>(Format::Snarkjs);
    finds_exactly_the_bad_proofs::<Bls12_381>(BINARY);
}

#[test]
fn errors_that_cancel_in_a_plain_product_are_caught() {
    let mut setup = Setup::<Bn254>::new(1);
    let key = setup.prepare(BINARY).unwrap();
    let proof = setup.prove();
    let shift_c = |shift: G1Affine| Proof { c: (proof.c + shift).into_affine(), ..proof.clone() };
    let shift_input = |shift: i8| Proof { inputs: vec![proof.inputs[0] + Fr::from(shift)], ..proof.clone() };
    for pair in [[proof.a, -proof.a].map(shift_c), [1, -1].map(shift_input)] {
        let files = pair.map(|proof| Files::new(&proof, BINARY));
        for verdict in key.verify_batch(&files.each_ref().map(Files::submission)).unwrap() {
            assert_invalid(verdict, "does not hold");
        }
    }
}

#[test]
fn the_batch_limit_is_exact() {
    let mut setup = Setup::<Bn254>::new(0);
    let (key, files) = (setup.prepare(BINARY).unwrap(), Files::new(&setup.prove(), BINARY));
    let batch = vec![files.submission(); MAX_BATCH + 1];
    assert_eq!(key.verify_batch(&batch[1..]).unwrap(), vec![Ok(Vec::new()); MAX_BATCH]);
    assert_malformed(key.verify_batch(&batch), "batch: has 1025 proofs; the limit is 1024");
}
