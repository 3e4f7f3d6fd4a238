//! Every kernel against the library, on every backend that this processor has and on worst-case magnitudes.

mod arithmetic;
mod gates;
mod kernels;
mod proofs;

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::Field64;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::F;

/// Words at which carries and reductions turn, canonical or not.
const EDGES: [u64; 16] = [
    0,
    1,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) - 1,
    1 << 32,
    0x7fff_ffff_7fff_ffff,
    0x7fff_ffff_8000_0000,
    0x7fff_ffff_8000_0001,
    1 << 63,
    0x8000_0000_8000_0000,
    0xffff_fffe_ffff_ffff,
    F::ORDER - 1,
    F::ORDER,
    F::ORDER + 1,
    u64::MAX,
];

/// Random words, a quarter of them from the edges.
struct Words(StdRng);

impl Words {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        Self(StdRng::seed_from_u64(seed))
    }

    fn next(&mut self) -> F {
        let edge = EDGES.get(self.0.random_range(0..4 * EDGES.len()));
        GoldilocksField(edge.copied().unwrap_or_else(|| self.0.random()))
    }

    fn take(&mut self, count: usize) -> Vec<F> {
        (0..count).map(|_| self.next()).collect()
    }
}
