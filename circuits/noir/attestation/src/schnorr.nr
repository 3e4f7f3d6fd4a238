//! The manufacturer's signature, as `shoal-bn254` makes it. The standard library's scalar multiplication would bring in
//! the table for wide range checks, and double the proof's domain.

use crate::gadgets::low_half;
use shared::{domain, hash, Point, wire};

global DIGITS: u32 = 85;

/// For each digit, 1, 3, 5 and 7 times its power of 8 times the generator.
global GENERATOR_TABLE: [[Point; 4]; DIGITS] = generator_table();

/// One of 1, 3, 5 and 7, or its negative.
struct Digit {
    low: bool, // Rule: DigitLow
    high: bool, // Rule: DigitHigh
    is_positive: bool, // Rule: DigitSign
}

pub struct Signature {
    challenge: Field,
    /// In base 8, from the lowest. Whatever they are, they make a known multiple of the generator.
    scalar: [Digit; DIGITS],
}

impl Signature {
    pub fn verify(self, key: Point, key_digest: Field, message: Field) {
        key.assert_on_curve(); // Rule: KeyOnCurve
        let mut commitment = times_challenge(Point { x: key.x, y: -key.y }, self.challenge);
        for digit in 0..DIGITS {
            commitment = commitment.add(self.scalar[digit].times(GENERATOR_TABLE[digit]));
        }
        let digest = hash(domain::SIGNATURE_CHALLENGE, [commitment.x, commitment.y, key_digest, message]);
        assert_eq(low_half(digest), self.challenge); // Rule: Signature
    }
}

impl Digit {
    fn times(self, multiples: [Point; 4]) -> Point {
        let x = self.select(multiples.map(|multiple| multiple.x));
        Point { x, y: with_sign(wire(self.select(multiples.map(|multiple| multiple.y))), self.is_positive as Field) }
    }

    fn select(self, values: [Field; 4]) -> Field {
        let (low, high) = (self.low as Field, self.high as Field);
        values[0]
            + low * (values[1] - values[0])
            + high * (values[2] - values[0])
            + low * high * (values[3] - values[2] - values[1] + values[0])
    }
}

/// Multiplies by 2^128 + 2 * challenge + 1. Each step takes a multiple k to (k +- 1) + k.
fn times_challenge(base: Point, challenge: Field) -> Point {
    let twice = base.double();
    // The sum so far is (base.x - run, y).
    let (mut run, mut y) = (wire(base.x - twice.x), twice.y);
    let bits = challenge.to_be_bits::<128>(); // Rule: Challenge
    for bit in bits {
        let first_slope = wire(wire(with_sign(base.y, bit as Field) - y) / run);
        // The second slope follows from the first, without the y of the point in between.
        let second_run = wire(3 * base.x - 2 * run - first_slope * first_slope);
        let both_slopes = wire(2 * y / second_run);
        let next_run = wire(both_slopes * wire(2 * first_slope - both_slopes));
        y = wire(wire(both_slopes - first_slope) * wire(next_run - run) - y);
        run = next_run;
    }
    Point { x: base.x - run, y }
}

fn with_sign(value: Field, is_positive: Field) -> Field {
    value * (2 * is_positive - 1)
}

fn generator_table() -> [[Point; 4]; DIGITS] {
    let generator = std::embedded_curve_ops::EmbeddedCurvePoint::generator();
    let mut power = Point { x: generator.x, y: generator.y };
    let mut table = [[power; 4]; DIGITS];
    for digit in 0..DIGITS {
        let twice = power.double();
        let thrice = twice.add(power);
        let five_times = thrice.add(twice);
        table[digit] = [power, thrice, five_times, five_times.add(twice)];
        power = twice.double().double();
    }
    table
}
