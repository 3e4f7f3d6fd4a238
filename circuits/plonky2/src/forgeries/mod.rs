//! For every [`Rule`], forgeries that the pinned circuit refuses, and that the same circuit without that one rule accepts.
//!
//! Both verdicts are the library's verifier's, on real proofs by a prover that checks nothing.

pub mod bundles;
pub mod device;
pub mod trial;
mod weakening;

use shoal_attest::credential::DeviceId;
use shoal_attest::hashing::Domain::{
    Credential, GapLeaf, ResponseLeaf, RosterLeaf, RoundContext, Tag, TagKeyCommitment,
};

use self::bundles::Side::{Left, Right};
use self::device::{claiming, misstated, other_block, other_secret, set};
use crate::rules::Rule;

/// Makes one test for each rule, under the rule's name.
macro_rules! forgeries {
    ($($rule:ident => $($forgery:expr),+;)*) => {
        // A rule without a forgery does not compile.
        const _: fn(Rule) = |rule| match rule { $(Rule::$rule)|* => () };

        $(#[test]
        #[allow(non_snake_case)]
        fn $rule() {
            trial::assert_only_refused_by(Rule::$rule, &[$($forgery),+]);
        })*
    };
}

// `misstated(hash, truth)`: whoever made that hash had the true value, and the prover says another throughout.
forgeries! {
    ContextFleet => misstated(RoundContext, |truth| other_block(&mut truth.opening.fleet));
    ContextRound => misstated(RoundContext, |truth| set(&mut truth.opening.round, 6));
    ContextPolicy => misstated(RoundContext, |truth| other_block(&mut truth.opening.policy));
    ContextRoster => misstated(RoundContext, |truth| other_block(&mut truth.opening.roster_root));
    ContextRevocations => misstated(RoundContext, |truth| other_block(&mut truth.opening.revocation_root));
    ContextVerifier => misstated(RoundContext, |truth| other_block(&mut truth.opening.verifier_context));
    ContextMatches => misstated(RoundContext, |truth| set(&mut truth.opening.round, 6));

    DigestOfKey => device::own_key_under_the_listed_keys_digest();
    RosterManufacturer => misstated(RosterLeaf, |truth| set(&mut truth.claims.device.manufacturer, 2));
    RosterKey => misstated(RosterLeaf, device::other_key);
    RosterMinimum => misstated(RosterLeaf, |truth| set(&mut truth.manufacturer.accepted.minimum_firmware, 3));
    RosterChallenge => misstated(RosterLeaf, |truth| other_block(&mut truth.manufacturer.challenge));
    RosterRoot => misstated(RosterLeaf, device::other_key);

    SignedFleet => misstated(Credential, |truth| other_block(&mut truth.opening.fleet));
    SignedManufacturer => misstated(Credential, |truth| set(&mut truth.claims.device.manufacturer, 2));
    SignedSerial => misstated(Credential, |truth| set(&mut truth.claims.device.serial, 151));
    SignedFirmware => misstated(Credential, |truth| set(&mut truth.claims.firmware_version, 1));
    SignedFirstRound => misstated(Credential, |truth| set(&mut truth.claims.first_round, 6));
    SignedResponses => misstated(Credential, |truth| other_block(&mut truth.claims.response_root));
    SignedTagKey => misstated(Credential, |truth| other_block(&mut truth.claims.tag_key_commitment));

    ChallengeBits => device::signature_with_the_bits_of_zero();
    EntryHasKey => device::signature_without_the_key();
    EntryIndex => device::signature_that_adds_other_entries_than_it_names();
    ChallengeCommitment => device::challenge_of_another_commitment();
    ChallengeKey => device::challenge_of_another_key();
    ChallengeMessage => misstated(Credential, device::other_message);
    ChallengeMatches => misstated(Credential, device::other_message);

    LeafManufacturer => misstated(ResponseLeaf, |truth| set(&mut truth.claims.device.manufacturer, 2));
    LeafSerial => misstated(ResponseLeaf, |truth| set(&mut truth.claims.device.serial, 151));
    LeafRound => misstated(ResponseLeaf, |truth| set(&mut truth.opening.round, 4));
    LeafChallenge => misstated(ResponseLeaf, |truth| other_block(&mut truth.manufacturer.challenge));
    LeafResponse => misstated(ResponseLeaf, |truth| other_secret(&mut truth.response));
    // Another leaf than the round's, the round before the first, and the one after the last.
    LeafIndex => device::leaf_at(1, 5), device::leaf_at((1 << 20) - 1, 2), device::leaf_at(0, 3 + (1 << 20));
    ResponseRoot => misstated(ResponseLeaf, |truth| other_secret(&mut truth.response));

    FirmwareMinimum =>
        claiming(|witness| witness.claims.firmware_version = 1),
        claiming(|witness| witness.manufacturer.accepted.minimum_firmware = u32::MAX);
    GapManufacturer => misstated(GapLeaf, |truth| set(&mut truth.claims.device.manufacturer, 2));
    GapFirst => misstated(GapLeaf, |truth| set(&mut truth.gap.first, 101));
    GapLast => misstated(GapLeaf, |truth| set(&mut truth.gap.last, 99));
    GapRoot => misstated(GapLeaf, |truth| set(&mut truth.gap.last, 99));
    SerialFromFirst =>
        claiming(|witness| witness.claims.device.serial = 49),
        claiming(|witness| [witness.gap.first, witness.gap.last] = [DeviceId::SERIAL_LIMIT - 1; 2]);
    SerialToLast =>
        claiming(|witness| witness.claims.device.serial = 151),
        claiming(|witness| witness.claims.device.serial = DeviceId::SERIAL_LIMIT - 1);

    CommittedKey => misstated(TagKeyCommitment, |truth| other_secret(&mut truth.tag_key));
    CommitmentMatches => misstated(TagKeyCommitment, |truth| other_secret(&mut truth.tag_key));
    // Each of these is a second tag for one device.
    TagKey => misstated(Tag, |truth| other_secret(&mut truth.tag_key));
    TagFleet => misstated(Tag, |truth| other_block(&mut truth.opening.fleet));
    TagRound => misstated(Tag, |truth| set(&mut truth.opening.round, 6));
    TagVerifier => misstated(Tag, |truth| other_block(&mut truth.opening.verifier_context));
    TagMatches => misstated(Tag, |truth| other_secret(&mut truth.tag_key));

    DistinctX => bundles::one_bundle_twice();
    ChordSlope => bundles::honest_merge().with_a_wrong_slope();
    SecondSlope => device::signature_whose_steps_only_negate();
    TangentSlope => bundles::honest_wrapper().with_a_wrong_slope();
    OnCurve => bundles::point_off_the_curve();

    AttestationKey => bundles::attestation_by_a_laxer_circuit();
    AttestationProof => bundles::attestation_with_its_tag_replaced();
    PointOfTag => bundles::point_of_an_invented_tag();
    WrappedClaim =>
        bundles::wrapper_claiming(bundles::other_context),
        bundles::wrapper_claiming(bundles::invented_point),
        bundles::wrapper_claiming(bundles::one_more);

    ChildProof => bundles::child_with_its_point_replaced(Left), bundles::child_with_its_point_replaced(Right);
    ChildCircuitDigest => bundles::wrapper_under_another_circuit_digest();
    ChildCap => bundles::impostor_under_the_wrappers_cap();
    IsMergeBoolean => bundles::impostor_on_the_line_through_both_keys();
    ChildKey => bundles::impostor_as_child(Left, false), bundles::impostor_as_child(Right, true);
    SameContext => bundles::children_of_two_rounds();
    SameMergeKey => bundles::impostor_that_names_itself_the_merge();
    MergedClaim =>
        bundles::merge_claiming(bundles::other_context),
        bundles::merge_claiming(bundles::invented_point),
        bundles::merge_claiming(bundles::one_more),
        bundles::merge_claiming(bundles::other_merge_key);
}
