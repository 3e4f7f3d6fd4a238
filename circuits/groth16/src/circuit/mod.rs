//! The statement of one device. Its public inputs are the round context and the tag.

mod gadgets;
mod schnorr;

use ark_ff::{AdditiveGroup, Field};
use shoal_attest::hashing::{Domain, NUMBER_BITS};
use shoal_attest::merkle::Shape;
use shoal_bn254::field::{Fr, Linear};
use shoal_bn254::inputs::Inputs;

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
        system.enforce(public, &zero, &zero);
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
    system.assert_at_least(&firmware_version, &minimum_firmware, u32::BITS as usize);
    system.assert_at_least(&serial, &gap_first, NUMBER_BITS);
    system.assert_at_least(&gap_last, &serial, NUMBER_BITS);
    let leaf = system.hash(Domain::GapLeaf, &[&manufacturer, &gap_first, &gap_last]);
    let revocation_root = system.merkle_root(Shape::GAPS, leaf, &gap_index, &inputs.gap_siblings);

    // The round, the policy, the roster and the revocation list are those of the one public context.
    let opening = [&fleet, &round, &policy, &roster_root, &revocation_root, &verifier_context];
    let opened = system.hash(Domain::RoundContext, &opening);
    system.assert_equal(&opened, &context);

    // The tag is the round's under the one key that the manufacturer signed a commitment to (III-B, Appendix E).
    let derived = system.hash(Domain::Tag, &[&tag_key, &fleet, &round, &verifier_context]);
    system.assert_equal(&derived, &tag);
}

#[cfg(test)]
mod tests {
    use ark_ff::Zero;
    use shoal_attest::Secret;
    use shoal_bn254::field::reduce;
    use shoal_bn254::schnorr::{PublicKey, Signature};

    use super::*;
    use crate::system::{Assignment, Combination, Matrices};

    /// A variable is determined if a constraint holds it and no other undetermined one, or if it is a bit of a range
    /// check. Starting from the inputs, that must reach every variable: no hint is left to the prover's choice.
    #[test]
    fn the_inputs_determine_every_variable() {
        let mut inputs = Inputs::default();
        let marker = reduce(&[0x5a; 32]);
        inputs.manufacturer_key = PublicKey::of(&Secret::from([1; 32])).coordinates();
        inputs.signature = Signature::new(&Secret::from([1; 32]), &[2; 32]);
        (inputs.roster_siblings, inputs.gap_siblings) = ([marker; 6], [marker; 18]);
        inputs.response_siblings = [marker; 20];
        let (mut matrices, mut assignment) = (Matrices::default(), Assignment::with_capacity(ROWS));
        build(&mut matrices, Fr::ZERO, Fr::ZERO, &inputs);
        build(&mut assignment, Fr::ZERO, Fr::ZERO, &inputs);
        assert!(matrices.rows.len() <= ROWS, "{} constraints", matrices.rows.len());
        assert_eq!(matrices.variables, assignment.variables.len());

        const NAMED_INPUTS: usize = 18;
        let is_input = |(index, value): (usize, &Fr)| index < PUBLIC_VARIABLES + NAMED_INPUTS || *value == marker;
        let mut known: Vec<bool> = assignment.variables.iter().enumerate().map(is_input).collect();
        let value =
            |wire: &Combination| wire.0.iter().map(|(&at, weight)| assignment.variables[at] * weight).sum::<Fr>();
        for (index, row) in matrices.rows.iter().enumerate() {
            assert_eq!(row.each_ref().map(value), assignment.columns.each_ref().map(|column| column[index]));
            let [left, right, product] = row.each_ref().map(|wire| {
                let unknown = wire.0.iter().filter(|&(&at, weight)| !known[at] && !weight.is_zero());
                unknown.map(|(&at, _)| at).collect::<Vec<_>>()
            });
            match (&left[..], &right[..], &product[..]) {
                ([], [], []) => {}
                ([], [], &[result]) => known[result] = true,
                ([], &[quotient], []) if !value(&row[0]).is_zero() => known[quotient] = true,
                (&[bit], _, _) if row[0].0 == row[1].0 && row[0].0 == row[2].0 => known[bit] = true,
                _ => panic!("constraint {index} leaves a choice"),
            }
        }
        assert_eq!(known.iter().position(|known| !known), None);
    }
}
