//! Opening a seal, and adding its participants' signatures.

use blstrs::{G2Affine, Gt, pairing};
use group::{Curve, CurveAffine};
use rayon::prelude::*;

use crate::curve::{finite_sum, random_secret};
use crate::error::{check_limit, ensure};
use crate::objects::{Seal, Signature};
use crate::{Document, Error, Issuers, MAX_LIST, Participants};

/// A `reflow_seal` that is complete once every participant has signed. Its opener keeps a copy, from which verifiers
/// pin its key.
pub fn open_seal(document: &Document, participants: &Participants) -> String {
    // This secret hides who the participants are, and is never needed again.
    let secret = random_secret();
    let identity = document.identity().0;
    let key = (G2Affine::generator() * *secret + participants.sum).to_affine();
    Seal { identity, share_sum: (identity * *secret).to_affine(), key, fingerprints: Vec::new() }.to_json()
}

/// Adds signatures to a seal. One bad share would spoil the seal for good, so each is checked first.
///
/// A collector remembers whose shares it has added. Of those added earlier, the seal shows only the fingerprints.
pub struct Collector<'a> {
    seal: Seal,
    issuers: &'a Issuers,
    signers: Vec<Signer>,
}

struct Signer {
    /// What the signer's share must give when paired with the generator.
    expected: Gt,
    has_signed: bool,
}

impl<'a> Collector<'a> {
    /// Takes shares from `participants` only, who may be any part of those that the seal was opened for.
    pub fn new(seal: &[u8], issuers: &'a Issuers, participants: &Participants) -> Result<Self, Error> {
        let seal = Seal::from_json(seal)?;
        seal.check_fingerprints()?;
        let signer = |key| Signer { expected: pairing(&seal.identity, key), has_signed: false };
        Ok(Self { signers: participants.keys.par_iter().map(signer).collect(), seal, issuers })
    }

    /// Adds a `reflow_signature`, and returns its signer's position among the participants. A refusal changes nothing.
    pub fn add(&mut self, signature: &[u8]) -> Result<usize, Error> {
        let signature = Signature::from_json(signature)?;
        check_limit("seal", self.seal.fingerprints.len() + 1, MAX_LIST, "fingerprints with this one")?;
        signature.check(&self.seal, self.issuers)?;
        let paired = pairing(&signature.share, &G2Affine::generator());
        let position = self.signers.iter().position(|signer| signer.expected == paired);
        let position =
            position.ok_or_else(|| Error::Invalid("the share was not made with any participant's key".into()))?;
        ensure(!self.signers[position].has_signed, "the share is repeated: this participant has already signed")?;
        ensure(!self.is_complete(), "the seal is already complete")?;
        self.seal.share_sum = finite_sum([self.seal.share_sum, signature.share])
            .ok_or_else(|| Error::Invalid("the share cancels those in the seal".into()))?;
        self.seal.fingerprints.push(signature.proof.fingerprint);
        self.signers[position].has_signed = true;
        Ok(position)
    }

    /// Whether the seal balances, which it does once everyone has signed.
    pub fn is_complete(&self) -> bool {
        self.seal.is_complete()
    }

    /// The `reflow_seal` as it now stands.
    pub fn to_json(&self) -> String {
        self.seal.to_json()
    }
}
