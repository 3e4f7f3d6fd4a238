//! Goldilocks arithmetic in double-precision lanes, exact throughout.
//!
//! With B = 2^32 the prime is B² − B + 1. An element is two signed integer limbs, `low + high·B`, and B² = B − 1.
//! A double holds a limb with 21 bits to spare, so sums and small multiples need no carries. A fused multiply-add
//! splits the product of two limbs exactly at B, and the halves fold straight back into two limbs.
//!
//! Limbs are held divided by B, so that a carry is a rounding. In those units the magnitude of an element is
//! √(low² + low·high + high²), and neither limb exceeds 1.16 times it:
//!
//! | operation | needs             | gives        |
//! |-----------|-------------------|--------------|
//! | load      |                   | 1.74         |
//! | reduce    |                   | 0.87         |
//! | x + y     | x + y < 2^20.5    | x + y        |
//! | x · y     | x · y < 2^17.5    | x · y + 1    |
//! | Σ x · y   | Σ x · y < 2^17.5  | Σ (x · y + 1) |
//! | store     | x < 2^18.5        |              |

use fearless_simd::prelude::*;
use fearless_simd::u64x8;
use plonky2::field::types::Field64;

use super::{Arithmetic, BLOCK, Block, Constant, Element, Stash, Tile, operator};
use crate::F;

const BASE: f64 = (1u64 << 32) as f64;
/// The integer 1 as a limb.
const UNIT: f64 = 1.0 / BASE;
/// Doubles from here to twice this are one `UNIT` apart, so their low bits spell a limb.
const ALIGNED: f64 = (1 << 20) as f64;
/// Adding this to anything below 2^19, of either sign, rounds it to a whole number of units.
const ROUNDER: f64 = 1.5 * ALIGNED;

pub(super) const fn centred_limbs(word: u64) -> [f64; 2] {
    [word as u32 as f64 * UNIT - 0.5, (word >> 32) as u32 as f64 * UNIT - 0.5]
}

/// The arithmetic of an instruction set whose multiply-add is fused.
#[derive(Clone, Copy)]
pub(crate) struct Vector<S>(pub(crate) S);

#[derive(Clone, Copy)]
pub(crate) struct Limbs<S: Simd> {
    low: S::f64s,
    high: S::f64s,
}

impl<S: Simd> Vector<S> {
    #[inline(always)]
    fn words(self, block: &Block, part: usize) -> S::u64s {
        S::u64s::from_slice(self.0, &block[Self::lanes(part)])
    }

    #[inline(always)]
    fn lanes(part: usize) -> std::ops::Range<usize> {
        let start = part % Self::PARTS * S::u64s::LEN;
        start..start + S::u64s::LEN
    }

    #[inline(always)]
    fn halves(self, words: S::u64s, offset: f64) -> Limbs<S> {
        let low: S::f64s = (words & u64::from(u32::MAX) | ALIGNED.to_bits()).bitcast();
        let high: S::f64s = (words >> 32 | ALIGNED.to_bits()).bitcast();
        Limbs { low: low - (ALIGNED + offset), high: high - (ALIGNED + offset) }
    }
}

impl<S: Simd> Arithmetic for Vector<S> {
    type Element = Limbs<S>;

    const PARTS: usize = BLOCK / S::u64s::LEN;

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        self.0.vectorize(kernel)
    }

    #[inline(always)]
    fn constant(self, constant: &Constant) -> Limbs<S> {
        Limbs { low: S::f64s::splat(self.0, constant.limbs[0]), high: S::f64s::splat(self.0, constant.limbs[1]) }
    }

    #[inline(always)]
    fn load(self, block: &Block, part: usize) -> Limbs<S> {
        self.halves(self.words(block, part), 0.0)
    }

    #[inline(always)]
    fn load_centred(self, block: &Block, part: usize) -> Limbs<S> {
        self.halves(self.words(block, part), 0.5)
    }

    #[inline(always)]
    fn store(self, element: Limbs<S>, block: &mut Block, part: usize) {
        // After this carry the integer `low + high·B` lies between −p and p.
        let Limbs { low, high } = element.carry_high();
        let negative = high.mul_add(BASE, low).simd_lt(0.0);
        // The second rounder is lowered so that, once shifted, it cancels the bits of the first.
        let low: S::u64s = (low + ROUNDER).bitcast();
        let high: S::u64s = (high + (ROUNDER - (ROUNDER.to_bits() >> 32) as f64 * UNIT)).bitcast();
        let words = low + (high << 32);
        negative.select(words + F::ORDER, words).store_slice(&mut block[Self::lanes(part)]);
    }

    #[inline(always)]
    fn stash(self, element: Limbs<S>, stash: &mut Stash, part: usize) {
        element.low.bitcast::<S::u64s>().store_slice(&mut stash[0][Self::lanes(part)]);
        element.high.bitcast::<S::u64s>().store_slice(&mut stash[1][Self::lanes(part)]);
    }

    #[inline(always)]
    fn unstash(self, stash: &Stash, part: usize) -> Limbs<S> {
        Limbs { low: self.words(&stash[0], part).bitcast(), high: self.words(&stash[1], part).bitcast() }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn prefetch(self, blocks: &[Block]) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

        fearless_simd::kernel!(
            #[inline(always)]
            fn prefetch(_level: Sse2, block: &Block) {
                _mm_prefetch::<_MM_HINT_T1>(block.as_ptr().cast());
            }
        );
        if let Some(level) = self.0.level().as_sse2() {
            for block in blocks {
                prefetch(level, block);
            }
        }
    }

    /// Three perfect shuffles.
    #[inline(always)]
    fn transpose(self, tile: &mut Tile) {
        let mut rows = [u64x8::splat(self.0, 0); BLOCK];
        for (row, block) in rows.iter_mut().zip(&*tile) {
            *row = u64x8::load_array_ref(self.0, block);
        }
        for _ in 0..BLOCK.ilog2() {
            let before = rows;
            for pair in 0..BLOCK / 2 {
                (rows[2 * pair], rows[2 * pair + 1]) = before[pair].interleave(before[BLOCK / 2 + pair]);
            }
        }
        for (row, block) in rows.iter().zip(tile) {
            row.store_array(block);
        }
    }
}

