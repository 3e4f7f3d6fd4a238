//! arkworks' tower of fields for BN128, over a base field that reduces without branching.
//!
//! Whether a sum exceeds the prime is a coin toss, and arkworks' own base field branches on it. The mispredictions
//! take a large part of a pairing's time. Elements have the same limbs in both fields, so conversion is a copy.

use std::hint::select_unpredictable;

use ark_ff::{
    AdditiveGroup, BigInt, BigInteger, Field, Fp2, Fp2Config, Fp6, Fp6Config, Fp12, Fp12Config, Fp256, MontBackend,
    MontConfig,
};

pub type Fq = Fp256<MontBackend<Branchless, 4>>;
pub type Fq2 = Fp2<Branchless>;
pub type Fq6 = Fp6<Branchless>;
pub type Fq12 = Fp12<Branchless>;

#[derive(Clone, Copy)]
pub struct Branchless;

pub const fn fq(value: ark_bn254::Fq) -> Fq {
    Fq::new_unchecked(value.0)
}

pub const fn fq2(value: ark_bn254::Fq2) -> Fq2 {
    Fq2::new(fq(value.c0), fq(value.c1))
}

const fn fq2_table<const LENGTH: usize>(values: &[ark_bn254::Fq2]) -> [Fq2; LENGTH] {
    let mut table = [Fq2::ZERO; LENGTH];
    let mut index = 0;
    while index < LENGTH {
        table[index] = fq2(values[index]);
        index += 1;
    }
    table
}

/// Brings a value below twice the prime to below the prime.
#[inline(always)]
fn reduce(value: BigInt<4>) -> Fq {
    let mut less = value;
    let is_reduced = less.sub_with_borrow(&Branchless::MODULUS);
    Fq::new_unchecked(select(is_reduced, value, less))
}

#[inline(always)]
fn select(condition: bool, if_true: BigInt<4>, if_false: BigInt<4>) -> BigInt<4> {
    BigInt(std::array::from_fn(|limb| select_unpredictable(condition, if_true.0[limb], if_false.0[limb])))
}

/// Adds `factor` times `value` to `sum`, which has room for it.
#[inline(always)]
fn add_multiple(sum: &mut BigInt<5>, value: &BigInt<4>, factor: u64) {
    let mut product = BigInt([0; 5]);
    let mut high = BigInt([0; 5]);
    for limb in 0..4 {
        let wide = u128::from(value.0[limb]).wrapping_mul(u128::from(factor));
        (product.0[limb], high.0[limb + 1]) = (wide as u64, (wide >> 64) as u64);
    }
    product.add_with_carry(&high);
    sum.add_with_carry(&product);
}

impl MontConfig<4> for Branchless {
    const MODULUS: BigInt<4> = ark_bn254::FqConfig::MODULUS;
    const GENERATOR: Fq = fq(ark_bn254::FqConfig::GENERATOR);
    const TWO_ADIC_ROOT_OF_UNITY: Fq = fq(ark_bn254::FqConfig::TWO_ADIC_ROOT_OF_UNITY);

    #[inline(always)]
    fn add_assign(sum: &mut Fq, term: &Fq) {
        sum.0.add_with_carry(&term.0);
        *sum = reduce(sum.0);
    }

    #[inline(always)]
    fn sub_assign(difference: &mut Fq, term: &Fq) {
        let is_negative = difference.0.sub_with_borrow(&term.0);
        difference.0.add_with_carry(&select(is_negative, Self::MODULUS, BigInt::zero()));
    }

    #[inline(always)]
    fn double_in_place(value: &mut Fq) {
        Self::add_assign(value, &{ *value });
    }

    #[inline(always)]
    fn mul_assign(product: &mut Fq, factor: &Fq) {
        *product = Self::sum_of_products(&[*product], &[*factor]);
    }

    #[inline(always)]
    fn square_in_place(value: &mut Fq) {
        Self::mul_assign(value, &{ *value });
    }

    /// Montgomery multiplication, with one reduction for several products.
    #[inline(always)]
    fn sum_of_products<const COUNT: usize>(left: &[Fq; COUNT], right: &[Fq; COUNT]) -> Fq {
        // The running value stays below (COUNT + 1) times the prime, and 2²⁵⁶ is 5.28 times the prime.
        if COUNT > 4 {
            return left.iter().zip(right).map(|(left, right)| *left * right).sum();
        }
        let mut sum = BigInt([0; 5]);
        for limb in 0..4 {
            for (left, right) in left.iter().zip(right) {
                add_multiple(&mut sum, &left.0, right.0.0[limb]);
            }
            let clearing_factor = sum.0[0].wrapping_mul(Self::INV);
            add_multiple(&mut sum, &Self::MODULUS, clearing_factor);
            sum = BigInt([sum.0[1], sum.0[2], sum.0[3], sum.0[4], 0]);
        }
        reduce(BigInt([sum.0[0], sum.0[1], sum.0[2], sum.0[3]]))
    }
}

