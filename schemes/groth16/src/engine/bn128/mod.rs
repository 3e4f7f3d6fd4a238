//! BN128: the optimal ate Miller loop on arkworks' fields, with two savings over arkworks' own.
//!
//! - Tracing the lines of a point Q computes (6x + 2)Q + ψ(Q) − ψ²(Q), where x is the curve's parameter and ψ the
//!   Frobenius map of the twist. That equals −ψ³(Q) exactly when Q is in G2, because the degree of
//!   6x + 2 + ψ − ψ² + ψ³ is coprime to the cofactor. So the subgroup check costs next to nothing.
//! - A key's lines are scaled to have the constant term 1, which makes them cheaper to multiply by.

mod field;

use ark_bn254::{Bn254, Config, Fr, G1Affine, G2Affine, g1, g2};
use ark_ec::AffineRepr;
use ark_ec::bn::BnConfig;
use ark_ec::short_weierstrass::SWCurveConfig;
use ark_ff::{AdditiveGroup, BigInt, BigInteger, CyclotomicMultSubgroup, Field, Fp12Config, Zero, batch_inversion};

use self::field::{Branchless, Fq, Fq2, Fq12, fq, fq2};
use super::Engine;
use crate::Curve;

/// The line whose value at (x, y) is `y_factor`·y + (`x_factor`·x + `constant`·v)·w.
pub struct Line {
    y_factor: Fq2,
    x_factor: Fq2,
    constant: Fq2,
}

/// A [`Line`] divided by its `y_factor`.
pub struct ScaledLine {
    x_factor: Fq2,
    constant: Fq2,
}

impl Engine for Bn254 {
    const CURVE: Curve = Curve::Bn128;

    type Scalar = Fr;
    type Base = ark_bn254::Fq;
    type G1Config = g1::Config;
    type G2Config = g2::Config;
    type Target = Fq12;
    type ProofG2 = Vec<Line>;
    type KeyG2 = Vec<ScaledLine>;

    fn check_proof_g2(point: G2Affine) -> Option<Vec<Line>> {
        let (lines, end) = trace_lines(point);
        // A step that the formulas do not cover leaves z at zero for good. Points of G2 meet none.
        let image = frobenius(frobenius(frobenius(point)));
        (!end.z.is_zero() && end.x == fq2(image.x) * end.z && end.y == -fq2(image.y) * end.z).then_some(lines)
    }

    fn prepare_key_g2(point: G2Affine) -> Vec<ScaledLine> {
        let (lines, _) = trace_lines(point);
        let mut scales: Vec<Fq2> = lines.iter().map(|line| line.y_factor).collect();
        batch_inversion(&mut scales);
        let scaled = |(line, scale): (&Line, Fq2)| ScaledLine {
            x_factor: line.x_factor * scale,
            constant: line.constant * scale,
        };
        lines.iter().zip(scales).map(scaled).collect()
    }

    fn miller_loop(proof_pairs: &[(G1Affine, &Vec<Line>)], key_pairs: &[(G1Affine, &Vec<ScaledLine>)]) -> Fq12 {
        let proof_pairs: Vec<_> =
            proof_pairs.iter().filter_map(|(point, lines)| Some((fq(point.x()?), fq(point.y()?), lines))).collect();
        // The final exponentiation removes factors from Fq, so a scaled line may be divided by y too.
        let key_pairs: Vec<_> = key_pairs
            .iter()
            .filter_map(|(point, lines)| {
                point.y()?.inverse().map(|inverse| (fq(point.x * inverse), fq(inverse), lines))
            })
            .collect();
        let mut product = Fq12::ONE;
        for (index, step) in steps().enumerate() {
            if step == Step::Double && index > 0 {
                product.square_in_place();
            }
            for &(x, y, lines) in &proof_pairs {
                let line = &lines[index];
                product.mul_by_034(&scale(line.y_factor, y), &scale(line.x_factor, x), &line.constant);
            }
            for &(x_over_y, one_over_y, lines) in &key_pairs {
                let line = &lines[index];
                multiply_by_scaled_line(&mut product, scale(line.x_factor, x_over_y), scale(line.constant, one_over_y));
            }
        }
        product
    }

