//! A bundle's attestations in the files of snarkjs or ZPiE.

use ark_bn254::{Bn254, Fq};
use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ff::{BigInteger, Field, PrimeField};
use shoal_attest::backend::BackendKind;
use shoal_attest::bundle::Bundle;
use shoal_attest::{Error, Result};
use shoal_bn254::field::{self, reduce};
use shoal_groth16::Format;
use shoal_groth16::export::Proof;

use crate::keys::PinnedKey;
use crate::{PROOF_BYTES, attestations};

/// Names and contents: the key, and each device's proof. Where there are several, their names are numbered from 1.
pub fn files(bundle: &Bundle, format: Format) -> Result<Vec<(String, Vec<u8>)>> {
    let (info, context) = (bundle.statement().fleet().info(), reduce(bundle.statement().context()));
    if info.backend() != BackendKind::Groth16 {
        return Err(Error::usage(format!(
            "only Groth16 proofs are exported, and this fleet uses {}",
            info.backend().name()
        )));
    }
    let is_snarkjs = format == Format::Snarkjs;
    let (key_name, extension) = if is_snarkjs { ("verification_key", "json") } else { ("verifyingkey", "params") };
    let key = PinnedKey::decode(info.verifying_key())?.for_export();
    let mut files = vec![(format!("{key_name}.{extension}"), key.to_bytes(format))];
    for part in bundle.parts() {
        for (tag, proof) in attestations(part)? {
            let proof = decode(proof, vec![context, reduce(tag)]);
            let proof = proof.ok_or_else(|| Error::malformed("a proof holds a point at infinity"))?;
            let position = bundle.tags().partition_point(|other| other <= tag);
            let number = if bundle.devices() == 1 { String::new() } else { format!("-{position}") };
            files.push((format!("proof{number}.{extension}"), proof.to_bytes(format)));
            if is_snarkjs {
                files.push((format!("public{number}.json"), proof.public_json()));
            }
        }
    }
    Ok(files)
}

fn decode(proof: &[u8; PROOF_BYTES], inputs: Vec<field::Fr>) -> Option<Proof<Bn254>> {
    let words = proof.as_chunks().0;
    Some(Proof { a: decompress(&words[..1])?, b: decompress(&words[1..3])?, c: decompress(&words[3..])?, inputs })
}

/// A point is its x, with the parity of the real part of y in the top bit.
fn decompress<Curve: SWCurveConfig<BaseField: Field<BasePrimeField = Fq>>>(
    words: &[[u8; 32]],
) -> Option<Affine<Curve>> {
    let mut words = words.to_vec();
    let top = &mut words.last_mut()?[31];
    let is_odd = *top >> 7 == 1;
    *top &= 0x7f;
    let x = Field::from_base_prime_field_elems(words.iter().map(field::decode).collect::<Option<Vec<Fq>>>()?)?;
    let point = Affine::<Curve>::get_point_from_x_unchecked(x, false)?;
    let real = point.y.to_base_prime_field_elements().next()?;
    Some(if real.into_bigint().is_odd() == is_odd { point } else { -point })
}
