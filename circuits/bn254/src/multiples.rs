//! Sums of many multiples of points, by Pippenger's method.
//!
//! Almost all additions are affine, and thousands share one inversion. Each then takes six multiplications, where those
//! of arkworks' own method take ten.

use ark_ec::short_weierstrass::{Affine, Projective, SWCurveConfig};
use ark_ec::{AffineRepr, CurveGroup};
use ark_ff::{AdditiveGroup, BigInt, BigInteger, Field, PrimeField, Zero};
use rayon::prelude::*;
use zeroize::Zeroizing;

use crate::field::{Difference, Fr};

/// A scalar's 254 bits, and one more for the carry of signed digits.
const SCALAR_BITS: usize = 255;

pub trait Group: SWCurveConfig<ScalarField = Fr, BaseField: Difference> {}

impl<Config: SWCurveConfig<ScalarField = Fr, BaseField: Difference>> Group for Config {}

pub fn sum_of_multiples<G: Group>(points: &[Affine<G>], scalars: &[Fr]) -> Projective<G> {
    assert_eq!(points.len(), scalars.len());
    let terms = points.iter().zip(scalars).filter(|(point, scalar)| !point.is_zero() && !scalar.is_zero());
    let count = terms.clone().count();
    let additions = |width: &usize| SCALAR_BITS.div_ceil(*width) * (count + (1 << width));
    let width = (4..=16).min_by_key(additions).expect("the range is not empty");
    let (windows, half) = (SCALAR_BITS.div_ceil(width), 1usize << (width - 1));

    // With half a window added to each window, every digit is signed and none waits for a carry.
    let offset = (0..windows).fold(BigInt::<5>::zero(), |sum, _| (sum << width as u32) | BigInt::from(half as u64));
    let with_offset = |scalar: &Fr| {
        let [first, second, third, fourth] = scalar.into_bigint().0;
        let mut sum = BigInt([first, second, third, fourth, 0]);
        sum.add_with_carry(&offset);
        sum.0
    };
    let (mut bases, mut limbs) = (Vec::with_capacity(count), Zeroizing::new(Vec::with_capacity(count)));
    for (point, scalar) in terms {
        bases.push(point);
        limbs.push(with_offset(scalar));
    }

    let window_sum = |adder: &mut Adder<G>, window: usize| {
        let (limb, shift) = (window * width / 64, window * width % 64);
        let digit = |limbs: &[u64; 5]| {
            ((u128::from(limbs[limb + 1]) << 64 | u128::from(limbs[limb])) >> shift) as usize & (2 * half - 1)
        };
        let digits = limbs.iter().map(digit).zip(&bases).filter(|&(digit, _)| digit != half);
        let buckets =
            adder.sum_by_group(half + 1, digits.map(|(digit, &base)| (digit.abs_diff(half), base, digit < half)));
        adder.weigh(&buckets, width / 2)
    };
    let sums: Vec<_> = (0..windows).into_par_iter().map_init(Adder::new, window_sum).collect();
    sums.into_iter().rfold(Projective::ZERO, |total, sum| shifted(total, width) + sum)
}

fn shifted<G: Group>(point: Projective<G>, bits: usize) -> Projective<G> {
    (0..bits).fold(point, |point, _| point.double())
}

/// Buffers that outlive a window.
struct Adder<G: Group> {
    points: Vec<Affine<G>>,
    /// For each pair, the product of the denominators of all later pairs.
    products: Vec<G::BaseField>,
}

impl<G: Group> Adder<G> {
    fn new() -> Self {
        Self { points: Vec::new(), products: Vec::new() }
    }

    /// The sum of each bucket times its index. Laid out as a grid, only its rows and columns need weights.
    fn weigh(&mut self, buckets: &[Affine<G>], column_bits: usize) -> Projective<G> {
        let filled = buckets.iter().enumerate().filter(|(_, point)| !point.is_zero());
        let mut weigh_lines = |shift: usize, mask: usize| {
            let lines = filled.clone().map(|(index, point)| (index >> shift & mask, point, false));
            let sums = self.sum_by_group(((buckets.len() - 1) >> shift).min(mask) + 1, lines);
            let (mut running, mut total) = (Projective::ZERO, Projective::ZERO);
            for sum in sums[1..].iter().rev() {
                running += sum;
                total += running;
            }
            total
        };
        shifted(weigh_lines(column_bits, usize::MAX), column_bits) + weigh_lines(0, (1 << column_bits) - 1)
    }

