//! The library's Merkle trees, with one of the eight top subtrees in each lane.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::hash::hash_types::{HashOut, NUM_HASH_OUT_ELTS};
use plonky2::hash::merkle_proofs::MerkleProof;
use plonky2::hash::merkle_tree::MerkleCap;
use plonky2::hash::poseidon::{PoseidonHash, SPONGE_RATE};
use plonky2::plonk::config::Hasher;
use rayon::prelude::*;

use crate::fft::RATE_BITS;
use crate::lanes::{Arithmetic, BLOCK, Backend, Block, Constant, dispatch};
use crate::matrix::Matrix;
use crate::poseidon::{TOGETHER, WIDTH, permute};
use crate::{Error, F};

pub(crate) type Cap = MerkleCap<F, PoseidonHash>;
pub(crate) type Path = MerkleProof<F, PoseidonHash>;

type Digests = [Block; NUM_HASH_OUT_ELTS];

/// About a tenth of a millisecond of hashing.
const PERMUTATIONS_PER_TASK: usize = 128;

/// What a tree's leaves hold: element e of row r is `elements[e][r * step]`.
pub(crate) struct Leaves<'a> {
    pub(crate) elements: Vec<&'a [Block]>,
    pub(crate) step: usize,
    pub(crate) rows: usize,
}

impl Leaves<'_> {
    pub(crate) fn get(&self, leaf: usize) -> Vec<F> {
        let (lane, row) = (leaf / self.rows, leaf % self.rows);
        self.elements.iter().map(|element| GoldilocksField(element[row * self.step][lane])).collect()
    }
}

pub(crate) struct Tree {
    /// One column of [`Digests`]. Node k has the children 2k and 2k + 1, and the leaves are the second half.
    pub(crate) nodes: Matrix,
}

impl Tree {
    pub(crate) fn blank(rows: usize) -> Result<Self, Error> {
        Ok(Self { nodes: Matrix::new(1, 2 * rows * NUM_HASH_OUT_ELTS)? })
    }

    pub(crate) fn new(backend: Backend, leaves: &Leaves) -> Result<Self, Error> {
        let mut tree = Self::blank(leaves.rows)?;
        let (mut above, mut level) = tree.nodes.column_mut(0).as_chunks_mut().0.split_at_mut(leaves.rows);
        // The library puts a leaf's length in the capacity, which keeps leaves and inner nodes apart.
        hash_level(backend, leaves, leaves.elements.len() as u64 + 1, level);
        while level.len() > 1 {
            let rows = level.len() / 2;
            let children = level.as_flattened();
            let elements = (0..SPONGE_RATE).map(|element| &children[element..]).collect();
            let parents;
            (above, parents) = above.split_at_mut(rows);
            hash_level(backend, &Leaves { elements, step: SPONGE_RATE, rows }, 0, parents);
            level = parents;
        }
        Ok(tree)
    }

    pub(crate) fn cap(&self, height: usize) -> Cap {
        MerkleCap((0..1 << height).map(|index| self.node(height, index)).collect())
    }

    pub(crate) fn path(&self, leaf: usize, cap_height: usize) -> Path {
        let height = (self.digests().len() / 2).ilog2() as usize + RATE_BITS;
        let siblings = (cap_height + 1..=height).rev().map(|depth| self.node(depth, (leaf >> (height - depth)) ^ 1));
        MerkleProof { siblings: siblings.collect() }
    }

    fn node(&self, depth: usize, index: usize) -> HashOut<F> {
        let Some(depth_in_lane) = depth.checked_sub(RATE_BITS) else {
            return PoseidonHash::two_to_one(self.node(depth + 1, 2 * index), self.node(depth + 1, 2 * index + 1));
        };
        let rows = 1 << depth_in_lane;
        HashOut { elements: self.digests()[rows + index % rows].map(|block| GoldilocksField(block[index / rows])) }
    }

    fn digests(&self) -> &[Digests] {
        self.nodes.column(0).as_chunks().0
    }
}

fn hash_level(backend: Backend, inputs: &Leaves, capacity: u64, digests: &mut [Digests]) {
    let rows_per_task =
        PERMUTATIONS_PER_TASK.div_ceil(inputs.elements.len().div_ceil(SPONGE_RATE)).next_multiple_of(BLOCK);
    digests.par_chunks_mut(rows_per_task).with_max_len(8).enumerate().for_each(|(task, digests)| {
        dispatch!(backend, hash_rows(inputs, &Constant::new(capacity), task * rows_per_task, digests));
    });
}

#[inline(always)]
fn hash_rows<A: Arithmetic>(
    arithmetic: A,
    inputs: &Leaves,
    capacity: &Constant,
    first_row: usize,
    digests: &mut [Digests],
) {
    let vectors = digests.len() * A::PARTS;
    for first in (0..vectors).step_by(TOGETHER) {
        let mut states = [[arithmetic.zero(); WIDTH]; TOGETHER];
        let states_in_use = TOGETHER.min(vectors - first);
        for state in &mut states {
            state[SPONGE_RATE] = arithmetic.constant(capacity);
        }
        for elements in inputs.elements.chunks(SPONGE_RATE) {
            for (vector, state) in (first..).zip(&mut states[..states_in_use]) {
                let row = first_row + vector / A::PARTS;
                for (word, element) in state.iter_mut().zip(elements) {
                    *word = arithmetic.load(&element[row * inputs.step], vector % A::PARTS);
                    if let Some(ahead) = element.get((row + TOGETHER) * inputs.step) {
                        arithmetic.prefetch(ahead);
                    }
                }
            }
            permute(arithmetic, &mut states);
        }
        for (vector, state) in (first..).zip(&states[..states_in_use]) {
            for (word, block) in state.iter().zip(&mut digests[vector / A::PARTS]) {
                arithmetic.store(*word, block, vector % A::PARTS);
            }
        }
    }
}
