//! Checks a bundle's proof with the library's verifier, under the pinned keys.

use std::panic::{AssertUnwindSafe, catch_unwind};

use plonky2::field::types::Field;
use shoal_attest::backend::Part;
use shoal_attest::{Digest, Error, Result, Tag};
use shoal_prover::{F, Proof};

use crate::circuits::claim::Claim;
use crate::curve::tag_map;
use crate::field;
use crate::pinned::{PINS, Verifier};

/// The length of every bundle's proof.
pub const PROOF_BYTES: usize = 132_682;

/// One device's proof is the wrapper's, and any other is a merge.
pub fn verifier_of(part: &Part) -> &'static Verifier {
    if part.tags.len() == 1 { &PINS.wrapper.verifier } else { &PINS.merge.verifier }
}

pub fn decode(bytes: &[u8]) -> Result<Proof> {
    if bytes.len() != PROOF_BYTES {
        return Err(Error::malformed(format!("the proof has {} bytes instead of {PROOF_BYTES}", bytes.len())));
    }
    let proof = without_panic(|| Proof::from_bytes(bytes.to_vec(), &PINS.merge.verifier.common));
    // The library reads numbers from the field's order up as if they were reduced, and writes them reduced.
    (proof.filter(|proof| proof.to_bytes() == bytes))
        .ok_or_else(|| Error::malformed("the proof has the wrong structure, or a number that is not reduced"))
}

pub fn verify(context: &Digest, part: &Part) -> Result<()> {
    let proof = decode(&part.proof)?;
    let tags = decode_tags(&part.tags)?;

    let claim = Claim::from_public_inputs(&proof.public_inputs);
    if claim.context != field::reduce(context) {
        return Err(Error::invalid("the proof is for another round, policy or verifier context"));
    }
    if claim.merge_key != PINS.merge_key {
        return Err(Error::invalid("the proof names another merge circuit than the pinned one"));
    }
    if claim.count != F::from_canonical_usize(tags.len()) {
        return Err(Error::invalid(format!("the proof counts {} devices, and {} are listed", claim.count, tags.len())));
    }
    // The proof comes first, because it is the cheaper check for a long list.
    without_panic(|| verifier_of(part).verify(proof)).ok_or_else(|| Error::invalid("the proof does not hold"))?;
    if tag_map::aggregate(&tags).map(|point| point.elements()) != Some(claim.aggregated_tag) {
        return Err(Error::invalid("the listed tags are not the ones that the proof covers"));
    }
    Ok(())
}

/// The aggregated tag of a list. The benchmarks time this on lists for which a real proof would take hours to make.
pub fn aggregate_tags(tags: &[Tag]) -> Result<Option<[F; 10]>> {
    Ok(tag_map::aggregate(&decode_tags(tags)?).map(|point| point.elements()))
}

fn decode_tags(tags: &[Tag]) -> Result<Vec<[F; 4]>> {
    let decode = |tag: &Tag| field::decode(tag).ok_or_else(|| Error::invalid("a tag is not in its one valid encoding"));
    tags.iter().map(decode).collect()
}

fn without_panic<T>(library_call: impl FnOnce() -> anyhow::Result<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(library_call)).ok()?.ok()
}