impl Fp2Config for Branchless {
    type Fp = Fq;

    const NONRESIDUE: Fq = Fq::NEG_ONE;
    const FROBENIUS_COEFF_FP2_C1: &[Fq] = &[Fq::ONE, Fq::NEG_ONE];

    #[inline(always)]
    fn mul_fp_by_nonresidue_in_place(value: &mut Fq) -> &mut Fq {
        value.neg_in_place()
    }
}

impl Fp6Config for Branchless {
    type Fp2Config = Self;

    const NONRESIDUE: Fq2 = fq2(ark_bn254::Fq6Config::NONRESIDUE);
    const FROBENIUS_COEFF_FP6_C1: &[Fq2] = &fq2_table::<6>(ark_bn254::Fq6Config::FROBENIUS_COEFF_FP6_C1);
    const FROBENIUS_COEFF_FP6_C2: &[Fq2] = &fq2_table::<6>(ark_bn254::Fq6Config::FROBENIUS_COEFF_FP6_C2);

    /// Multiplies by 9 + u.
    #[inline(always)]
    fn mul_fp2_by_nonresidue_in_place(value: &mut Fq2) -> &mut Fq2 {
        *value = Fq2::new(nine_times_plus(value.c0, -value.c1), nine_times_plus(value.c1, value.c0));
        value
    }
}

#[inline(always)]
fn nine_times_plus(value: Fq, term: Fq) -> Fq {
    let [first, second, third, fourth] = term.0.0;
    let mut sum = BigInt([first, second, third, fourth, 0]);
    add_multiple(&mut sum, &value.0, 9);
    // Dividing the leading bits gives the quotient by the prime, or one less.
    let quotient = (sum.0[4] << 32 | sum.0[3] >> 32) / ((Branchless::MODULUS.0[3] >> 32) + 1);
    let mut multiple = BigInt([0; 5]);
    add_multiple(&mut multiple, &Branchless::MODULUS, quotient);
    sum.sub_with_borrow(&multiple);
    reduce(BigInt([sum.0[0], sum.0[1], sum.0[2], sum.0[3]]))
}

impl Fp12Config for Branchless {
    type Fp6Config = Self;

    const NONRESIDUE: Fq6 = Fq6::new(Fq2::ZERO, Fq2::ONE, Fq2::ZERO);
    const FROBENIUS_COEFF_FP12_C1: &[Fq2] = &fq2_table::<12>(ark_bn254::Fq12Config::FROBENIUS_COEFF_FP12_C1);
}

#[cfg(test)]
mod tests {
    use ark_bn254::{Fq as Reference, Fq2 as Reference2};

    use super::*;

    /// Limbs that stress the carries and the estimated quotient, and a fixed run of ordinary values.
    fn samples() -> Vec<Reference> {
        let unit = Reference::new_unchecked(BigInt::one());
        let ninths = (0..9u64).map(|numerator| unit * Reference::from(numerator) / Reference::from(9u64));
        let carries = (1..4).map(|limbs| Reference::new_unchecked(BigInt::one() << (64 * limbs)));
        let edges = ninths.chain(carries).flat_map(|value| [value - unit, value, value + unit, -value]);
        edges.chain(std::iter::successors(Some(Reference::from(7u64)), |value| Some(value.square())).take(80)).collect()
    }

    #[test]
    fn agrees_with_arkworks_field() {
        let samples = samples();
        for (&left, &right) in samples.iter().flat_map(|left| samples.iter().map(move |right| (left, right))) {
            let (ours_left, ours_right) = (fq(left), fq(right));
            assert_eq!(
                [ours_left + ours_right, ours_left - ours_right, ours_left * ours_right, ours_left.double()],
                [left + right, left - right, left * right, left.double()].map(fq),
                "{left} and {right}"
            );
            let four_products = Fq::sum_of_products(&[ours_left; 4], &[ours_right; 4]);
            assert_eq!(four_products, fq(left * right).double().double(), "{left} and {right}");
            let pair = Reference2::new(left, right);
            let ours = Branchless::mul_fp2_by_nonresidue(fq2(pair));
            assert_eq!(ours, fq2(pair * ark_bn254::Fq6Config::NONRESIDUE), "{pair}");
        }
    }
}
