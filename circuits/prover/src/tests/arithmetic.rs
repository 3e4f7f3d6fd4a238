use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::ops::Square;
use plonky2::field::types::{Field, PrimeField64};

use super::{EDGES, Words};
use crate::F;
use crate::lanes::bounded::Bounded;
use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, Element, centre, dispatch};

const OPERATIONS: usize = 12;

/// The last ones go as near as they can to the limits of the vector limbs.
#[inline(always)]
fn operate<A: Arithmetic>(arithmetic: A, left: u64, rights: &Block) -> [Block; OPERATIONS] {
    let mut stored = [[0; BLOCK]; OPERATIONS];
    for part in 0..A::PARTS {
        let (constant, centred) =
            (arithmetic.constant(&Constant::new(left)), arithmetic.load_centred(&[centre(left); BLOCK], part));
        let (left, right) = (arithmetic.load(&[left; BLOCK], part), arithmetic.load(rights, part));
        let results = [
            left + right,
            left - right,
            -right,
            left * right,
            right.square(),
            constant * right,
            centred * right,
            A::Element::finish_sum(A::Element::add_product(left.start_sum(right), right, right)),
            left.times_add(-213_000, right),
            left.times_add(851_000, right).reduce(),
            left.times(247) * right.times(-247),
            left.times_add(246, right).square(),
        ];
        for (result, block) in results.into_iter().zip(&mut stored) {
            arithmetic.store(result, block, part);
        }
    }
    stored
}

fn expected(left: F, right: F) -> [F; OPERATIONS] {
    let times = |factor| left * F::from_noncanonical_i64(factor);
    let product = left * right;
    [
        left + right,
        left - right,
        -right,
        product,
        right.square(),
        product,
        product,
        product + right.square(),
        times(-213_000) + right,
        times(851_000) + right,
        times(-247 * 247) * right,
        (times(246) + right).square(),
    ]
}

#[test]
fn field_operations_match_the_library_and_store_canonical_words() {
    let words: Vec<_> = EDGES.into_iter().chain(Words::new(1).take(240).into_iter().map(|word| word.0)).collect();
    for backend in Backend::all() {
        for &left in &words {
            for rights in words.as_chunks().0 {
                let results = dispatch!(backend, operate(left, rights));
                for (lane, &right) in rights.iter().enumerate() {
                    let expected = expected(GoldilocksField(left), GoldilocksField(right));
                    let expected = expected.map(|value| value.to_canonical_u64());
                    assert_eq!(results.map(|block| block[lane]), expected, "{backend:?} {left:#x} {right:#x}");
                }
            }
        }
    }
}

#[test]
#[should_panic(expected = "a product could reach")]
fn the_magnitude_check_notices_a_missing_reduction() {
    let _ = Bounded.load(&[0; BLOCK], 0).times(250).square();
}
