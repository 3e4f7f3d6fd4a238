//! The statement of one device. Its public inputs are the round context and the tag.

mod gadgets;
mod schnorr;
#[cfg(test)]
mod tests;

use ark_ff::{AdditiveGroup, Field};
use shoal_attest::hashing::{Domain, NUMBER_BITS};
use shoal_attest::merkle::Shape;
use shoal_bn254::field::{Fr, Linear};
use shoal_bn254::inputs::Inputs;
use shoal_bn254::rule::Rule;

use self::gadgets::Gadgets;
use self::schnorr::Point;
use crate::system::System;

/// The constant 1, the context and the tag.
pub const PUBLIC_VARIABLES: usize = 3;

/// The constraints fit this many rows: 9 * 2^11, a size for which the field has a fast transform.
pub const ROWS: usize = 18_432;

pub fn build<S: System>(system: &mut S, context: Fr, tag: Fr, inputs: &Inputs) {
    let [context, tag] = [context, tag].map(|value| system.variable(value));
    // Groth16 is sound only if the public variables' polynomials are independent, which a row for each ensures.
    let zero = S::Wire::constant(Fr::ZERO);
    for public in [&Linear::constant(Fr::ONE), &context, &tag] {
        system.rule(Rule::PublicRows, |system| system.enforce(public, &zero, &zero));
    }

    let [fleet, round, policy, verifier_context] =
        [inputs.fleet, inputs.round, inputs.policy, inputs.verifier_context].map(|value| system.variable(value));
    let [manufacturer, minimum_firmware, challenge, roster_index] =
        [inputs.manufacturer, inputs.minimum_firmware, inputs.challenge, inputs.roster_index]
            .map(|value| system.variable(value));
    let [x, y] = inputs.manufacturer_key.map(|value| system.variable(value));
    let [serial, firmware_version, first_round, tag_key, response] =
        [inputs.serial, inputs.firmware_version, inputs.first_round, inputs.tag_key, inputs.response]
            .map(|value| system.variable(value));
    let [gap_first, gap_last, gap_index] =
        [inputs.gap_first, inputs.gap_last, inputs.gap_index].map(|value| system.variable(value));

    // The signed tree commits to this response (paper, III-B). Unlike the paper, we fix the index and hash the round
    // too, so that not even the board can pass an old challenge off as new.
    let exchange = system.hash(Domain::ResponseLeaf, &[&manufacturer, &serial, &round, &challenge, &response]);
    let (leaf, index) = (system.low_half(&exchange), round.minus(&first_round));
    let response_root = system.merkle_root(Shape::RESPONSES, leaf, &index, &inputs.response_siblings);

    // A key in this round's roster signed the credential (III-B), and which one stays hidden (Appendix F).
    let commitment = system.hash(Domain::TagKeyCommitment, &[&tag_key]);
    let claims = [&fleet, &manufacturer, &serial, &firmware_version, &first_round, &response_root, &commitment];
    let message = system.hash(Domain::Credential, &claims);
    let key_digest = system.hash(Domain::ManufacturerKey, &[&x, &y]);
    schnorr::verify(system, &inputs.signature, &Point { x, y }, &key_digest, &message);
    let leaf = system.hash(Domain::RosterLeaf, &[&manufacturer, &key_digest, &minimum_firmware, &challenge]);
    let roster_root = system.merkle_root(Shape::ROSTER, leaf, &roster_index, &inputs.roster_siblings);

    // The firmware is recent enough, and the serial lies in a gap of the revocation list. The paper has neither.
    system.assert_at_least(Rule::Firmware, &firmware_version, &minimum_firmware, u32::BITS as usize);
    system.assert_at_least(Rule::GapFirst, &serial, &gap_first, NUMBER_BITS);
    system.assert_at_least(Rule::GapLast, &gap_last, &serial, NUMBER_BITS);
    let leaf = system.hash(Domain::GapLeaf, &[&manufacturer, &gap_first, &gap_last]);
    let revocation_root = system.merkle_root(Shape::GAPS, leaf, &gap_index, &inputs.gap_siblings);

    // The round, the policy, the roster and the revocation list are those of the one public context.
    let opening = [&fleet, &round, &policy, &roster_root, &revocation_root, &verifier_context];
    let opened = system.hash(Domain::RoundContext, &opening);
    system.assert_equal(Rule::Context, &opened, &context);

    // The tag is the round's under the one key that the manufacturer signed a commitment to (III-B, Appendix E).
    let derived = system.hash(Domain::Tag, &[&tag_key, &fleet, &round, &verifier_context]);
    system.assert_equal(Rule::Tag, &derived, &tag);
}
