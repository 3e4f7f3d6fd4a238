//! The scalars, field elements and points of a ZPiE file, as lines of text or as packed bytes.

use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ff::{BigInteger, Field, PrimeField};

use super::square_root::square_root;
use crate::ZpieLayout;
use crate::decode::{self, Flaw, trim_text};

const SCALAR_BYTES: usize = 32;
pub(crate) const ODD_FLAG: u8 = 0x80;

/// What is left to read of a file.
pub(super) struct Items<'a> {
    rest: &'a [u8],
    layout: ZpieLayout,
}

impl<'a> Items<'a> {
    pub fn new(file: &'a [u8], layout: ZpieLayout) -> Self {
        Self { rest: if layout.is_text() { trim_text(file) } else { file }, layout }
    }

    pub fn layout(&self) -> ZpieLayout {
        self.layout
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn has_more_points_than<Base: PrimeField>(&self, limit: usize) -> bool {
        limit < if self.layout.is_text() { self.line_count() } else { self.rest.len() / byte_length::<Base>() }
    }

    /// A proof with another count of inputs would otherwise fail with a puzzling complaint about a point.
    pub fn check_proof_length<Base: PrimeField>(&self, scalar_count: usize) -> Result<(), String> {
        let (found, expected, unit) = match self.layout {
            ZpieLayout::Gmp2023 => return Ok(()),
            ZpieLayout::Binary => (self.rest.len(), scalar_count * SCALAR_BYTES + 4 * byte_length::<Base>(), "bytes"),
            ZpieLayout::Text2021 | ZpieLayout::Text2023 => (self.line_count(), scalar_count + 3, "lines"),
        };
        if found != expected {
            return Err(format!("has {found} {unit}, but a proof for this ZPiE key has {expected}"));
        }
        Ok(())
    }

    pub fn scalar<Scalar: PrimeField>(&mut self) -> Result<Scalar, Flaw> {
        let (is_negative, magnitude) = match self.layout {
            ZpieLayout::Binary => (false, decode::integer_from_le_bytes(self.take(SCALAR_BYTES)?.iter().copied())?),
            ZpieLayout::Gmp2023 => {
                let count = i32::from_be_bytes(self.take(4)?.try_into().expect("four bytes were taken"));
                let magnitude = self.take(count.unsigned_abs() as usize)?;
                if magnitude.first() == Some(&0) {
                    return Err(Flaw::Shape("of minimal length"));
                }
                (count < 0, decode::integer_from_le_bytes(magnitude.iter().rev().copied())?)
            }
            ZpieLayout::Text2021 | ZpieLayout::Text2023 => {
                let [number] = self.line()?[..] else { return Err(Flaw::Shape("one number")) };
                let magnitude = number.strip_prefix('-');
                (magnitude.is_some(), decode::integer_from_decimal(magnitude.unwrap_or(number))?)
            }
        };
        let magnitude: Scalar = decode::scalar(magnitude)?;
        Ok(if is_negative { -magnitude } else { magnitude })
    }

    pub fn element<F: Field>(&mut self) -> Result<F, Flaw> {
        if self.layout.is_text() {
            return decode::element_from_decimals(&self.line()?);
        }
        element_from_bytes(self.take(byte_length::<F>())?)
    }

    /// A point of the curve, which may yet be outside the subgroup.
    pub fn point<P: SWCurveConfig>(&mut self) -> Result<Affine<P>, Flaw> {
        if !self.layout.is_text() {
            return decompress(self.take(byte_length::<P::BaseField>())?);
        }
        match &self.line()?[..] {
            ["0"] => Ok(Affine::identity()),
            ["1", numbers @ ..] => {
                let (x, y) = numbers.split_at(numbers.len() / 2);
                decode::finite_point(decode::element_from_decimals(x)?, decode::element_from_decimals(y)?)
            }
            _ => Err(Flaw::Shape("a point: 1 and its coordinates, or 0 for infinity")),
        }
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Flaw> {
        self.rest.split_off(..length).ok_or(Flaw::Truncated)
    }

    fn line(&mut self) -> Result<Vec<&'a str>, Flaw> {
        let line = self.rest.split_inclusive(|&byte| byte == b'\n').next().ok_or(Flaw::Truncated)?;
        let line = str::from_utf8(self.take(line.len())?).map_err(|_| Flaw::Shape("text"))?;
        Ok(line.split_ascii_whitespace().collect())
    }

    fn line_count(&self) -> usize {
        self.rest.split_inclusive(|&byte| byte == b'\n').count()
    }
}

fn byte_length<F: Field>() -> usize {
    F::extension_degree() as usize * F::BasePrimeField::MODULUS_BIT_SIZE.div_ceil(8) as usize
}

fn element_from_bytes<F: Field>(bytes: &[u8]) -> Result<F, Flaw> {
    let coefficients = bytes.chunks(byte_length::<F::BasePrimeField>());
    let coefficients = coefficients.map(|bytes| decode::integer_from_le_bytes(bytes.iter().copied()));
    decode::element(&coefficients.collect::<Result<Vec<_>, _>>()?)
}

/// mcl's compressed form: x, with the parity of y in the top bit.
fn decompress<P: SWCurveConfig>(bytes: &[u8]) -> Result<Affine<P>, Flaw> {
    if bytes.iter().all(|&byte| byte == 0) {
        return Ok(Affine::identity());
    }
    let mut bytes = bytes.to_vec();
    let last = bytes.len() - 1;
    let wants_odd = bytes[last] & ODD_FLAG != 0;
    bytes[last] &= !ODD_FLAG;
    let x: P::BaseField = element_from_bytes(&bytes)?;
    let y = square_root(P::add_b(x.square() * x)).ok_or(Flaw::OffCurve)?;
    decode::finite_point(x, if is_odd(y) == wants_odd { y } else { -y })
}

/// mcl takes the parity of an element of Fp2 from its real part.
pub(crate) fn is_odd<F: Field>(value: F) -> bool {
    value.to_base_prime_field_elements().next().is_some_and(|real| real.into_bigint().is_odd())
}
