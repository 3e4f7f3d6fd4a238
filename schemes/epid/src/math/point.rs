//! Points of the curve (G1) and of its twist (G2).
//!
//! Addition and doubling are the complete projective formulas of Renes, Costello and Batina, "Complete addition
//! formulas for prime order elliptic curves", algorithms 7 and 9. They hold for all points of a curve of odd order.

use std::ops::{Add, Neg, Sub};

use crypto_bigint::{Choice, U256};
use zeroize::DefaultIsZeroes;

use super::field::{Encoding, Field, Scalar};
use super::fq::Fq;
use super::tower::Fq2;

pub(crate) type G1 = Point<Fq>;
pub(crate) type G2 = Point<Fq2>;

/// A point of G1 as it is stored and hashed. Each point has exactly one encoding.
pub(crate) type PointBytes = [u8; 64];

/// The field of a curve y² = x³ + constant.
pub(crate) trait Coordinate: Field {
    const CURVE_CONSTANT: Self;

    fn times_thrice_the_constant(self) -> Self;
}

impl Coordinate for Fq {
    const CURVE_CONSTANT: Self = Fq::new(&U256::from_u8(3));

    #[inline(always)]
    fn times_thrice_the_constant(self) -> Self {
        self.tripled().tripled()
    }
}

impl Coordinate for Fq2 {
    /// 3 / (2 + u)
    const CURVE_CONSTANT: Self = Fq2(
        Fq::from_hex("999999999997C3AE5DBD2B05C2442F92A15109FD0B28064E7EB24EB7027EB673"),
        Fq::from_hex("333333333332968F749463AC9616BA8635C5ADFF03B8021A2A3B6F92562A3CD0"),
    );

    fn times_thrice_the_constant(self) -> Self {
        (self * Self::CURVE_CONSTANT).tripled()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Point<F> {
    pub(super) x: F,
    pub(super) y: F,
    pub(super) z: F,
}

impl<F: Coordinate> Point<F> {
    pub(crate) const IDENTITY: Self = Self { x: F::ZERO, y: F::ONE, z: F::ZERO };

    /// What y² must be at `x`.
    pub(crate) fn curve_equation(x: F) -> F {
        x.squared() * x + F::CURVE_CONSTANT
    }

    /// Refuses a point off the curve. Two zeros stand for the identity.
    pub(crate) fn from_affine(x: F, y: F) -> Option<Self> {
        if y.squared() == Self::curve_equation(x) {
            return Some(Self { x, y, z: F::ONE });
        }
        (x == F::ZERO && y == F::ZERO).then_some(Self::IDENTITY)
    }

    pub(super) fn to_affine(self) -> (F, F) {
        let inverse = self.z.inverse();
        (self.x * inverse, self.y * inverse)
    }

    pub(crate) fn is_identity(&self) -> bool {
        self.z == F::ZERO
    }

    #[inline]
    pub(super) fn assign_if(&mut self, other: &Self, choice: Choice) {
        self.x.assign_if(&other.x, choice);
        self.y.assign_if(&other.y, choice);
        self.z.assign_if(&other.z, choice);
    }

    pub(super) fn doubled(self) -> Self {
        let yy = self.y.squared();
        let eight_yy = yy.doubled().doubled().doubled();
        let scaled_zz = self.z.squared().times_thrice_the_constant();
        let difference = yy - scaled_zz.tripled();
        Self {
            x: (difference * (self.x * self.y)).doubled(),
            y: difference * (yy + scaled_zz) + scaled_zz * eight_yy,
            z: self.y * self.z * eight_yy,
        }
    }

    /// Doubles and adds at every bit: constant-time, and right outside the subgroup too, but slow.
    pub(crate) fn times_integer(self, factor: &U256) -> Self {
        (0..U256::BITS).rev().fold(Self::IDENTITY, |product, bit| {
            let mut product = product.doubled();
            product.assign_if(&(product + self), factor.bit(bit));
            product
        })
    }
}

impl<F: Coordinate> Add for Point<F> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (xx, yy, zz) = (self.x * other.x, self.y * other.y, self.z * other.z);
        let xy = (self.x + self.y) * (other.x + other.y) - xx - yy;
        let yz = (self.y + self.z) * (other.y + other.z) - yy - zz;
        let xz = (self.x + self.z) * (other.x + other.z) - xx - zz;
        let (scaled_xz, scaled_zz) = (xz.times_thrice_the_constant(), zz.times_thrice_the_constant());
        let (sum, difference, three_xx) = (yy + scaled_zz, yy - scaled_zz, xx.tripled());
        Self {
            x: xy * difference - yz * scaled_xz,
            y: sum * difference + three_xx * scaled_xz,
            z: yz * sum + three_xx * xy,
        }
    }
}

impl<F: Coordinate> Neg for Point<F> {
    type Output = Self;

    fn neg(self) -> Self {
        Self { y: -self.y, ..self }
    }
}

impl<F: Coordinate> Sub for Point<F> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl<F: Coordinate> PartialEq for Point<F> {
    fn eq(&self, other: &Self) -> bool {
        self.x * other.z == other.x * self.z && self.y * other.z == other.y * self.z
    }
}

impl Default for G1 {
    fn default() -> Self {
        Self::IDENTITY
    }
}

impl DefaultIsZeroes for G1 {}

impl G1 {
    pub(crate) const GENERATOR: Self = Self { x: Fq::ONE, y: Fq::new(&U256::from_u8(2)), z: Fq::ONE };

