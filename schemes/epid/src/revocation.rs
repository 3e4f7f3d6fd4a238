//! The revocation checks that cost curve arithmetic for each entry: the PrivRL, and the SigRL's non-revoked proofs.
//!
//! A non-revoked proof shows T' = (K' / B'^f)^mu for a listed pseudonym (B', K'), the signer's secret f and a random
//! mu. That is the identity exactly when the signer made the listed signature.

use std::ops::Range;

use rand::CryptoRng;
use rayon::prelude::*;
use zeroize::Zeroizing;

use crate::encoding::Reader;
use crate::error::{Error, ErrorKind};
use crate::group::{Group, curve_preamble};
use crate::hash::HashAlgorithm;
use crate::lists::{PrivRl, SigRl};
use crate::math::{Encoding, FixedBase, G1, Multiples, Public, Scalar, Secret, linear_combination, random_scalar};
use crate::member::Member;
use crate::signature::{Pseudonym, Signature};

/// Each is about a millisecond of work: enough to pay for a thread, and for one shared inversion.
const PROOFS_PER_BATCH: usize = 8;
const KEYS_PER_BATCH: usize = 128;

pub(crate) fn check_priv_rl(pseudonym: &Pseudonym, list: &PrivRl) -> Result<(), Error> {
    if list.is_empty() {
        return Ok(());
    }
    let base = FixedBase::new(pseudonym.base, list.len());
    let check = |index: usize| {
        let cause = match Scalar::decode(&list.entries()[index]) {
            Some(secret) if base.times::<Public>(&secret) != pseudonym.tag => return Ok(()),
            Some(_) => "is the signer's key",
            None => "is not below the group order, which revokes every signer",
        };
        Err(ErrorKind::RevokedKey.at(format!("PrivRL entry {}", index + 1), cause))
    };
    first_failure(list.len(), KEYS_PER_BATCH, |mut batch| batch.try_for_each(check))
}

pub(crate) fn check_sig_rl(
    group: &Group,
    signature: &Signature,
    pseudonym: &Pseudonym,
    list: &SigRl,
    message: &[u8],
) -> Result<(), Error> {
    check_made_for(signature, list)?;
    if list.is_empty() {
        return Ok(());
    }
    let transcript = Transcript::new(group, pseudonym, message);
    let [base, tag] = [pseudonym.base, pseudonym.tag].map(|point| FixedBase::new(point, list.len()));
    let proof_bytes = signature.form.proof_bytes();

    let recompute = |index: usize| {
        let [listed_base, listed_tag] = listed_pseudonym(ErrorKind::RevokedSignature, list, index)?;
        let proof = &signature.proofs[index * proof_bytes..][..proof_bytes];
        let mut reader = Reader::new(ErrorKind::RevokedSignature, "proof", proof);
        let (difference, difference_bytes) = reader.point("T'")?;
        if difference.is_identity() {
            return Err(reader.fault("T'", "is the identity: the signer made the listed signature"));
        }
        let (claimed, of_tag, of_base) = (reader.scalar("c")?, reader.scalar("smu")?, reader.scalar("snu")?);
        let working = group.hash().working_challenge(&claimed, signature.form.read_nonce(&mut reader)?);
        let own = tag.times::<Public>(&of_tag) + base.times::<Public>(&of_base);
        let terms = [(&listed_tag, &of_tag), (&listed_base, &of_base), (&Multiples::new(difference), &-working)];
        Ok(((index, difference_bytes, claimed), [own, linear_combination::<Public, _>(terms)]))
    };
    first_failure(list.len(), PROOFS_PER_BATCH, |batch| {
        let recomputed = batch.map(|index| recompute(index).map_err(|error| at_entry(index, error)));
        let (proofs, commitments): (Vec<_>, Vec<_>) = recomputed.collect::<Result<_, _>>()?;
        let commitments = G1::encode_all(commitments.as_flattened());
        for ((index, difference, claimed), commitments) in proofs.into_iter().zip(commitments.chunks(2)) {
            if transcript.challenge(&list.entries()[index], [difference, &commitments[0], &commitments[1]]) != claimed {
                let cause = "does not match, so the signer is not shown to be another than the listed one";
                return Err(at_entry(index, ErrorKind::RevokedSignature.at("proof c", cause)));
            }
        }
        Ok(())
    })
}

