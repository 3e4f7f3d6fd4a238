//! Square roots in Fp and in Fp2 = Fp\[u\]/(u² + 1), for the primes of both curves, which are 3 modulo 4.
//!
//! A root in Fp2 takes two exponentiations here, where arkworks takes four and an inversion.

use ark_ff::{BigInteger, Field, PrimeField, Zero};

pub(super) fn square_root<F: Field>(value: F) -> Option<F> {
    let root = match value.to_base_prime_field_elements().collect::<Vec<_>>()[..] {
        [real] => F::from_base_prime_field(real * inverse_root(real)),
        [real, imaginary] => {
            let half = F::BasePrimeField::from_bigint(F::BasePrimeField::MODULUS_MINUS_ONE_DIV_TWO).map(|h| -h)?;
            let norm = real.square() + imaginary.square();
            // The square of the root's real part, or minus the square of its imaginary part.
            let part = if imaginary.is_zero() { real } else { (real + norm * inverse_root(norm)) * half };
            let inverse = inverse_root(part);
            let (first, second) = (part * inverse, imaginary * inverse * half);
            F::from_base_prime_field_elems(if first.square() == part { [first, second] } else { [-second, first] })?
        }
        _ => return None,
    };
    (root.square() == value).then_some(root)
}

/// Raises to (p − 3)/4, four bits at a time. That gives an inverse square root of `value` or of `-value`.
fn inverse_root<F: PrimeField>(value: F) -> F {
    let powers: Vec<F> = std::iter::successors(Some(F::ONE), |power| Some(*power * value)).take(16).collect();
    let mut result = F::ONE;
    for digit in (F::MODULUS >> 2).to_bytes_be().into_iter().flat_map(|byte| [byte >> 4, byte & 15]) {
        for _ in 0..4 {
            result.square_in_place();
        }
        result *= powers[usize::from(digit)];
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agrees_with_arkworks<F: Field>() {
        let degree = F::extension_degree() as usize;
        for index in 0..144u64 {
            let coefficients = [index % 12, index / 12].map(F::BasePrimeField::from);
            let value = F::from_base_prime_field_elems(coefficients.into_iter().take(degree)).unwrap();
            assert_eq!(square_root(value).map(|root| root.square()), value.sqrt().map(|_| value), "{value}");
        }
    }

    #[test]
    fn finds_a_root_exactly_where_one_exists() {
        agrees_with_arkworks::<ark_bn254::Fq>();
        agrees_with_arkworks::<ark_bn254::Fq2>();
        agrees_with_arkworks::<ark_bls12_381::Fq>();
        agrees_with_arkworks::<ark_bls12_381::Fq2>();
    }
}
