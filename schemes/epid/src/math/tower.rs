//! The extension fields: Fq2 = Fq[u]/(u² + 1), Fq6 = Fq2[v]/(v³ - 2 - u) and Fq12 = Fq6[z]/(z² - v).
//!
//! Each holds its coefficients from the constant term up. Products use Karatsuba's method.

use std::array;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::LazyLock;

use crypto_bigint::{Choice, U256};

use super::field::Field;
use super::fq::Fq;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fq2(pub(super) Fq, pub(super) Fq);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fq6(Fq2, Fq2, Fq2);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fq12(Fq6, Fq6);

macro_rules! coefficientwise {
    ($field:ident: $($index:tt),+) => {
        impl Add for $field {
            type Output = Self;

            #[inline]
            fn add(self, other: Self) -> Self {
                Self($(self.$index + other.$index),+)
            }
        }

        impl Sub for $field {
            type Output = Self;

            #[inline]
            fn sub(self, other: Self) -> Self {
                Self($(self.$index - other.$index),+)
            }
        }

        impl Neg for $field {
            type Output = Self;

            #[inline]
            fn neg(self) -> Self {
                Self($(-self.$index),+)
            }
        }
    };
}

coefficientwise!(Fq2: 0, 1);
coefficientwise!(Fq6: 0, 1, 2);

/// Entry `n` is the factor that the Frobenius map puts on zⁿ.
pub(super) static FROBENIUS: LazyLock<[Fq2; 6]> = LazyLock::new(|| {
    // (prime - 1) / 6
    const EXPONENT: U256 = U256::from_be_hex("2AAAAAAAAAAA2822367BA86527BD9B6FD77A10FF2DC401C07886DCF9F2788803");
    let factor = Fq2::ONE.times_nonresidue().power(&EXPONENT);
    array::from_fn(|degree| factor.power(&U256::from_u64(degree as u64)))
});

impl Fq2 {
    pub(super) fn conjugate(self) -> Self {
        Self(self.0, -self.1)
    }

    pub(super) fn scaled(self, factor: Fq) -> Self {
        Self(self.0 * factor, self.1 * factor)
    }

    /// Multiplies by 2 + u.
    fn times_nonresidue(self) -> Self {
        Self(self.0.doubled() - self.1, self.1.doubled() + self.0)
    }
}

impl Mul for Fq2 {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let (low, high) = (self.0 * other.0, self.1 * other.1);
        Self(low - high, (self.0 + self.1) * (other.0 + other.1) - low - high)
    }
}

impl Field for Fq2 {
    const ZERO: Self = Self(Fq::ZERO, Fq::ZERO);
    const ONE: Self = Self(Fq::ONE, Fq::ZERO);

    fn squared(self) -> Self {
        Self((self.0 + self.1) * (self.0 - self.1), (self.0 * self.1).doubled())
    }

    fn inverse(self) -> Self {
        self.conjugate().scaled((self.0.squared() + self.1.squared()).inverse())
    }

    fn equals_zero(&self) -> Choice {
        self.0.equals_zero().and(self.1.equals_zero())
    }

    fn assign_if(&mut self, other: &Self, choice: Choice) {
        self.0.assign_if(&other.0, choice);
        self.1.assign_if(&other.1, choice);
    }
}

impl Fq6 {
    fn times_v(self) -> Self {
        Self(self.2.times_nonresidue(), self.0, self.1)
    }

    /// Multiplies by `constant + linear·v`.
    fn times_linear(self, constant: Fq2, linear: Fq2) -> Self {
        let (low, middle) = (self.0 * constant, self.1 * linear);
        Self(
            low + (self.2 * linear).times_nonresidue(),
            (self.0 + self.1) * (constant + linear) - low - middle,
            middle + self.2 * constant,
        )
    }

    fn inverse(self) -> Self {
        let low = self.0.squared() - (self.1 * self.2).times_nonresidue();
        let middle = self.2.squared().times_nonresidue() - self.0 * self.1;
        let high = self.1.squared() - self.0 * self.2;
        let factor = (self.0 * low + (self.2 * middle + self.1 * high).times_nonresidue()).inverse();
        Self(low * factor, middle * factor, high * factor)
    }
}

impl Mul for Fq6 {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let (low, middle, high) = (self.0 * other.0, self.1 * other.1, self.2 * other.2);
        Self(
            low + ((self.1 + self.2) * (other.1 + other.2) - middle - high).times_nonresidue(),
            (self.0 + self.1) * (other.0 + other.1) - low - middle + high.times_nonresidue(),
            (self.0 + self.2) * (other.0 + other.2) - low - high + middle,
        )
    }
}

impl Fq12 {
    pub(super) const ONE: Self = Self(Fq6(Fq2::ONE, Fq2::ZERO, Fq2::ZERO), Fq6(Fq2::ZERO, Fq2::ZERO, Fq2::ZERO));

    /// The coefficients of 1, v, v², z, vz and v²z.
    pub(super) fn coefficients(self) -> [Fq2; 6] {
        let Self(even, odd) = self;
        [even.0, even.1, even.2, odd.0, odd.1, odd.2]
    }

    /// In the cyclotomic subgroup, this is the inverse.
    pub(super) fn conjugate(self) -> Self {
        Self(self.0, -self.1)
    }

    pub(super) fn squared(self) -> Self {
        let cross = self.0 * self.1;
        Self((self.0 + self.1) * (self.0 + self.1.times_v()) - cross - cross.times_v(), cross + cross)
    }

    pub(super) fn inverse(self) -> Self {
        let factor = (self.0 * self.0 - (self.1 * self.1).times_v()).inverse();
        Self(self.0 * factor, -(self.1 * factor))
    }

    /// Multiplies by `1 + linear·z + cubic·z³`.
    pub(super) fn times_line(self, linear: Fq2, cubic: Fq2) -> Self {
        Self(self.0 + self.1.times_linear(linear, cubic).times_v(), self.1 + self.0.times_linear(linear, cubic))
    }

    /// Raises to the field prime.
    pub(super) fn frobenius(self) -> Self {
        let map = |half: Fq6, degree: usize| {
            Fq6(
                half.0.conjugate() * FROBENIUS[degree],
                half.1.conjugate() * FROBENIUS[degree + 2],
                half.2.conjugate() * FROBENIUS[degree + 4],
            )
        };
        Self(map(self.0, 0), map(self.1, 1))
    }

    /// Granger and Scott's squaring, which holds only in the cyclotomic subgroup.
    pub(super) fn cyclotomic_squared(self) -> Self {
        let square_in_fq4 = |low: Fq2, high: Fq2| {
            let (low_square, high_square) = (low.squared(), high.squared());
            (low_square + high_square.times_nonresidue(), (low + high).squared() - low_square - high_square)
        };
        let new_even = |square: Fq2, old: Fq2| (square - old).doubled() + square;
        let new_odd = |square: Fq2, old: Fq2| (square + old).doubled() + square;

        let Self(even, odd) = self;
        let first = square_in_fq4(even.0, odd.1);
        let second = square_in_fq4(odd.0, even.2);
        let third = square_in_fq4(even.1, odd.2);
        Self(
            Fq6(new_even(first.0, even.0), new_even(second.0, even.1), new_even(third.0, even.2)),
            Fq6(new_odd(third.1.times_nonresidue(), odd.0), new_odd(first.1, odd.1), new_odd(second.1, odd.2)),
        )
    }
}

impl Mul for Fq12 {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let (low, high) = (self.0 * other.0, self.1 * other.1);
        Self(low + high.times_v(), (self.0 + self.1) * (other.0 + other.1) - low - high)
    }
}
