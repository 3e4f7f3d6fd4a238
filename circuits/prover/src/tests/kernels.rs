use plonky2::field::extension::quadratic::QuadraticExtension;
use plonky2::field::polynomial::{PolynomialCoeffs, PolynomialValues};
use plonky2::field::types::Field;
use plonky2::fri::oracle::PolynomialBatch;
use plonky2::hash::poseidon::Poseidon;

use super::{EDGES, Words};
use crate::commitment::Commitment;
use crate::fft::{Domain, MAX_ROW_BITS, Points, RATE_BITS};
use crate::lanes::{BLOCK, Backend};
use crate::polynomials::Polynomials;
use crate::poseidon::{WIDTH, permute_batch_on};
use crate::workspace::Workspace;
use crate::{C, D, F};

#[test]
fn the_permutation_matches_the_library_for_any_batch_size() {
    let mut words = Words::new(2);
    let mut states: Vec<_> = EDGES.iter().map(|&edge| [F::from_noncanonical_u64(edge); WIDTH]).collect();
    states.extend_from_slice(words.take(2000 * WIDTH).as_chunks().0);
    let expected: Vec<_> = states.iter().map(|&state| F::poseidon(state)).collect();
    for backend in Backend::all() {
        for count in [0, 1, 7, 32, 33, states.len()] {
            let mut permuted = states[..count].to_vec();
            permute_batch_on(backend, &mut permuted);
            assert!(permuted == expected[..count], "{backend:?}, {count} states");
        }
    }
}

#[test]
fn transforms_and_evaluations_match_the_library_at_every_size() {
    let mut words = Words::new(3);
    for row_bits in 1..=MAX_ROW_BITS {
        let values = words.take(1 << row_bits);
        let expected = PolynomialValues::new(values.clone()).ifft();
        let point = QuadraticExtension([words.next(), words.next()]);
        let expected_at_point = expected.to_extension::<D>().eval(point);
        for backend in Backend::all() {
            let case = format!("{backend:?}, 2^{row_bits} rows");
            let domain = Domain::new(backend, row_bits).unwrap();
            let mut batch = Polynomials::zero(1, domain.rows).unwrap();
            batch.set_values(&domain, |_, row| values[row]).unwrap();
            assert!((0..domain.rows).all(|degree| batch.coefficient(0, degree) == expected.coeffs[degree]), "{case}");
            assert_eq!(batch.evaluate_at(backend, point), [expected_at_point], "{case}");

            let coset = row_bits % BLOCK;
            let mut workspace = Workspace::new(&domain, &[1]).unwrap();
            let [extended] = workspace.evaluate(&domain, Points::Coset(coset), [&batch]).unwrap();
            for (row, value) in expected.coset_fft(domain.shifts[coset]).values.into_iter().enumerate() {
                let position = domain.reverse(row);
                assert_eq!(F::from_canonical_u64(extended.get(0, position / BLOCK)[position % BLOCK]), value, "{case}");
            }
        }
    }
}

#[test]
fn caps_leaves_and_paths_match_the_library() {
    let mut words = Words::new(4);
    for (row_bits, count, cap_height) in [(1, 1, 0), (2, 4, 5), (3, 8, 2), (4, 9, 3), (8, 20, 4), (5, 135, 1)] {
        let columns: Vec<_> = (0..count).map(|_| PolynomialCoeffs::new(words.take(1 << row_bits))).collect();
        let timing = &mut Default::default();
        let expected =
            PolynomialBatch::<F, C, D>::from_coeffs(columns.clone(), RATE_BITS, false, cap_height, timing, None);
        let expected = expected.merkle_tree;
        let leaves: Vec<_> = (0..expected.leaves.len()).step_by(7).collect();
        for backend in Backend::all() {
            let domain = Domain::new(backend, row_bits).unwrap();
            let batch = Polynomials::from_coefficients(count, domain.rows, |index, row| columns[index].coeffs[row]);
            let mut workspace = Workspace::new(&domain, &[count]).unwrap();
            let commitment = Commitment::new(&domain, &mut workspace, [batch.unwrap()], false).unwrap();
            assert_eq!(commitment.tree.cap(cap_height), expected.cap, "{backend:?}, {count} polynomials");
            let expected: Vec<_> =
                leaves.iter().map(|&leaf| (expected.get(leaf).to_vec(), expected.prove(leaf))).collect();
            assert!(commitment.open(&domain, &leaves, cap_height) == expected, "{backend:?}, {count} polynomials");
        }
    }
}
