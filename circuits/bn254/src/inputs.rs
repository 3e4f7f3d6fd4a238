//! A witness as field elements. Roots, the tag key's commitment and the tag are left out: the circuits compute them.

use shoal_attest::merkle::{Path, Shape};
use shoal_attest::witness::Witness;
use shoal_attest::{Error, Result};
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use crate::field::{Fr, reduce};
use crate::schnorr::{DIGITS, PublicKey, Signature};

#[derive(Clone, Default, ZeroizeOnDrop)]
pub struct Inputs {
    pub fleet: Fr,
    pub round: Fr,
    pub policy: Fr,
    pub verifier_context: Fr,

    pub manufacturer: Fr,
    pub manufacturer_key: [Fr; 2],
    pub minimum_firmware: Fr,
    pub challenge: Fr,
    pub roster_index: Fr,
    pub roster_siblings: [Fr; Shape::ROSTER.depth],

    pub serial: Fr,
    pub firmware_version: Fr,
    pub first_round: Fr,
    pub tag_key: Fr,
    pub response: Fr,
    pub response_siblings: [Fr; Shape::RESPONSES.depth],

    pub gap_first: Fr,
    pub gap_last: Fr,
    pub gap_index: Fr,
    pub gap_siblings: [Fr; Shape::GAPS.depth],

    pub signature: SignatureInputs,
}

#[derive(Clone, Zeroize)]
pub struct SignatureInputs {
    pub challenge: Fr,
    /// See [`Signature::digits`].
    pub digits: [[Fr; 3]; DIGITS],
}

impl Inputs {
    pub fn new(witness: &Witness) -> Result<Self> {
        let Witness { opening, manufacturer, claims, gap, .. } = witness;
        Ok(Self {
            fleet: reduce(&opening.fleet),
            round: opening.round.into(),
            policy: reduce(&opening.policy),
            verifier_context: reduce(&opening.verifier_context),
            manufacturer: claims.device.manufacturer.into(),
            manufacturer_key: PublicKey::decode(&manufacturer.accepted.key)?.coordinates(),
            minimum_firmware: manufacturer.accepted.minimum_firmware.into(),
            challenge: reduce(&manufacturer.challenge),
            roster_index: (witness.roster_path.index as u64).into(),
            roster_siblings: siblings(&witness.roster_path)?,
            serial: claims.device.serial.into(),
            firmware_version: claims.firmware_version.into(),
            first_round: claims.first_round.into(),
            tag_key: reduce(witness.tag_key.expose()),
            response: reduce(witness.response.expose()),
            response_siblings: siblings(&witness.response_path)?,
            gap_first: gap.first.into(),
            gap_last: gap.last.into(),
            gap_index: (witness.gap_path.index as u64).into(),
            gap_siblings: siblings(&witness.gap_path)?,
            signature: Signature::decode(&witness.signature)?.into(),
        })
    }

    /// Every field in order.
    pub fn flatten(&self) -> Zeroizing<Vec<Fr>> {
        let [key_x, key_y] = self.manufacturer_key;
        let parts: [&[Fr]; 9] = [
            &[self.fleet, self.round, self.policy, self.verifier_context],
            &[self.manufacturer, key_x, key_y, self.minimum_firmware, self.challenge, self.roster_index],
            &self.roster_siblings,
            &[self.serial, self.firmware_version, self.first_round, self.tag_key, self.response],
            &self.response_siblings,
            &[self.gap_first, self.gap_last, self.gap_index],
            &self.gap_siblings,
            &[self.signature.challenge],
            self.signature.digits.as_flattened(),
        ];
        Zeroizing::new(parts.concat())
    }
}

impl From<Signature> for SignatureInputs {
    fn from(signature: Signature) -> Self {
        Self { challenge: signature.challenge.into(), digits: signature.digits().map(|digit| digit.map(Fr::from)) }
    }
}

impl Default for SignatureInputs {
    fn default() -> Self {
        Signature::default().into()
    }
}

fn siblings<const DEPTH: usize>(path: &Path) -> Result<[Fr; DEPTH]> {
    let siblings = <&[_; DEPTH]>::try_from(path.siblings.as_slice());
    Ok(siblings.map_err(|_| Error::usage("a Merkle path has the wrong length"))?.each_ref().map(reduce))
}