    pub(crate) fn decode(bytes: &PointBytes) -> Option<Self> {
        let [x, y] = decode_coordinates(bytes)?;
        Self::from_affine(x, y)
    }

    pub(crate) fn encode(&self) -> PointBytes {
        let (x, y) = self.to_affine();
        encode_coordinates(&[x, y])
    }

    /// Encodes many points for the price of one inversion.
    pub(crate) fn encode_all(points: &[Self]) -> Vec<PointBytes> {
        let inverses = invert_all(points.iter().map(|point| point.z).collect());
        let encode = |(point, inverse): (&Self, Fq)| encode_coordinates(&[point.x * inverse, point.y * inverse]);
        points.iter().zip(inverses).map(encode).collect()
    }
}

impl G2 {
    pub(crate) const GENERATOR: Self = Self {
        x: Fq2(
            Fq::from_hex("E20171C54AA3DA0521670413743CCF22D25D52683D32470EF6021343BF282394"),
            Fq::from_hex("592D1EF653A85A8046CCDC254FBB565643433BF6289653E27DF7B212BAA189BE"),
        ),
        y: Fq2(
            Fq::from_hex("AE60A4E751FFD350C621E703312826BD55E8B59A4D916838414DB822DD2335AE"),
            Fq::from_hex("1AB442F989AFE5ADF80274F87645E2532CDC61819093D6132C90FE8951B92421"),
        ),
        z: Fq2::ONE,
    };

    /// Any point of the twist; see [`Self::has_prime_order`].
    pub(crate) fn decode(bytes: &[u8; 128]) -> Option<Self> {
        let [x_real, x_imaginary, y_real, y_imaginary] = decode_coordinates(bytes)?;
        Self::from_affine(Fq2(x_real, x_imaginary), Fq2(y_real, y_imaginary))
    }

    pub(crate) fn encode(&self) -> [u8; 128] {
        let (x, y) = self.to_affine();
        encode_coordinates(&[x.0, x.1, y.0, y.1])
    }

    pub(crate) fn has_prime_order(&self) -> bool {
        !self.is_identity() && self.times_integer(&Scalar::MODULUS).is_identity()
    }
}

fn decode_coordinates<const COUNT: usize>(bytes: &[u8]) -> Option<[Fq; COUNT]> {
    let mut coordinates = [Fq::ZERO; COUNT];
    for (coordinate, bytes) in coordinates.iter_mut().zip(bytes.as_chunks().0) {
        *coordinate = Fq::decode(bytes)?;
    }
    Some(coordinates)
}

pub(super) fn encode_coordinates<const LENGTH: usize>(coordinates: &[Fq]) -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    for (bytes, coordinate) in bytes.as_chunks_mut().0.iter_mut().zip(coordinates) {
        *bytes = coordinate.encode();
    }
    bytes
}

/// Montgomery's trick, in constant time. Zeros stay zero and do not spoil the rest.
pub(super) fn invert_all<F: Field>(mut values: Vec<F>) -> Vec<F> {
    let or_one = |mut value: F| {
        value.assign_if(&F::ONE, value.equals_zero());
        value
    };
    let mut product = F::ONE;
    let mut products_before = Vec::with_capacity(values.len());
    for &value in &values {
        products_before.push(product);
        product = product * or_one(value);
    }
    let mut inverse = product.inverse();
    for (value, product_before) in values.iter_mut().zip(products_before).rev() {
        let original = *value;
        value.assign_if(&(inverse * product_before), original.equals_zero().not());
        inverse = inverse * or_one(original);
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::fq::PRIME;

    #[test]
    fn addition_has_no_special_cases() {
        let point = G1::GENERATOR.doubled() + G1::GENERATOR;
        assert!(point + point == point.doubled());
        assert!(point + G1::IDENTITY == point);
        assert!(point != -point && point != G1::IDENTITY);
        assert!((point + -point).is_identity());
        assert!(G1::IDENTITY.doubled() + point == point);
    }

    #[test]
    fn the_identity_in_a_batch_encodes_as_zeros_and_spares_its_neighbours() {
        let point = G1::GENERATOR.doubled();
        assert_eq!(G1::encode_all(&[point, G1::IDENTITY, -point]), [point.encode(), [0; 64], (-point).encode()]);
    }

    #[test]
    fn a_coordinate_past_the_prime_is_not_reduced() {
        let mut bytes = G1::GENERATOR.encode();
        assert!(G1::decode(&bytes) == Some(G1::GENERATOR));
        bytes[..32].copy_from_slice(&PRIME.wrapping_add(&U256::ONE).to_be_bytes());
        assert!(G1::decode(&bytes).is_none());
    }

    #[test]
    fn a_point_of_the_twist_outside_the_subgroup_is_told_apart() {
        let stray = (1..).find_map(|real| {
            let x = Fq2(Fq::new(&U256::from_u32(real)), Fq::ZERO);
            let square = G2::curve_equation(x);
            let norm = (square.0.squared() + square.1.squared()).square_root()?;
            let root = ((square.0 + norm) * Fq::ONE.doubled().inverse()).square_root()?;
            G2::from_affine(x, Fq2(root, square.1 * root.doubled().inverse()))
        });
        assert!(!stray.unwrap().has_prime_order());
        assert!(!G2::IDENTITY.has_prime_order());
        assert!(G2::GENERATOR.has_prime_order());
    }
}
