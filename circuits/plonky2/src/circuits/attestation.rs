//! The statement of one device, in zero knowledge. Its public inputs are the round context and the tag.

use plonky2::field::types::Field;
use plonky2::hash::poseidon::SPONGE_RATE;
use plonky2::iop::target::Target;
use plonky2::iop::witness::PartialWitness;
use shoal_attest::hashing::{Domain, NUMBER_BITS};
use shoal_attest::merkle::Shape;
use shoal_attest::witness::Witness;
use shoal_attest::{Digest, Error, Result, Tag};
use shoal_prover::{D, F};

use super::{Built, attestation_config};
use crate::curve::schnorr::Signature;
use crate::gadgets::Builder;
use crate::gadgets::hash::{DigestTarget, Preimage, hash, merkle_root};
use crate::gadgets::point::PointTarget;
use crate::gadgets::schnorr::SignatureTarget;
use crate::rules::Rule;
use crate::{decode_key, field};

const DEGREE_BITS: usize = 12;

pub struct Inputs {
    context: DigestTarget,
    tag: DigestTarget,

    fleet: DigestTarget,
    round: Target,
    policy: DigestTarget,
    roster_root: DigestTarget,
    revocation_root: DigestTarget,
    verifier_context: DigestTarget,

    manufacturer: Target,
    manufacturer_key: [Target; 10],
    minimum_firmware: Target,
    challenge: DigestTarget,
    roster_index: Target,
    roster_siblings: Vec<DigestTarget>,

    serial: Target,
    firmware_version: Target,
    first_round: Target,
    response_root: DigestTarget,
    tag_key_commitment: DigestTarget,
    pub signature: SignatureTarget,

    response: DigestTarget,
    response_siblings: Vec<DigestTarget>,

    gap_first: Target,
    gap_last: Target,
    gap_index: Target,
    gap_siblings: Vec<DigestTarget>,

    tag_key: DigestTarget,
}

pub fn build() -> Built {
    let mut builder = Builder::new(attestation_config());
    Inputs::allocate(&mut builder).constrain(&mut builder);
    tie_blinding_pairs(&mut builder);
    let built = builder.build();
    assert_eq!(built.common.degree_bits(), DEGREE_BITS, "the attestation circuit has outgrown its rows");
    built
}

impl Inputs {
    pub fn allocate(builder: &mut Builder) -> Self {
        let mut siblings = |shape: Shape| (0..shape.depth).map(|_| builder.add_virtual_target_arr()).collect();
        Self {
            roster_siblings: siblings(Shape::ROSTER),
            response_siblings: siblings(Shape::RESPONSES),
            gap_siblings: siblings(Shape::GAPS),
            context: builder.add_virtual_target_arr(),
            tag: builder.add_virtual_target_arr(),
            fleet: builder.add_virtual_target_arr(),
            round: builder.add_virtual_target(),
            policy: builder.add_virtual_target_arr(),
            roster_root: builder.add_virtual_target_arr(),
            revocation_root: builder.add_virtual_target_arr(),
            verifier_context: builder.add_virtual_target_arr(),
            manufacturer: builder.add_virtual_target(),
            manufacturer_key: builder.add_virtual_target_arr(),
            minimum_firmware: builder.add_virtual_target(),
            challenge: builder.add_virtual_target_arr(),
            roster_index: builder.add_virtual_target(),
            serial: builder.add_virtual_target(),
            firmware_version: builder.add_virtual_target(),
            first_round: builder.add_virtual_target(),
            response_root: builder.add_virtual_target_arr(),
            tag_key_commitment: builder.add_virtual_target_arr(),
            signature: SignatureTarget::allocate(builder),
            response: builder.add_virtual_target_arr(),
            gap_first: builder.add_virtual_target(),
            gap_last: builder.add_virtual_target(),
            gap_index: builder.add_virtual_target(),
            tag_key: builder.add_virtual_target_arr(),
        }
    }

