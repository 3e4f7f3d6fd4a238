//! Merkle trees of a fixed depth, filled from the left.

use crate::Digest;
use crate::backend::Backend;
use crate::hashing::{Domain, Word};

/// Stands for any empty subtree. Nobody knows a preimage of it.
const EMPTY: Digest = [0; 32];

/// The depth of a tree and the domain of its inner nodes, which the circuits share.
#[derive(Clone, Copy)]
pub struct Shape {
    pub depth: usize,
    pub domain: Domain,
}

impl Shape {
    /// The manufacturers' keys that are active in a round.
    pub const ROSTER: Self = Self { depth: 6, domain: Domain::RosterNode };
    /// The runs of serials that are not revoked.
    pub const GAPS: Self = Self { depth: 18, domain: Domain::GapNode };
    /// A device's commitments to its responses, one for each round.
    pub const RESPONSES: Self = Self { depth: 20, domain: Domain::ResponseNode };

    pub const fn capacity(self) -> usize {
        1 << self.depth
    }
}

/// The position of a leaf, and its siblings from the bottom up.
#[derive(Clone)]
pub struct Path {
    pub index: usize,
    pub siblings: Vec<Digest>,
}

pub struct Tree {
    /// From the leaves up to the root.
    layers: Vec<Vec<Digest>>,
}

impl Tree {
    pub fn new(backend: &dyn Backend, shape: Shape, leaves: Vec<Digest>) -> Self {
        assert!(leaves.len() <= shape.capacity(), "callers bound their lists by the tree's capacity");
        let mut layers = vec![leaves];
        for level in 0..shape.depth {
            let mut words: Vec<Word> = layers[level].iter().copied().map(Word::Block).collect();
            words.resize(words.len().next_multiple_of(2), Word::Block(EMPTY));
            layers.push(backend.hash_each(shape.domain, 2, &words));
        }
        Self { layers }
    }

    pub fn root(&self) -> Digest {
        self.node(self.layers.len() - 1, 0)
    }

    /// The nodes that lie this many levels above the leaves.
    pub fn layer(&self, level: usize) -> &[Digest] {
        &self.layers[level]
    }

    pub fn path(&self, index: usize) -> Path {
        let siblings = (0..self.layers.len() - 1).map(|level| self.node(level, (index >> level) ^ 1)).collect();
        Path { index, siblings }
    }

    fn node(&self, level: usize, index: usize) -> Digest {
        self.layers[level].get(index).copied().unwrap_or(EMPTY)
    }
}
