//! One element at a time, in integers, for processors without fused multiply-add in vectors.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::{Field, Field64, PrimeField64};

use super::{Arithmetic, BLOCK, Block, CENTRE, Constant, Element, Stash, operator};
use crate::F;

#[derive(Clone, Copy)]
pub(crate) struct Scalar;

/// A signed integer that stands for its residue. Kernels keep to the vector limits, so it stays below 2^86.
#[derive(Clone, Copy)]
pub(crate) struct Wide(i128);

impl Wide {
    #[inline(always)]
    pub(super) fn residue(self) -> F {
        let positive = self.0 + (i128::from(F::ORDER) << 30);
        F::from_noncanonical_u96((positive as u64, (positive >> 64) as u32))
    }

    #[inline(always)]
    fn of(value: F) -> Self {
        Self(value.0.into())
    }
}

impl Arithmetic for Scalar {
    type Element = Wide;

    const PARTS: usize = BLOCK;

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline(always)]
    fn constant(self, constant: &Constant) -> Wide {
        Wide(constant.word.into())
    }

    #[inline(always)]
    fn load(self, block: &Block, part: usize) -> Wide {
        Wide(block[part].into())
    }

    #[inline(always)]
    fn load_centred(self, block: &Block, part: usize) -> Wide {
        Wide::of(GoldilocksField(block[part]) - GoldilocksField(CENTRE))
    }

    #[inline(always)]
    fn store(self, element: Wide, block: &mut Block, part: usize) {
        block[part] = element.residue().to_canonical_u64();
    }

    #[inline(always)]
    fn stash(self, element: Wide, stash: &mut Stash, part: usize) {
        stash[0][part] = element.residue().0;
    }

    #[inline(always)]
    fn unstash(self, stash: &Stash, part: usize) -> Wide {
        self.load(&stash[0], part)
    }
}

impl Element for Wide {
    type Sum = Self;

    #[inline(always)]
    fn start_sum(self, other: Self) -> Self {
        self * other
    }

    #[inline(always)]
    fn add_product(sum: Self, left: Self, right: Self) -> Self {
        sum + left * right
    }

    #[inline(always)]
    fn finish_sum(sum: Self) -> Self {
        sum
    }

    #[inline(always)]
    fn square(self) -> Self {
        self * self
    }

    #[inline(always)]
    fn times(self, factor: i32) -> Self {
        Self(self.0 * i128::from(factor))
    }

    #[inline(always)]
    fn times_add(self, factor: i32, addend: Self) -> Self {
        self.times(factor) + addend
    }

    #[inline(always)]
    fn reduce(self) -> Self {
        Self::of(self.residue())
    }
}

operator!(Add for Wide, fn add(self, other) { Self(self.0 + other.0) });
operator!(Sub for Wide, fn sub(self, other) { Self(self.0 - other.0) });
operator!(Neg for Wide, fn neg(self) { Self(-self.0) });
operator!(Mul for Wide, fn mul(self, other) { Self::of(self.operand() * other.operand()) });

impl Wide {
    /// Most operands are known to fit a word, and then the test is compiled away.
    #[inline(always)]
    fn operand(self) -> F {
        u64::try_from(self.0).map_or_else(|_| self.residue(), GoldilocksField)
    }
}