    pub fn assign(&self, context: &Digest, witness: &Witness, tag: &Tag) -> Result<PartialWitness<F>> {
        let Witness { opening, manufacturer, claims, gap, .. } = witness;
        let numbers = [
            (self.round, opening.round),
            (self.manufacturer, claims.device.manufacturer.into()),
            (self.minimum_firmware, manufacturer.accepted.minimum_firmware.into()),
            (self.roster_index, witness.roster_path.index as u64),
            (self.serial, claims.device.serial),
            (self.firmware_version, claims.firmware_version.into()),
            (self.first_round, claims.first_round),
            (self.gap_first, gap.first),
            (self.gap_last, gap.last),
            (self.gap_index, witness.gap_path.index as u64),
        ];
        let blocks = [
            (&self.context, context),
            (&self.tag, tag),
            (&self.fleet, &opening.fleet),
            (&self.policy, &opening.policy),
            (&self.roster_root, &opening.roster_root),
            (&self.revocation_root, &opening.revocation_root),
            (&self.verifier_context, &opening.verifier_context),
            (&self.challenge, &manufacturer.challenge),
            (&self.response_root, &claims.response_root),
            (&self.tag_key_commitment, &claims.tag_key_commitment),
            (&self.response, witness.response.expose()),
            (&self.tag_key, witness.tag_key.expose()),
        ];
        let siblings = (self.roster_siblings.iter().zip(&witness.roster_path.siblings))
            .chain(self.response_siblings.iter().zip(&witness.response_path.siblings))
            .chain(self.gap_siblings.iter().zip(&witness.gap_path.siblings));
        let key = decode_key(&manufacturer.accepted.key)?;
        let signature =
            Signature::decode(&witness.signature).ok_or_else(|| Error::malformed("the signature does not decode"))?;

        let mut assignment = PartialWitness::new();
        let values = &mut assignment.target_values;
        values.extend(numbers.map(|(target, number)| (target, F::from_noncanonical_u64(number))));
        for (targets, block) in blocks.into_iter().chain(siblings) {
            values.extend(targets.iter().copied().zip(field::reduce(block)));
        }
        values.extend(self.manufacturer_key.into_iter().zip(key.elements()));
        values.extend(self.signature.values(&signature));
        Ok(assignment)
    }

    pub fn constrain(&self, builder: &mut Builder) {
        builder.register_public_inputs(&[self.context, self.tag].concat());
        self.open_context(builder);
        self.check_credential(builder);
        self.check_response(builder);
        self.check_policy(builder);
        self.check_tag(builder);
    }

    /// Binds the round, the policy and the challenges to the one public context.
    fn open_context(&self, builder: &mut Builder) {
        let opening: &Preimage = &[
            (Rule::ContextFleet, &self.fleet),
            (Rule::ContextRound, &[self.round]),
            (Rule::ContextPolicy, &self.policy),
            (Rule::ContextRoster, &self.roster_root),
            (Rule::ContextRevocations, &self.revocation_root),
            (Rule::ContextVerifier, &self.verifier_context),
        ];
        let context = hash(builder, Domain::RoundContext, opening);
        Rule::ContextMatches.connect(builder, context, self.context);
    }

    /// A key in this round's roster signed the credential (paper, III-B), and which one stays hidden (Appendix F).
    /// The roster holds only keys of the subgroup: a verifier checks that before it hashes them.
    fn check_credential(&self, builder: &mut Builder) {
        let key_digest = hash(builder, Domain::ManufacturerKey, &[(Rule::DigestOfKey, &self.manufacturer_key)]);
        let entry: &Preimage = &[
            (Rule::RosterManufacturer, &[self.manufacturer]),
            (Rule::RosterKey, &key_digest),
            (Rule::RosterMinimum, &[self.minimum_firmware]),
            (Rule::RosterChallenge, &self.challenge),
        ];
        let leaf = hash(builder, Domain::RosterLeaf, entry);
        let root = merkle_root(builder, Shape::ROSTER, leaf, self.roster_index, &self.roster_siblings);
        Rule::RosterRoot.connect(builder, root, self.roster_root);

        let claims: &Preimage = &[
            (Rule::SignedFleet, &self.fleet),
            (Rule::SignedManufacturer, &[self.manufacturer]),
            (Rule::SignedSerial, &[self.serial]),
            (Rule::SignedFirmware, &[self.firmware_version]),
            (Rule::SignedFirstRound, &[self.first_round]),
            (Rule::SignedResponses, &self.response_root),
            (Rule::SignedTagKey, &self.tag_key_commitment),
        ];
        let message = hash(builder, Domain::Credential, claims);
        self.signature.verify(builder, PointTarget::from_targets(self.manufacturer_key), key_digest, message);
    }

