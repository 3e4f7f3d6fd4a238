use std::array::from_fn;
use std::ops::{Add, Neg};
use std::sync::LazyLock;

use crypto_bigint::{CtSelect, U320};
use plonky2::field::types::Field;
use shoal_prover::F;

use super::Quintic;

pub struct Coefficients {
    pub a: Quintic,
    pub b: Quintic,
    /// The x of the one point of order two.
    torsion_x: Quintic,
    a_squared: Quintic,
    thrice_b: Quintic,
}

/// Substituting x − 2/3 for x turns y² = x³ + 2x² + 263z·x into the short form.
pub static COEFFICIENTS: LazyLock<Coefficients> = LazyLock::new(|| {
    let number = F::from_canonical_u16;
    let linear = Quintic([F::ZERO, number(263), F::ZERO, F::ZERO, F::ZERO]);
    let shift = F::TWO / number(3);
    let a = linear - Quintic::from_base(F::TWO * shift);
    let b = Quintic::from_base(number(16) / number(27)) - linear.scale(shift);
    Coefficients { a, b, torsion_x: Quintic::from_base(shift), a_squared: a.square(), thrice_b: b.scale(number(3)) }
});

/// A point other than infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub x: Quintic,
    pub y: Quintic,
}

impl Point {
    /// x³ + Ax + B.
    pub fn y_squared(x: Quintic) -> Quintic {
        (x.square() + COEFFICIENTS.a) * x + COEFFICIENTS.b
    }

    pub fn elements(&self) -> [F; 10] {
        from_fn(|i| if i < 5 { self.x.0[i] } else { self.y.0[i - 5] })
    }

    /// Refuses coordinates that are not those of a point of order n.
    pub fn from_elements(elements: [F; 10]) -> Option<Self> {
        let (x, y) = (Quintic(from_fn(|i| elements[i])), Quintic(from_fn(|i| elements[i + 5])));
        // A point is twice another exactly when its x, counted from the point of order two, is a square.
        (y.square() == Self::y_squared(x) && (x - COEFFICIENTS.torsion_x).is_square()).then_some(Self { x, y })
    }
}

/// The point (x/z, y/z).
#[derive(Clone, Copy, Debug)]
pub struct Projective {
    pub x: Quintic,
    pub y: Quintic,
    pub z: Quintic,
}

impl Projective {
    pub const INFINITY: Self = Self { x: Quintic::ZERO, y: Quintic::ONE, z: Quintic::ZERO };

    pub fn to_affine(self) -> Option<Point> {
        let inverse = self.z.inverse();
        (self.z != Quintic::ZERO).then(|| Point { x: self.x * inverse, y: self.y * inverse })
    }

    pub fn double(self) -> Self {
        self + self
    }

    /// Takes the same steps for every scalar, which may be secret.
    pub fn times(self, scalar: &U320) -> Self {
        (0..U320::BITS).rev().fold(Self::INFINITY, |sum, position| {
            let (doubled, bit) = (sum.double(), scalar.bit(position));
            let added = doubled + self;
            let select = |clear: Quintic, set: Quintic| {
                Quintic(from_fn(|i| F::from_noncanonical_u64(clear.0[i].0.ct_select(&set.0[i].0, bit))))
            };
            Self { x: select(doubled.x, added.x), y: select(doubled.y, added.y), z: select(doubled.z, added.z) }
        })
    }
}

impl From<Point> for Projective {
    fn from(Point { x, y }: Point) -> Self {
        Self { x, y, z: Quintic::ONE }
    }
}

impl Neg for Projective {
    type Output = Self;

    fn neg(self) -> Self {
        Self { y: -self.y, ..self }
    }
}

impl Add for Projective {
    type Output = Self;

    /// The formulas of Renes, Costello and Batina (ePrint 2015/1060), complete within the subgroup. Two points that
    /// differ by the point of order two give all zeros, which absorb every later sum and have no affine form.
    fn add(self, other: Self) -> Self {
        let Coefficients { a, a_squared, thrice_b, .. } = *COEFFICIENTS;
        let (xx, yy, zz) = (self.x * other.x, self.y * other.y, self.z * other.z);
        let xy = (self.x + self.y) * (other.x + other.y) - xx - yy;
        let yz = (self.y + self.z) * (other.y + other.z) - yy - zz;
        let xz = (self.x + self.z) * (other.x + other.z) - xx - zz;
        let offset = a * xz + thrice_b * zz;
        let (below, above) = (yy - offset, yy + offset);
        let mixed = a * xx + thrice_b * xz - a_squared * zz;
        let tangent = xx + xx + xx + a * zz;
        Self { x: xy * below - yz * mixed, y: above * below + tangent * mixed, z: yz * above + xy * tangent }
    }
}
