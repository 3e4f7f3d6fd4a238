//! Multiplication of G1 points by scalars.
//!
//! Gallant, Lambert and Vanstone's endomorphism splits a scalar into two signed halves of 128 bits. Each half is cut
//! into signed digits of one width, so the sequence of additions and doublings is the same for every scalar.

use crypto_bigint::{Choice, U256};
use zeroize::Zeroizing;

use super::field::{Field, Scalar};
use super::fq::Fq;
use super::point::G1;

const HALF_BITS: u32 = 128;

/// How a digit picks its entry from a table of the multiples 0, 1, 2, ... of a point.
pub(crate) trait Lookup {
    fn multiple(table: &[G1], digit: i32) -> G1;
}

/// Reads the whole table, so that neither time nor the cache shows the digit.
pub(crate) struct Secret;

/// Reads one entry. Only for scalars that anyone may know.
pub(crate) struct Public;

impl Lookup for Secret {
    fn multiple(table: &[G1], digit: i32) -> G1 {
        let sign = digit >> 31;
        let magnitude = (digit ^ sign).wrapping_sub(sign) as u32;
        let mut point = G1::IDENTITY;
        for (index, entry) in (0..).zip(table) {
            point.assign_if(entry, Choice::from_u32_eq(index, magnitude));
        }
        point.y.assign_if(&-point.y, Choice::from_u32_lsb(sign as u32));
        point
    }
}

impl Lookup for Public {
    #[inline]
    fn multiple(table: &[G1], digit: i32) -> G1 {
        let point = table[digit.unsigned_abs() as usize];
        if digit < 0 { -point } else { point }
    }
}

/// The small multiples of a point: cheap to make, for a point that is multiplied a few times.
#[derive(Clone)]
pub(crate) struct Multiples([G1; (1 << (Self::WIDTH - 1)) + 1]);

impl Multiples {
    const WIDTH: u32 = 5;

    pub(crate) fn new(point: G1) -> Self {
        let mut multiples = Self([G1::IDENTITY; _]);
        fill_with_multiples(&mut multiples.0, point);
        multiples
    }

    pub(crate) fn point(&self) -> G1 {
        self.0[1]
    }

    pub(crate) fn times<L: Lookup>(&self, scalar: &Scalar) -> G1 {
        linear_combination::<L, _>([(self, scalar)])
    }
}

/// The sum of each point times its scalar, with one run of doublings for all.
pub(crate) fn linear_combination<L: Lookup, const TERMS: usize>(terms: [(&Multiples, &Scalar); TERMS]) -> G1 {
    let terms = terms.map(|(multiples, scalar)| (&multiples.0, split(scalar)));
    let windows = HALF_BITS.div_ceil(Multiples::WIDTH);
    let mut sum = G1::IDENTITY;
    for window in (0..windows).rev() {
        for (table, halves) in &terms {
            sum = sum + L::multiple(*table, digit(halves[0], window, Multiples::WIDTH));
            sum = sum + endomorphism(L::multiple(*table, digit(halves[1], window, Multiples::WIDTH)));
        }
        if window > 0 {
            sum = (0..Multiples::WIDTH).fold(sum, |sum, _| sum.doubled());
        }
    }
    sum
}

/// The multiples of a point for every window, so that multiplying it takes no doublings.
pub(crate) struct FixedBase {
    width: u32,
    tables: Vec<G1>,
}

impl FixedBase {
    /// Wider tables than this no longer fit the processor's second-level cache.
    pub(crate) fn new(point: G1, uses: usize) -> Self {
        Self::at_most(10, point, uses)
    }

    /// A [`Secret`] look-up reads a whole table, so wider ones cost more than they save.
    pub(crate) fn for_secrets(point: G1, uses: usize) -> Self {
        Self::at_most(5, point, uses)
    }

    /// Picks the width that takes the fewest additions to build the tables and multiply `uses` times.
    fn at_most(max_width: u32, mut point: G1, uses: usize) -> Self {
        let additions = |&width: &u32| HALF_BITS.div_ceil(width) as usize * (table_length(width) + 2 * uses);
        let width = (2..=max_width).min_by_key(additions).unwrap_or(max_width);
        let mut tables = vec![G1::IDENTITY; HALF_BITS.div_ceil(width) as usize * table_length(width)];
        for table in tables.chunks_mut(table_length(width)) {
            fill_with_multiples(table, point);
            point = table[table.len() - 1].doubled();
        }
        Self { width, tables }
    }

    pub(crate) fn times<L: Lookup>(&self, scalar: &Scalar) -> G1 {
        let add_half = |sum: G1, half: i128| {
            let tables = (0..).zip(self.tables.chunks(table_length(self.width)));
            tables.fold(sum, |sum, (window, table)| sum + L::multiple(table, digit(half, window, self.width)))
        };
        let halves = split(scalar);
        add_half(endomorphism(add_half(G1::IDENTITY, halves[1])), halves[0])
    }
}