    /// Each item is a group's index, a point, and whether to subtract it.
    fn sum_by_group<'a>(
        &mut self,
        groups: usize,
        items: impl Iterator<Item = (usize, &'a Affine<G>, bool)> + Clone,
    ) -> Vec<Affine<G>> {
        let mut lengths = vec![0usize; groups];
        items.clone().for_each(|(group, ..)| lengths[group] += 1);
        let mut total = 0;
        let start_of = |length: &usize| {
            total += length;
            total - length
        };
        let mut next: Vec<usize> = lengths.iter().map(start_of).collect();
        self.points.resize(total.max(self.points.len()), Affine::zero());
        for (group, point, is_negated) in items {
            let y = [point.y, G::BaseField::ZERO.difference(&point.y)][usize::from(is_negated)];
            self.points[next[group]] = Affine::new_unchecked(point.x, y);
            next[group] += 1;
        }
        while lengths.iter().any(|&length| length > 1) {
            total = self.add_pairs(&mut lengths, total);
        }
        let mut sums = self.points.iter();
        lengths.iter().map(|&length| sums.by_ref().take(length).next().copied().unwrap_or_default()).collect()
    }

    /// Halves every group by adding its neighbours, and returns how many points are left.
    fn add_pairs(&mut self, lengths: &mut [usize], total: usize) -> usize {
        let Self { points, products } = self;
        let (mut end, mut product) = (total, G::BaseField::ONE);
        for &length in lengths.iter().rev() {
            for [left, right] in points[end - length..end].as_chunks().0.iter().rev() {
                if let Some(denominator) = denominator(left, right) {
                    products.push(product);
                    product *= denominator;
                }
            }
            end -= length;
        }
        let mut inverse = product.inverse().expect("no denominator is zero");
        let (mut read, mut written) = (0, 0);
        for length in lengths {
            for _ in 0..*length / 2 {
                let (left, right) = (&points[read], &points[read + 1]);
                points[written] = match denominator(left, right) {
                    Some(denominator) => {
                        let later = products.pop().expect("the first pass stored a product for this pair");
                        let slope = right.y.difference(&left.y) * later * inverse;
                        inverse *= denominator;
                        let x = slope.square().difference(&left.x).difference(&right.x);
                        Affine::new_unchecked(x, (slope * left.x.difference(&x)).difference(&left.y))
                    }
                    None => (*left + right).into_affine(),
                };
                (read, written) = (read + 2, written + 1);
            }
            if *length % 2 == 1 {
                points[written] = points[read];
                (read, written) = (read + 1, written + 1);
            }
            *length = length.div_ceil(2);
        }
        written
    }
}

/// `None` where the chord's formula does not apply.
#[inline(always)]
fn denominator<G: Group>(left: &Affine<G>, right: &Affine<G>) -> Option<G::BaseField> {
    let difference = right.x.difference(&left.x);
    (!difference.is_zero() && !left.is_zero() && !right.is_zero()).then_some(difference)
}

#[cfg(test)]
mod tests {
    use ark_ec::{ScalarMul, VariableBaseMSM};

    use super::*;

    fn agrees_with_arkworks<G: Group>() {
        for count in [0, 1, 2, 33, 700, 5000] {
            let scalars = |seed: u8| std::iter::successors(Some(Fr::from(seed)), |last| Some(last.square() + Fr::ONE));
            let mut points = G::GENERATOR.into_group().batch_mul(&scalars(3).take(count).collect::<Vec<_>>());
            let mut scalars: Vec<Fr> = scalars(5).skip(9).take(count).collect();
            if count > 8 {
                // Equal and opposite points meet in every window.
                (points[1], points[2], points[3], points[4]) = (-points[0], points[0], points[0], Affine::zero());
                scalars[..4].fill(Fr::from(-77));
                scalars[5..8].copy_from_slice(&[0, 1, -1].map(Fr::from));
            }
            assert_eq!(sum_of_multiples(&points, &scalars), Projective::msm(&points, &scalars).unwrap(), "{count}");
        }
    }

    #[test]
    fn sums_agree_with_arkworks_in_both_groups() {
        agrees_with_arkworks::<ark_bn254::g1::Config>();
        agrees_with_arkworks::<ark_bn254::g2::Config>();
    }
}
