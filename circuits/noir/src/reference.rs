//! The reference string of Aztec's Ignition ceremony: the powers of one secret in G1, 64 bytes each.

use ark_bn254::{Bn254, Fq2, G1Affine, G1Projective, G2Affine};
use ark_ec::AffineRepr;
use ark_ec::pairing::Pairing;
use ark_ff::{AdditiveGroup, Field, MontFp};
use shoal_attest::{Error, Result};
use shoal_bn254::field::{self, Fr};
use shoal_bn254::multiples::sum_of_multiples;

use crate::proof::reversed;

pub const POINT_BYTES: usize = 64;

/// The first point, which is all that a verifier needs.
pub const GENERATOR: [u8; POINT_BYTES] = {
    let mut bytes = [0; POINT_BYTES];
    (bytes[31], bytes[63]) = (1, 2);
    bytes
};

/// Of the points that an attestation needs.
pub const ATTESTATION_POINTS_SHA256: &str = "ec2c34c509679e6152dee93f36f50d93def31809e1be0f0519036dcba8fdc2cb";

/// The ceremony's secret in G2. The pinned `bb` has the same point compiled in, and takes no other.
const SECRET_IN_G2: G2Affine = G2Affine::new_unchecked(
    Fq2::new(
        MontFp!("0x0118c4d5b837bcc2bc89b5b398b5974e9f5944073b32078b7e231fec938883b0"),
        MontFp!("0x260e01b251f6f1c7e7ff4e580791dee8ea51d87a358e038b4efe30fac09383c1"),
    ),
    Fq2::new(
        MontFp!("0x22febda3c0c0632a56475b4214e5615e11e6dd3f96e6cea2854a87d4dacc5e55"),
        MontFp!("0x04fc6369f7110fe3d25156c1bb9a72859cf2a04641f99ba4ee413c80da6a5fe4"),
    ),
);

/// Bounds the memory of the check.
const POINTS_AT_ONCE: usize = 1 << 14;

/// Checks that the first point is the generator, and each other is the secret times the one before. Under the powers
/// of a random weight, one pair of pairings checks all those equations.
pub fn check(points: &[[u8; POINT_BYTES]]) -> Result<()> {
    let refusal = || Error::usage("these are not the reference points of Aztec's Ignition ceremony");
    let weight = *field::random::<Fr>();
    let mut powers = std::iter::successors(Some(Fr::ONE), |power| Some(*power * weight));
    let (mut sum, mut last_term) = (G1Projective::ZERO, G1Projective::ZERO);
    for chunk in points.chunks(POINTS_AT_ONCE) {
        let chunk: Vec<_> = chunk.iter().map(decode).collect::<Option<_>>().ok_or_else(refusal)?;
        let weights: Vec<_> = powers.by_ref().take(chunk.len()).collect();
        sum += sum_of_multiples(&chunk, &weights);
        last_term = chunk[chunk.len() - 1] * weights[chunk.len() - 1];
    }
    let (later, earlier) = (sum - G1Affine::generator(), (sum - last_term) * weight);
    let holds = Bn254::pairing(later, G2Affine::generator()) == Bn254::pairing(earlier, SECRET_IN_G2);
    if holds && points.first() == Some(&GENERATOR) { Ok(()) } else { Err(refusal()) }
}

fn decode(bytes: &[u8; POINT_BYTES]) -> Option<G1Affine> {
    let [x, y] = [0, 1].map(|index| field::decode(&reversed(bytes.as_chunks().0[index])));
    Some(G1Affine::new_unchecked(x?, y?)).filter(G1Affine::is_on_curve)
}
