//! The sponge of [`crate::sponge`] and the trees of [`shoal_attest::merkle`], in a circuit.

use std::array::from_fn;

use plonky2::hash::hashing::PlonkyPermutation;
use plonky2::hash::poseidon::{PoseidonHash, PoseidonPermutation};
use plonky2::iop::target::{BoolTarget, Target};
use plonky2::plonk::config::AlgebraicHasher;
use shoal_attest::hashing::Domain;
use shoal_attest::merkle::Shape;

use super::Builder;
use crate::rules::Rule;
use crate::sponge::{RATE, WIDTH, initial_state};

pub type DigestTarget = [Target; 4];

/// A hash's inputs, each under the rule that it is part of that hash.
pub type Preimage<'a> = [(Rule, &'a [Target])];

/// The first `N` elements of the hash of the concatenated inputs.
pub fn hash<const N: usize>(builder: &mut Builder, domain: Domain, inputs: &Preimage) -> [Target; N] {
    let input: Vec<Target> = inputs.iter().flat_map(|(rule, targets)| rule.bind(builder, targets.to_vec())).collect();
    let keep_order = builder._false();
    absorb(builder, domain, &input, keep_order)
}

/// The root above `leaf`. This also constrains `index` to be a position in the tree.
pub fn merkle_root(
    builder: &mut Builder,
    shape: Shape,
    leaf: DigestTarget,
    index: Target,
    siblings: &[DigestTarget],
) -> DigestTarget {
    assert_eq!(siblings.len(), shape.depth);
    let is_right_child = builder.split_le(index, shape.depth);
    (siblings.iter().zip(is_right_child))
        .fold(leaf, |node, (sibling, swap)| absorb(builder, shape.domain, &[node, *sibling].concat(), swap))
}

/// `swap` exchanges the halves of each block.
fn absorb<const N: usize>(builder: &mut Builder, domain: Domain, input: &[Target], swap: BoolTarget) -> [Target; N] {
    const { assert!(N <= RATE) };
    let mut state: [Target; WIDTH] = initial_state(domain, input.len()).map(|value| builder.constant(value));
    for block in input.chunks(RATE) {
        state[..block.len()].copy_from_slice(block);
        let output = PoseidonHash::permute_swapped(PoseidonPermutation::new(state), swap, builder);
        state.copy_from_slice(output.as_ref());
    }
    from_fn(|index| state[index])
}