fn table_length(width: u32) -> usize {
    (1 << (width - 1)) + 1
}

/// Entry zero must already be the identity.
fn fill_with_multiples(table: &mut [G1], point: G1) {
    table[1] = point;
    for index in 2..table.len() {
        table[index] = if index % 2 == 0 { table[index / 2].doubled() } else { table[index - 1] + point };
    }
}

/// Multiplies by the eigenvalue, a cube root of unity among the scalars.
#[inline]
fn endomorphism(point: G1) -> G1 {
    const CUBE_ROOT_OF_UNITY: Fq = Fq::from_hex("00000000000000013988E140921018659BCDD79DF1932D1EDB1C0A24A3A1B807");
    G1 { x: point.x * CUBE_ROOT_OF_UNITY, ..point }
}

/// Finds halves with `scalar = halves[0] + halves[1] · eigenvalue`, by rounding to the nearest lattice point.
///
/// The lattice has the basis (SHORT, -LONG) and (LONGER, SHORT). A half is at most about (LONGER + SHORT) / 2, which
/// is below 2^127, so arithmetic modulo 2^128 finds it.
fn split(scalar: &Scalar) -> Zeroizing<[i128; 2]> {
    const SHORT: u128 = 0xd105eb8061615001;
    const LONG: u128 = 0xfffffffffffe78663af0036e1b054003;
    const LONGER: u128 = 0xfffffffffffe78670bf5eeee7c669004;
    // SHORT and LONG, each times 2^383 and divided by the group order.
    const RATIOS: [U256; 2] = [
        U256::from_be_hex("00000000000000006882F5C030B1E7BDC2CC1AEEE7444D044404BBB1FC4CE9C1"),
        U256::from_be_hex("800000000000C3CC7A050889ED4F026A6509EFAE77094B80465C8245D0B85676"),
    ];
    const ONE_HALF: U256 = U256::ONE.shl_vartime(126);

    let low_bits = |integer: U256| u128::from(integer.resize::<{ U256::LIMBS / 2 }>());
    let integer = Zeroizing::new(scalar.retrieve());
    let [first, second] =
        RATIOS.map(|ratio| low_bits(integer.widening_mul(&ratio).1.wrapping_add(&ONE_HALF).shr_vartime(127)));
    Zeroizing::new([
        low_bits(*integer).wrapping_sub(first.wrapping_mul(SHORT)).wrapping_sub(second.wrapping_mul(LONGER)) as i128,
        first.wrapping_mul(LONG).wrapping_sub(second.wrapping_mul(SHORT)) as i128,
    ])
}

/// Booth's recoding: the window's bits as a signed number, plus the bit below them.
#[inline]
fn digit(half: i128, window: u32, width: u32) -> i32 {
    let position = window * width;
    let signed = ((half >> position) as i32) << (32 - width) >> (32 - width);
    signed.wrapping_add(((half << 1) >> position) as i32 & 1)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;
    use crate::math::random_scalar;

    #[test]
    fn every_method_agrees_with_doubling_and_adding() {
        const SEED: u64 = 1;
        let mut rng = StdRng::seed_from_u64(SEED);
        let eigenvalue =
            Scalar::new(&U256::from_be_hex("00000000000000027311C281242030CE379BAF3BE321C37067081E9398533016"));
        let half = Scalar::ONE.div_by_2();
        // Multiples of one half sit where rounding flips, and so give the longest halves.
        let mut scalars =
            vec![Scalar::ZERO, Scalar::ONE, half, eigenvalue, half * eigenvalue, half * eigenvalue + half];
        scalars.extend((120..136).chain([255]).map(|bit| Scalar::new(&U256::ONE.shl_vartime(bit))));
        scalars.extend((0..100).map(|_| *random_scalar(&mut rng)));

        let point = G1::GENERATOR.times_integer(&random_scalar(&mut rng).retrieve());
        let multiples = Multiples::new(point);
        let fixed = [0, 2, 5, 10, 30, 70, 200, 1000, 100_000].map(|uses| FixedBase::new(point, uses));
        for scalar in scalars.into_iter().flat_map(|scalar| [scalar, -scalar]) {
            let mut products = vec![multiples.times::<Secret>(&scalar), multiples.times::<Public>(&scalar)];
            products
                .extend(fixed.iter().flat_map(|base| [base.times::<Secret>(&scalar), base.times::<Public>(&scalar)]));
            let expected = point.times_integer(&scalar.retrieve());
            assert!(products.iter().all(|product| *product == expected), "seed {SEED}, scalar {}", scalar.retrieve());
        }
    }
}
