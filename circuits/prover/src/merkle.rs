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

/// One element of many hash inputs: that of row r is `blocks[r * step]`.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a> {
    pub(crate) blocks: &'a [Block],
    pub(crate) step: usize,
}

pub(crate) struct Tree {
    /// One column of [`Digests`]. Node k has the children 2k and 2k + 1, and the leaves are the second half.
    pub(crate) nodes: Matrix,
}

impl Tree {
    pub(crate) fn blank(rows: usize) -> Result<Self, Error> {
        Ok(Self { nodes: Matrix::new(1, 2 * rows * NUM_HASH_OUT_ELTS)? })
    }

    /// From leaves that lie as the tree does, one coset to a lane.
    pub(crate) fn new(backend: Backend, rows: usize, leaves: &[Strided]) -> Result<Self, Error> {
        let mut tree = Self::blank(rows)?;
        hash_level(backend, leaves, leaf_capacity(leaves), &mut tree.digests_mut()[rows..]);
        tree.hash_inner_nodes(backend);
        Ok(tree)
    }

    /// Hashes the leaves of one coset, which lie eight neighbours to a block.
    pub(crate) fn hash_coset(&mut self, backend: Backend, coset: usize, leaves: &[Strided]) {
        let (rows, tiles_per_task) = (self.digests().len() / 2, rows_per_task(leaves));
        let tasks = self.digests_mut()[rows..].par_chunks_mut(tiles_per_task * BLOCK).with_max_len(1);
        tasks.enumerate().for_each(|(task, nodes)| {
            let mut digests = vec![Digests::default(); nodes.len().div_ceil(BLOCK)];
            hash(backend, leaves, leaf_capacity(leaves), task * tiles_per_task, &mut digests);
            for (position, node) in nodes.iter_mut().enumerate() {
                for (word, digests) in node.iter_mut().zip(&digests[position / BLOCK]) {
                    word[coset] = digests[position % BLOCK];
                }
            }
        });
    }

    pub(crate) fn hash_inner_nodes(&mut self, backend: Backend) {
        let nodes = self.digests_mut();
        let mut rows = nodes.len() / 4;
        while rows > 0 {
            let (parents, children) = nodes[rows..].split_at_mut(rows);
            let children: [_; SPONGE_RATE] =
                std::array::from_fn(|word| Strided { blocks: &children.as_flattened()[word..], step: SPONGE_RATE });
            hash_level(backend, &children, 0, parents);
            rows /= 2;
        }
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

    fn digests_mut(&mut self) -> &mut [Digests] {
        self.nodes.column_mut(0).as_chunks_mut().0
    }
}

/// The library puts a leaf's length in the capacity, which keeps leaves and inner nodes apart.
fn leaf_capacity(leaves: &[Strided]) -> u64 {
    leaves.len() as u64 + 1
}

fn rows_per_task(inputs: &[Strided]) -> usize {
    PERMUTATIONS_PER_TASK.div_ceil(inputs.len().div_ceil(SPONGE_RATE)).next_multiple_of(TOGETHER)
}

fn hash_level(backend: Backend, inputs: &[Strided], capacity: u64, digests: &mut [Digests]) {
    let rows_per_task = rows_per_task(inputs);
    let tasks = digests.par_chunks_mut(rows_per_task).with_max_len(1).enumerate();
    tasks.for_each(|(task, digests)| hash(backend, inputs, capacity, task * rows_per_task, digests));
}

fn hash(backend: Backend, inputs: &[Strided], capacity: u64, first_row: usize, digests: &mut [Digests]) {
    dispatch!(backend, hash_rows(inputs, &Constant::new(capacity), first_row, digests));
}

#[inline(always)]
fn hash_rows<A: Arithmetic>(
    arithmetic: A,
    inputs: &[Strided],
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
        for inputs in inputs.chunks(SPONGE_RATE) {
            for (vector, state) in (first..).zip(&mut states[..states_in_use]) {
                let row = first_row + vector / A::PARTS;
                for (word, input) in state.iter_mut().zip(inputs) {
                    *word = arithmetic.load(&input.blocks[row * input.step], vector % A::PARTS);
                    let ahead = (row + TOGETHER) * input.step;
                    arithmetic.prefetch(input.blocks.get(ahead..ahead + 1).unwrap_or_default());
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