    /// The signed tree commits to this response (III-B). Unlike the paper, we fix the index and hash the round too, so
    /// that not even the board can pass an old challenge off as new.
    fn check_response(&self, builder: &mut Builder) {
        let exchange: &Preimage = &[
            (Rule::LeafManufacturer, &[self.manufacturer]),
            (Rule::LeafSerial, &[self.serial]),
            (Rule::LeafRound, &[self.round]),
            (Rule::LeafChallenge, &self.challenge),
            (Rule::LeafResponse, &self.response),
        ];
        let [low, high] = hash(builder, Domain::ResponseLeaf, exchange);
        let (zero, rounds_passed) = (builder.zero(), builder.sub(self.round, self.first_round));
        let [index] = Rule::LeafIndex.bind(builder, [rounds_passed]);
        let root = merkle_root(builder, Shape::RESPONSES, [low, high, zero, zero], index, &self.response_siblings);
        Rule::ResponseRoot.connect(builder, root, self.response_root);
    }

    /// The firmware is recent enough, and the serial lies in a gap of the revocation list. The paper has neither.
    fn check_policy(&self, builder: &mut Builder) {
        let version_bits = u32::BITS as usize;
        assert_at_least(builder, Rule::FirmwareMinimum, self.firmware_version, self.minimum_firmware, version_bits);

        let gap: &Preimage = &[
            (Rule::GapManufacturer, &[self.manufacturer]),
            (Rule::GapFirst, &[self.gap_first]),
            (Rule::GapLast, &[self.gap_last]),
        ];
        let leaf = hash(builder, Domain::GapLeaf, gap);
        let root = merkle_root(builder, Shape::GAPS, leaf, self.gap_index, &self.gap_siblings);
        Rule::GapRoot.connect(builder, root, self.revocation_root);
        assert_at_least(builder, Rule::SerialFromFirst, self.serial, self.gap_first, NUMBER_BITS);
        assert_at_least(builder, Rule::SerialToLast, self.gap_last, self.serial, NUMBER_BITS);
    }

    /// The tag is the round's under the one key that the manufacturer signed a commitment to (III-B, Appendix E).
    fn check_tag(&self, builder: &mut Builder) {
        let commitment = hash(builder, Domain::TagKeyCommitment, &[(Rule::CommittedKey, &self.tag_key)]);
        Rule::CommitmentMatches.connect(builder, commitment, self.tag_key_commitment);
        let keyed_round: &Preimage = &[
            (Rule::TagKey, &self.tag_key),
            (Rule::TagFleet, &self.fleet),
            (Rule::TagRound, &[self.round]),
            (Rule::TagVerifier, &self.verifier_context),
        ];
        let tag = hash(builder, Domain::Tag, keyed_round);
        Rule::TagMatches.connect(builder, tag, self.tag);
    }
}

/// For numbers below 2^bits, and up to 62 bits, a negative difference wraps to far above 2^bits.
fn assert_at_least(builder: &mut Builder, rule: Rule, larger: Target, smaller: Target, bits: usize) {
    if rule.applies() {
        let difference = builder.sub(larger, smaller);
        builder.range_check(difference, bits);
    }
}

/// To blind the permutation argument the library appends pairs of rows with equal random values, but it leaves out the
/// copy constraints between them, without which the running product passes over those rows unchanged. This adds them.
fn tie_blinding_pairs(builder: &mut Builder) {
    let (config, public_inputs) = (builder.config.clone(), builder.num_public_inputs());
    let fri = config.fri_config.fri_params(DEGREE_BITS, true);
    let folded: usize = fri.reduction_arity_bits.iter().map(|bits| (1 << bits) - 1).sum();
    let fri_openings = config.fri_config.num_query_rounds * (1 + D * (folded + fri.final_poly_len()));
    // Building appends the rows that hash the public inputs, the row that holds that hash, and the wires' blinding.
    let first_pair = builder.num_gates() + public_inputs.div_ceil(SPONGE_RATE) + 1 + (D + fri_openings);
    for row in (first_pair..).step_by(2).take(2 * D + fri_openings) {
        for column in 0..config.num_routed_wires {
            builder.connect(Target::wire(row, column), Target::wire(row + 1, column));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_blinding_pair_is_tied() {
        let built = build();
        let (wires, degree) = (built.common.config.num_wires, built.common.degree());
        let class = |index: usize| built.prover_only.representative_map[index];
        let copies = built.prover_only.generators.iter().filter(|generator| generator.0.id() == "CopyGenerator");
        let sources: Vec<usize> = copies.map(|generator| generator.0.watch_list()[0].index(wires, degree)).collect();
        assert!(sources.len() > 800 * built.common.config.num_routed_wires);
        assert!(sources.iter().all(|&source| class(source) == class(source + wires)));
    }
}