fn check_made_for(signature: &Signature, list: &SigRl) -> Result<(), Error> {
    let (signed, held) = (signature.sig_rl_version, list.version());
    if signed != held {
        let advice = if signed < held { "the signer's list is stale" } else { "the verifier's list is stale" };
        let cause = format!("made for SigRL version {signed}, but the verifier holds version {held}: {advice}");
        return Err(ErrorKind::OtherSigRlVersion.at("signature ver", cause));
    }
    if signature.proof_count != list.len() {
        let cause = format!("is {}, but the SigRL has {} entries", signature.proof_count, list.len());
        return Err(ErrorKind::Malformed.at("signature n", cause));
    }
    Ok(())
}

/// One proof for each entry, in order.
pub(crate) fn prove_not_revoked(
    member: &Member,
    pseudonym: &Pseudonym,
    list: &SigRl,
    message: &[u8],
    rng: &mut impl CryptoRng,
) -> Result<Vec<u8>, Error> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let transcript = Transcript::new(member.group(), pseudonym, message);
    let base = FixedBase::for_secrets(pseudonym.base, list.len());
    let draw = |_| (Zeroizing::new([(); 3].map(|()| *random_scalar(rng))), member.form().draw_nonce(rng));
    let randomness: Vec<_> = (0..list.len()).map(draw).collect();

    let prove = |index: usize| {
        let (scalars, nonce) = &randomness[index];
        let [of_tag, tag_mask, base_mask] = &**scalars;
        let of_base = Zeroizing::new(-(*of_tag * member.secret()));
        let [listed_base, listed_tag] = listed_pseudonym(ErrorKind::Malformed, list, index)?;
        let difference = linear_combination::<Secret, _>([(&listed_tag, of_tag), (&listed_base, &of_base)]);
        if difference.is_identity() {
            return Err(
                ErrorKind::RevokedSignature.at("pseudonym", "is of a signature by this member, which is revoked")
            );
        }
        // The signer's tag is its base to the power of its secret, so one multiplication serves for both.
        let own = base.times::<Secret>(&Zeroizing::new(*tag_mask * member.secret() + base_mask));
        let listed = linear_combination::<Secret, _>([(&listed_tag, tag_mask), (&listed_base, base_mask)]);
        let points = G1::encode_all(&[difference, own, listed]);
        let challenge = transcript.challenge(&list.entries()[index], [&points[0], &points[1], &points[2]]);
        let working = transcript.hash.working_challenge(&challenge, nonce.as_ref());

        let scalars = [challenge, *tag_mask + working * of_tag, *base_mask + working * *of_base];
        let mut proof = points[0].to_vec();
        proof.extend(scalars.iter().flat_map(Scalar::encode).chain(nonce.iter().flatten().copied()));
        Ok(proof)
    };
    let prove = |index| prove(index).map_err(|error| at_entry(index, error));
    let proofs: Vec<_> = (0..list.len()).into_par_iter().with_min_len(PROOFS_PER_BATCH).map(prove).collect();
    Ok(proofs.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// What the challenges of one signature's proofs share.
struct Transcript<'a> {
    hash: HashAlgorithm,
    opening: Vec<u8>,
    message: &'a [u8],
}

impl<'a> Transcript<'a> {
    fn new(group: &Group, pseudonym: &Pseudonym, message: &'a [u8]) -> Self {
        Self { hash: group.hash(), opening: [&curve_preamble(), pseudonym.as_bytes()].concat(), message }
    }

    fn challenge(&self, entry: &[u8], [difference, own, listed]: [&[u8; 64]; 3]) -> Scalar {
        self.hash.to_scalar(&[&self.opening, entry, difference, own, listed, self.message])
    }
}

fn listed_pseudonym(kind: ErrorKind, list: &SigRl, index: usize) -> Result<[Multiples; 2], Error> {
    let mut reader = Reader::new(kind, "pseudonym", &list.entries()[index]);
    Ok([Multiples::new(reader.point("B'")?.0), Multiples::new(reader.point("K'")?.0)])
}

fn at_entry(index: usize, error: Error) -> Error {
    Error { field: format!("SigRL entry {}, {}", index + 1, error.field), ..error }
}

/// Checks `0..count` in batches, on all cores if there are several, and reports the earliest batch that fails.
fn first_failure(
    count: usize,
    batch_size: usize,
    check: impl Fn(Range<usize>) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    if count <= batch_size {
        return check(0..count);
    }
    let starts = (0..count).into_par_iter().step_by(batch_size);
    starts.find_map_first(|start| check(start..count.min(start + batch_size)).err()).map_or(Ok(()), Err)
}
