//! Sums of multiples of points of G1. The running time depends on the scalars, so they must not be long-lived secrets.

use ark_ec::scalar_mul::glv::GLVConfig;
use ark_ec::short_weierstrass::{Affine, Projective};
use ark_ec::{AdditiveGroup, AffineRepr};
use ark_ff::{BigInteger, PrimeField, Zero};

const WINDOW_BITS: usize = 4;

/// A point's odd multiples, and the signed digits, lowest first, that choose among them.
struct Term<P: GLVConfig> {
    odd_multiples: [Projective<P>; 1 << (WINDOW_BITS - 2)],
    digits: Vec<i64>,
}

/// Straus's method: all terms share one run of doublings, which the curve's endomorphism halves.
///
/// For the few terms that a proof has, this is several times faster than arkworks' bucket method.
pub(crate) fn sum_of_multiples<P: GLVConfig>(
    terms: impl IntoIterator<Item = (Affine<P>, P::ScalarField)>,
) -> Projective<P> {
    let terms: Vec<Term<P>> = terms
        .into_iter()
        .filter(|(point, scalar)| !point.is_zero() && !scalar.is_zero())
        .flat_map(|(point, scalar)| split(point, scalar))
        .collect();
    let mut sum = Projective::zero();
    for position in (0..terms.iter().map(|term| term.digits.len()).max().unwrap_or(0)).rev() {
        sum.double_in_place();
        for term in &terms {
            match term.digits.get(position) {
                Some(&digit @ 1..) => sum += term.odd_multiples[digit as usize / 2],
                Some(&digit @ ..=-1) => sum -= term.odd_multiples[-digit as usize / 2],
                _ => {}
            }
        }
    }
    sum
}

fn split<P: GLVConfig>(point: Affine<P>, scalar: P::ScalarField) -> [Term<P>; 2] {
    let mut odd_multiples = [point.into_group(); _];
    let double = odd_multiples[0].double();
    for index in 1..odd_multiples.len() {
        odd_multiples[index] = odd_multiples[index - 1] + double;
    }
    let digits = |(is_positive, magnitude): (bool, P::ScalarField)| {
        let digits = magnitude.into_bigint().find_wnaf(WINDOW_BITS).expect("the window is between 2 and 63 bits");
        digits.into_iter().map(|digit| if is_positive { digit } else { -digit }).collect()
    };
    let (plain, mapped) = P::scalar_decomposition(scalar);
    [
        Term { odd_multiples, digits: digits(plain) },
        Term { odd_multiples: odd_multiples.map(|multiple| P::endomorphism(&multiple)), digits: digits(mapped) },
    ]
}