    /// The hard part follows Fuentes-Castañeda, Knapp and Rodríguez-Henríquez, whose multiple of the exponent is the
    /// one that mcl and snarkjs use. A variable is named for the power of `base` that it holds.
    fn final_exponentiation(value: Fq12) -> Fq12 {
        let Some(inverse) = value.inverse() else { return Fq12::ZERO };
        let unitary = conjugate(value) * inverse;
        let base = unitary.frobenius_map(2) * unitary;
        let two_x = raise_to_x(base).cyclotomic_square();
        let six_x = two_x.cyclotomic_square() * two_x;
        let six_x_squared = raise_to_x(six_x);
        let common = raise_to_x(six_x_squared.cyclotomic_square()) * six_x_squared * six_x;
        let common_less_two_x = common * conjugate(two_x);
        (common * six_x_squared * base)
            * common_less_two_x.frobenius_map(1)
            * common.frobenius_map(2)
            * (common_less_two_x * conjugate(base)).frobenius_map(3)
    }
}

/// The inverse of a value of norm 1.
fn conjugate(value: Fq12) -> Fq12 {
    Fq12::new(value.c0, -value.c1)
}

fn raise_to_x(base: Fq12) -> Fq12 {
    let square = base.cyclotomic_square();
    let mut odd_powers = [base; 4];
    for index in 1..odd_powers.len() {
        odd_powers[index] = odd_powers[index - 1] * square;
    }
    let power = |digit: i64| {
        let power = odd_powers[digit.unsigned_abs() as usize / 2];
        if digit < 0 { conjugate(power) } else { power }
    };
    let mut digits = BigInt([Config::X[0]]).find_wnaf(4).expect("the window is between 2 and 63 bits");
    let mut result = power(digits.pop().expect("x is not zero"));
    for digit in digits.into_iter().rev() {
        result.cyclotomic_square_in_place();
        if digit != 0 {
            result *= power(digit);
        }
    }
    result
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Double,
    Add,
    Subtract,
    AddImage,
    SubtractSecondImage,
}

/// The steps of the Miller loop. Each has one line.
fn steps() -> impl Iterator<Item = Step> {
    let steps_of_digit = |digit: &i8| match digit {
        1 => &[Step::Double, Step::Add][..],
        -1 => &[Step::Double, Step::Subtract],
        _ => &[Step::Double],
    };
    let digits = Config::ATE_LOOP_COUNT.iter().rev().skip(1);
    digits.flat_map(steps_of_digit).copied().chain([Step::AddImage, Step::SubtractSecondImage])
}

fn trace_lines(point: G2Affine) -> (Vec<Line>, Walker) {
    let mut walker = Walker { x: fq2(point.x), y: fq2(point.y), z: Fq2::ONE };
    let lines = steps().map(|step| match step {
        Step::Double => walker.double(),
        Step::Add => walker.add(point),
        Step::Subtract => walker.add(-point),
        Step::AddImage => walker.add(frobenius(point)),
        Step::SubtractSecondImage => walker.add(-frobenius(frobenius(point))),
    });
    (lines.collect(), walker)
}

fn frobenius(point: G2Affine) -> G2Affine {
    let (x, y) = (point.x.frobenius_map(1), point.y.frobenius_map(1));
    G2Affine::new_unchecked(x * Config::TWIST_MUL_BY_Q_X, y * Config::TWIST_MUL_BY_Q_Y)
}

/// The running point (x/z, y/z) of the loop. The formulas are those of Costello, Lange and Naehrig.
struct Walker {
    x: Fq2,
    y: Fq2,
    z: Fq2,
}