/// An exact product of two limbs, or a sum of them: `remainder + quotient·B`.
#[derive(Clone, Copy)]
pub(crate) struct Product<S: Simd> {
    /// B times too small to be a limb.
    remainder: S::f64s,
    /// The quotient plus [`ROUNDER`].
    rounded: S::f64s,
}

impl<S: Simd> Product<S> {
    #[inline(always)]
    fn of(left: S::f64s, right: S::f64s) -> Self {
        let rounded = left.mul_add(right, ROUNDER);
        Self { remainder: left.mul_sub(right, rounded - ROUNDER), rounded }
    }

    #[inline(always)]
    fn plus(self, left: S::f64s, right: S::f64s) -> Self {
        let rounded = left.mul_add(right, self.rounded);
        Self { remainder: self.remainder + left.mul_sub(right, rounded - self.rounded), rounded }
    }

    #[inline(always)]
    fn quotient(self) -> S::f64s {
        self.rounded - ROUNDER
    }
}

impl<S: Simd> Limbs<S> {
    #[inline(always)]
    fn carry_high(self) -> Self {
        let carry = self.high.round_ties_even();
        Self { low: carry.mul_add(-UNIT, self.low), high: carry.mul_add(UNIT - 1.0, self.high) }
    }
}

impl<S: Simd> Element for Limbs<S> {
    /// Karatsuba's three products: of the low limbs, of the high limbs, and of their sums.
    type Sum = [Product<S>; 3];

    #[inline(always)]
    fn start_sum(self, other: Self) -> Self::Sum {
        let sums = Product::of(self.low + self.high, other.low + other.high);
        [Product::of(self.low, other.low), Product::of(self.high, other.high), sums]
    }

    #[inline(always)]
    fn add_product([lows, highs, sums]: Self::Sum, left: Self, right: Self) -> Self::Sum {
        let sums = sums.plus(left.low + left.high, right.low + right.high);
        [lows.plus(left.low, right.low), highs.plus(left.high, right.high), sums]
    }

    /// lows·(1 − B) − highs + sums·B.
    #[inline(always)]
    fn finish_sum([lows, highs, sums]: Self::Sum) -> Self {
        let shared = lows.remainder.mul_sub(BASE, sums.quotient());
        Self {
            low: shared - highs.remainder.mul_sub(BASE, lows.quotient()),
            high: sums.remainder.mul_sub(BASE, highs.quotient()) - shared,
        }
    }

    /// (l + hB)² = (l − h)(l + h) + h(2l + h)·B.
    #[inline(always)]
    fn square(self) -> Self {
        let sum = self.low + self.high;
        let low = Product::<S>::of(self.low - self.high, sum);
        let high = Product::<S>::of(self.high, sum + self.low);
        Self {
            low: low.remainder.mul_sub(BASE, high.quotient()),
            high: high.remainder.mul_add(BASE, low.quotient() + high.quotient()),
        }
    }

    #[inline(always)]
    fn times(self, factor: i32) -> Self {
        Self { low: self.low * f64::from(factor), high: self.high * f64::from(factor) }
    }

    #[inline(always)]
    fn times_add(self, factor: i32, addend: Self) -> Self {
        let factor = f64::from(factor);
        Self { low: self.low.mul_add(factor, addend.low), high: self.high.mul_add(factor, addend.high) }
    }

    #[inline(always)]
    fn reduce(self) -> Self {
        let carry = self.low.round_ties_even();
        let Self { low, high } = Self { low: self.low - carry, high: self.high }.carry_high();
        Self { low, high: carry.mul_add(UNIT, high) }
    }
}

operator!(<S: Simd> Add for Limbs<S>, fn add(self, other) {
    Self { low: self.low + other.low, high: self.high + other.high }
});

operator!(<S: Simd> Sub for Limbs<S>, fn sub(self, other) {
    Self { low: self.low - other.low, high: self.high - other.high }
});

operator!(<S: Simd> Neg for Limbs<S>, fn neg(self) { Self { low: -self.low, high: -self.high } });

operator!(<S: Simd> Mul for Limbs<S>, fn mul(self, other) { Self::finish_sum(self.start_sum(other)) });
