//! The optimal ate pairing, with the exact final exponent: its bytes are hashed, so a power of it would not do.
//!
//! EPID only ever pairs with the generator of G2 and with the group's key, so the lines of Miller's loop are computed
//! once. The G1 arguments may be secret.

use std::sync::LazyLock;

use super::field::Field;
use super::fq::Fq;
use super::point::{G1, G2, encode_coordinates, invert_all};
use super::tower::{FROBENIUS, Fq2, Fq12};

/// The magnitude of the curve's parameter, which is negative.
const PARAMETER: u128 = 0x6882_F5C0_30B0_A801;
const LOOP_LENGTH: u128 = 6 * PARAMETER - 2;

static GENERATOR: LazyLock<PreparedG2> = LazyLock::new(|| PreparedG2::new(G2::GENERATOR));

/// The non-adjacent form of a number from the top down, without its leading one.
fn signed_bits(number: u128) -> impl Iterator<Item = i8> {
    let triple = 3 * number;
    (1..triple.ilog2()).rev().map(move |bit| (triple >> bit & 1) as i8 - (number >> bit & 1) as i8)
}

/// The line y = slope · x - offset on the twist.
#[derive(Clone, Copy)]
struct Line {
    slope: Fq2,
    offset: Fq2,
}

/// The lines of Miller's loop for one point.
#[derive(Clone)]
pub(crate) struct PreparedG2(Vec<Line>);

impl PreparedG2 {
    /// The point must have prime order, so that no line is vertical.
    pub(crate) fn new(point: G2) -> Self {
        // Each line is kept as the coefficients of a·y = b·x - c until one inversion serves them all.
        let mut lines = Vec::new();
        let mut running = point;
        for bit in signed_bits(LOOP_LENGTH) {
            lines.push(tangent(running));
            running = running.doubled();
            if bit != 0 {
                let addend = if bit > 0 { point } else { -point };
                lines.push(chord(running, addend));
                running = running + addend;
            }
        }
        let image = frobenius(point);
        lines.push(chord(-running, image));
        lines.push(chord(image - running, -frobenius(image)));

        let inverses = invert_all(lines.iter().map(|[of_y, ..]| *of_y).collect());
        let normalise = |([_, of_x, constant], inverse): ([Fq2; 3], Fq2)| Line {
            slope: of_x * inverse,
            offset: constant * inverse,
        };
        Self(lines.into_iter().zip(inverses).map(normalise).collect())
    }
}

fn tangent(G2 { x, y, z }: G2) -> [Fq2; 3] {
    let (of_y, of_x) = ((y * z).doubled(), x.squared().tripled());
    [of_y * z, of_x * z, of_x * x - of_y * y]
}

fn chord(from: G2, to: G2) -> [Fq2; 3] {
    [to.x * from.z - from.x * to.z, to.y * from.z - from.y * to.z, from.x * to.y - to.x * from.y]
}

fn frobenius(G2 { x, y, z }: G2) -> G2 {
    G2 { x: x.conjugate() * FROBENIUS[2], y: y.conjugate() * FROBENIUS[3], z: z.conjugate() }
}

/// A value of the pairing.
pub(crate) struct Gt(Fq12);

impl Gt {
    pub(crate) fn is_one(&self) -> bool {
        self.0 == Fq12::ONE
    }

    pub(crate) fn encode(&self) -> [u8; 384] {
        encode_coordinates(self.0.coefficients().map(|Fq2(real, imaginary)| [real, imaginary]).as_flattened())
    }
}

/// The product e(`with_generator`, g2) · e(`with_key`, `key`).
pub(crate) fn pair_with_generator_and(with_generator: G1, with_key: G1, key: &PreparedG2) -> Gt {
    // Dividing a line's value by y, which is never zero, makes its constant term one. The final exponentiation
    // removes that factor, and at the identity every line becomes one with no special case.
    let inverse = (with_generator.y * with_key.y).inverse();
    let over_y = |point: G1, inverse: Fq| (-point.x * inverse, point.z * inverse);
    let pairs = [
        (over_y(with_generator, inverse * with_key.y), &GENERATOR.0),
        (over_y(with_key, inverse * with_generator.y), &key.0),
    ];
    let times_lines = |value: Fq12, step: usize| {
        pairs.iter().fold(value, |value, ((of_slope, of_offset), lines)| {
            value.times_line(lines[step].slope.scaled(*of_slope), lines[step].offset.scaled(*of_offset))
        })
    };

    let mut value = Fq12::ONE;
    let mut step = 0;
    for bit in signed_bits(LOOP_LENGTH) {
        value = times_lines(value.squared(), step);
        step += 1;
        if bit != 0 {
            value = times_lines(value, step);
            step += 1;
        }
    }
    Gt(final_exponentiation([step, step + 1].into_iter().fold(value.conjugate(), times_lines)))
}

/// The hard part follows Scott and others, "On the final exponentiation for calculating pairings on ordinary
/// elliptic curves", section 5. Each factor is named for its exponent in the result.
fn final_exponentiation(value: Fq12) -> Fq12 {
    let value = value.conjugate() * value.inverse();
    let value = value.frobenius().frobenius() * value;

    let linear = to_the_parameter(value);
    let quadratic = to_the_parameter(linear);
    let cubic = to_the_parameter(quadratic);

    let once = ((value.frobenius() * value).frobenius() * value).frobenius();
    let twice = value.conjugate();
    let six = quadratic.frobenius().frobenius();
    let twelve = linear.frobenius().conjugate();
    let eighteen = (linear * quadratic.frobenius()).conjugate();
    let thirty = quadratic.conjugate();
    let thirty_six = (cubic * cubic.frobenius()).conjugate();

    let shared = thirty_six.cyclotomic_squared() * eighteen * thirty;
    let shared = ((twelve * thirty * shared).cyclotomic_squared() * shared * six).cyclotomic_squared();
    (shared * twice).cyclotomic_squared() * shared * once
}

fn to_the_parameter(base: Fq12) -> Fq12 {
    let step = |power: Fq12, bit: i8| match bit {
        0 => power.cyclotomic_squared(),
        1 => power.cyclotomic_squared() * base,
        _ => power.cyclotomic_squared() * base.conjugate(),
    };
    signed_bits(PARAMETER).fold(base, step).conjugate()
}

#[cfg(test)]
mod tests {
    use crypto_bigint::U256;
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_generators_pair_to_the_check_value() {
        let values = [(G1::GENERATOR, G1::IDENTITY), (G1::IDENTITY, G1::GENERATOR)];
        for (left, right) in values {
            let digest = Sha256::digest(pair_with_generator_and(left, right, &GENERATOR).encode());
            assert_eq!(hex::encode(digest), "f9dff2724578ebe421c9ee8f3e6e67b60e91ac776b4ff4daf781c89c673a6e29");
        }
    }

    #[test]
    fn a_factor_moves_between_the_arguments() {
        let factor = U256::MAX.shr_vartime(3);
        let key = PreparedG2::new(G2::GENERATOR.times_integer(&factor));
        let multiple = G1::GENERATOR.times_integer(&factor);
        assert!(pair_with_generator_and(multiple, -G1::GENERATOR, &key).is_one());
        assert!(!pair_with_generator_and(multiple, G1::GENERATOR, &key).is_one());
    }
}