impl Walker {
    fn double(&mut self) -> Line {
        let triple = |value: Fq2| value.double() + value;
        let (x_squared, y_squared, z_squared) = (self.x.square(), self.y.square(), self.z.square());
        let two_xy = (self.x + self.y).square() - x_squared - y_squared;
        let two_yz = (self.y + self.z).square() - y_squared - z_squared;
        let curve_term = fq2(g2::Config::COEFF_B) * triple(z_squared);
        let triple_term = triple(curve_term);
        self.x = two_xy * (y_squared - triple_term);
        self.y = (y_squared + triple_term).square() - triple(curve_term.double().square());
        self.z = (y_squared * two_yz).double().double();
        Line { y_factor: -two_yz, x_factor: triple(x_squared), constant: curve_term - y_squared }
    }

    fn add(&mut self, point: G2Affine) -> Line {
        let (x, y) = (fq2(point.x), fq2(point.y));
        let (rise, run) = (self.y - y * self.z, self.x - x * self.z);
        let run_squared = run.square();
        let (run_cubed, scaled_x) = (run * run_squared, self.x * run_squared);
        let new_x = run_cubed + self.z * rise.square() - scaled_x.double();
        self.x = run * new_x;
        self.y = rise * (scaled_x - new_x) - run_cubed * self.y;
        self.z *= run_cubed;
        Line { y_factor: run, x_factor: -rise, constant: rise * x - run * y }
    }
}

fn scale(mut value: Fq2, factor: Fq) -> Fq2 {
    value.mul_assign_by_fp(&factor);
    value
}

/// Multiplies by 1 + (`low` + `high`·v)·w.
fn multiply_by_scaled_line(product: &mut Fq12, low: Fq2, high: Fq2) {
    let (mut even, mut odd) = (product.c0, product.c1);
    even.mul_by_01(&low, &high);
    odd.mul_by_01(&low, &high);
    product.c0 += Branchless::mul_fp6_by_nonresidue_in_place(&mut odd);
    product.c1 += even;
}

#[cfg(test)]
mod tests {
    use ark_ec::pairing::Pairing;
    use ark_ec::{CurveConfig, CurveGroup};
    use ark_ff::PrimeField;

    use super::*;
    use crate::engine::pairing;

    #[test]
    fn the_pairing_equals_arkworks() {
        for scalar in (1..9u64).map(|seed| Fr::from(seed).pow([99])) {
            let left = (G1Affine::generator() * scalar).into_affine();
            let right = (G2Affine::generator() * scalar.square()).into_affine();
            let expected = Bn254::pairing(left, right).0.to_base_prime_field_elements().map(fq).collect::<Vec<_>>();
            let expected = Fq12::from_base_prime_field_elems(expected).unwrap();
            assert_eq!(pairing::<Bn254>(left, right), expected);
            let with_scaled_lines = <Bn254 as Engine>::miller_loop(&[], &[(left, &Bn254::prepare_key_g2(right))]);
            assert_eq!(<Bn254 as Engine>::final_exponentiation(with_scaled_lines), expected);
        }
    }

    /// The twist's points form a cyclic group, so one point of each prime order of the cofactor covers them all.
    #[test]
    fn refuses_a_part_of_each_prime_order_of_the_cofactor() {
        let primes = ["10069", "5864401", "1875725156269", "197620364512881247228717050342013327560683201906968909"]
            .map(|prime| prime.parse::<BigInt<4>>().unwrap());
        let product = primes.iter().fold(BigInt::one(), |product, prime| product.mul_low(prime));
        assert_eq!(product.as_ref(), g2::Config::COFACTOR);
        let start = (1..).find_map(|x: u64| G2Affine::get_point_from_x_unchecked(x.into(), true)).unwrap();
        let multiply = |point: G2Affine, factor: &BigInt<4>| point.mul_bigint(factor).into_affine();
        for prime in &primes {
            let part = primes.iter().filter(|other| *other != prime).fold(multiply(start, &Fr::MODULUS), multiply);
            assert!(!part.is_zero());
            assert!(Bn254::check_proof_g2(part).is_none(), "order {prime}");
            assert!(Bn254::check_proof_g2((part + G2Affine::generator()).into_affine()).is_none(), "order {prime}");
        }
        assert!(Bn254::check_proof_g2(start.clear_cofactor()).is_some());
    }
}
