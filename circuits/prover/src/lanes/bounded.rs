//! Scalar arithmetic that also tracks the largest magnitude that vector limbs could have, on any input, and panics
//! where they could stop being exact. No kernel branches on its data, so one run covers every input of that shape.

use super::scalar::{Scalar, Wide};
use super::{Arithmetic, BLOCK, Block, Constant, Element, Stash, operator};

const LOADED: f64 = 1.74;
const REDUCED: f64 = 0.87;
const SUM_LIMIT: f64 = std::f64::consts::SQRT_2 * (1 << 20) as f64;
const PRODUCT_LIMIT: f64 = SUM_LIMIT / 8.0;
const STORE_LIMIT: f64 = SUM_LIMIT / 4.0;

#[derive(Clone, Copy)]
pub(crate) struct Bounded;

#[derive(Clone, Copy)]
pub(crate) struct Tracked {
    value: Wide,
    magnitude: f64,
}

fn tracked(value: Wide, magnitude: f64) -> Tracked {
    assert!(magnitude < SUM_LIMIT, "a sum could reach {magnitude}");
    Tracked { value, magnitude }
}

impl Arithmetic for Bounded {
    type Element = Tracked;

    const PARTS: usize = BLOCK;

    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    fn constant(self, constant: &Constant) -> Tracked {
        tracked(Scalar.constant(constant), REDUCED)
    }

    fn load(self, block: &Block, part: usize) -> Tracked {
        tracked(Scalar.load(block, part), LOADED)
    }

    fn load_centred(self, block: &Block, part: usize) -> Tracked {
        tracked(Scalar.load_centred(block, part), REDUCED)
    }

    fn store(self, element: Tracked, block: &mut Block, part: usize) {
        assert!(element.magnitude < STORE_LIMIT, "a stored element could reach {}", element.magnitude);
        Scalar.store(element.value, block, part);
    }

    fn stash(self, element: Tracked, stash: &mut Stash, part: usize) {
        Scalar.stash(element.value, stash, part);
        stash[1][part] = element.magnitude.to_bits();
    }

    fn unstash(self, stash: &Stash, part: usize) -> Tracked {
        tracked(Scalar.unstash(stash, part), f64::from_bits(stash[1][part]))
    }
}

impl Element for Tracked {
    type Sum = Self;

    fn start_sum(self, other: Self) -> Self {
        self * other
    }

    fn add_product(sum: Self, left: Self, right: Self) -> Self {
        sum + left * right
    }

    fn finish_sum(sum: Self) -> Self {
        assert!(sum.magnitude < PRODUCT_LIMIT, "a sum of products could reach {}", sum.magnitude);
        sum
    }

    fn square(self) -> Self {
        self * self
    }

    fn times(self, factor: i32) -> Self {
        tracked(self.value.times(factor), self.magnitude * f64::from(factor.abs()))
    }

    fn times_add(self, factor: i32, addend: Self) -> Self {
        self.times(factor) + addend
    }

    fn reduce(self) -> Self {
        tracked(self.value.reduce(), REDUCED)
    }
}

impl Tracked {
    #[inline(never)]
    fn plus(self, other: Self) -> Self {
        tracked(self.value + other.value, self.magnitude + other.magnitude)
    }

    #[inline(never)]
    fn product(self, other: Self) -> Self {
        let magnitude = self.magnitude * other.magnitude;
        assert!(magnitude < PRODUCT_LIMIT, "a product could reach {magnitude}");
        tracked(self.value * other.value, magnitude + 1.0)
    }
}

operator!(Add for Tracked, fn add(self, other) { self.plus(other) });
operator!(Sub for Tracked, fn sub(self, other) { self.plus(-other) });
operator!(Neg for Tracked, fn neg(self) { Self { value: -self.value, ..self } });
operator!(Mul for Tracked, fn mul(self, other) { self.product(other) });
