//! A fleet's keys, and the setup that makes them (Groth, "On the size of pairing-based non-interactive arguments").

use ark_bn254::{Bn254, G1Affine, G1Projective, G2Affine, G2Projective};
use ark_ec::{CurveGroup, PrimeGroup, ScalarMul};
use ark_ff::{AdditiveGroup, FftField, Field};
use ark_poly::{EvaluationDomain, MixedRadixEvaluationDomain};
use ark_serialize::{CanonicalDeserialize, CanonicalSerialize};
use shoal_attest::{Error, Result};
use shoal_bn254::field::{Fr, random};
use shoal_bn254::inputs::Inputs;
use shoal_groth16::export;
use zeroize::Zeroizing;

use crate::circuit::{self, PUBLIC_VARIABLES, ROWS};
use crate::system::Matrices;

/// What `fleet.pub` pins.
#[derive(CanonicalSerialize, CanonicalDeserialize)]
pub struct PinnedKey {
    alpha: G1Affine,
    beta: G2Affine,
    gamma: G2Affine,
    pub delta: G2Affine,
    input_points: [G1Affine; PUBLIC_VARIABLES],
    /// A changed proving key could make proofs leak their witness.
    proving_key_digest: [u8; 32],
}

/// The points that each of a proof's three points is a sum of multiples of.
#[derive(CanonicalSerialize, CanonicalDeserialize)]
pub struct ProvingKey {
    /// One for each variable. The first includes alpha.
    pub a_points: Vec<G1Affine>,
    /// One for each variable. The first includes beta.
    pub b_points: Vec<G2Affine>,
    /// One for each private variable, then one for each value of the quotient polynomial on the coset.
    pub c_points: Vec<G1Affine>,
}

/// The points at which the constraints hold, and a coset of them on which the prover can divide.
pub fn domain_and_coset() -> [MixedRadixEvaluationDomain<Fr>; 2] {
    let domain = MixedRadixEvaluationDomain::new(ROWS).expect("the field has a subgroup of this size");
    [domain, domain.get_coset(Fr::GENERATOR).expect("the generator is not zero")]
}

/// Makes the pinned key and the proving key's file. Whoever kept the five secrets could forge proofs, so they and the
/// numbers made from them are wiped.
pub fn set_up() -> (PinnedKey, Vec<u8>) {
    set_up_from([(); 5].map(|()| random()))
}

fn set_up_from([secret_point, alpha, beta, gamma, delta]: [Zeroizing<Fr>; 5]) -> (PinnedKey, Vec<u8>) {
    let mut matrices = Matrices::default();
    circuit::build(&mut matrices, Fr::ZERO, Fr::ZERO, &Inputs::default());
    assert!(matrices.rows.len() <= ROWS, "the circuit has outgrown its rows");
    let [domain, coset] = domain_and_coset();

    // Each variable's three polynomials at the secret point.
    let mut evaluations = Zeroizing::new([(); 3].map(|()| vec![Fr::ZERO; matrices.variables]));
    let basis = Zeroizing::new(domain.evaluate_all_lagrange_coefficients(*secret_point));
    for (row, weight) in matrices.rows.iter().zip(basis.iter()) {
        for (column, combination) in evaluations.iter_mut().zip(row) {
            combination.0.iter().for_each(|(&variable, coefficient)| column[variable] += weight * coefficient);
        }
    }
    let [left, right, product] = &mut *evaluations;
    let combined = |variable: usize| *beta * left[variable] + *alpha * right[variable] + product[variable];
    let input_points =
        std::array::from_fn(|variable| (G1Projective::generator() * (combined(variable) / *gamma)).into());

    let over_delta = Zeroizing::new(Fr::ONE / *delta);
    let vanishing = Zeroizing::new(domain.evaluate_vanishing_polynomial(*secret_point));
    let coset_basis = Zeroizing::new(coset.evaluate_all_lagrange_coefficients(*secret_point));
    let c_scalars = (PUBLIC_VARIABLES..matrices.variables).map(combined);
    let c_scalars = c_scalars.chain(coset_basis.iter().map(|weight| *vanishing * weight));
    let c_scalars = Zeroizing::new(c_scalars.map(|scalar| scalar * *over_delta).collect::<Vec<_>>());
    left[0] += *alpha;
    right[0] += *beta;

    let in_g1 = |scalars: &[Fr]| G1Projective::generator().batch_mul(scalars);
    let ((a_points, c_points), b_points) =
        rayon::join(|| (in_g1(left), in_g1(&c_scalars)), || G2Projective::generator().batch_mul(right));
    let mut file = Vec::new();
    ProvingKey { a_points, b_points, c_points }.serialize_uncompressed(&mut file).expect("a vector takes any bytes");

    let alpha = (G1Projective::generator() * *alpha).into_affine();
    let [beta, gamma, delta] = [beta, gamma, delta].map(|secret| (G2Projective::generator() * *secret).into_affine());
    (PinnedKey { alpha, beta, gamma, delta, input_points, proving_key_digest: blake3::hash(&file).into() }, file)
}

impl PinnedKey {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.serialize_compressed(&mut bytes).expect("a vector takes any bytes");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        // arkworks ignores trailing bytes, and the coordinate of a point at infinity.
        let key = Self::deserialize_compressed(bytes).ok().filter(|key| key.encode() == bytes);
        key.ok_or_else(|| Error::malformed("the fleet's verifying key is not one of the Groth16 back end"))
    }

    pub fn for_export(&self) -> export::Key<Bn254> {
        let Self { alpha, beta, gamma, delta, input_points, .. } = *self;
        export::Key { alpha, beta, gamma, delta, input_points: input_points.into() }
    }

    pub fn is_for(&self, proving_key_file: &[u8]) -> bool {
        blake3::hash(proving_key_file) == self.proving_key_digest
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    static KEYS: LazyLock<(PinnedKey, Vec<u8>)> =
        LazyLock::new(|| set_up_from([2, 3, 5, 7, 11].map(|secret| Zeroizing::new(secret.into()))));

    /// A proving key is too large to keep as a sample, so its digest stands in. It covers the circuit and the layout.
    #[test]
    fn stored_proving_keys_still_fit() {
        let digest = blake3::hash(&KEYS.1).to_hex();
        assert_eq!(
            digest.as_str(),
            "9803c2e767fa40e283ce80c3caa427168c8d37c77e350e3df9fd9bc3ea15d298",
            "the keys of existing fleets would no longer prove"
        );
    }

    #[test]
    fn a_verifying_key_has_one_encoding() {
        let mut bytes = KEYS.0.encode();
        PinnedKey::decode(&bytes).unwrap();
        assert!(PinnedKey::decode(&[&bytes[..], &[0]].concat()).is_err());
        // The flag for infinity on the first input point, above a coordinate that is not zero.
        bytes[255] = bytes[255] & !0x80 | 0x40;
        assert!(PinnedKey::decode(&bytes).is_err());
    }
}
