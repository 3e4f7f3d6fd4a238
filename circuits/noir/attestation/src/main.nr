//! The statement of one device, in zero knowledge. Parameters are in the order of `Inputs::flatten` in `shoal-bn254`.
//! The tests remove each line that is marked with a rule, and show what can then be forged.

mod gadgets;
mod schnorr;

use gadgets::{assert_at_least, low_half, merkle_root};
use schnorr::Signature;
use shared::{Claim, domain, hash, Point};

struct Round {
    fleet: Field,
    number: Field,
    policy: Field,
    verifier_context: Field,
}

struct Manufacturer {
    id: Field,
    key: Point,
    minimum_firmware: Field,
    challenge: Field,
    index: Field,
    siblings: [Field; 6],
}

struct Device {
    serial: Field,
    firmware_version: Field,
    first_round: Field,
    tag_key: Field,
    response: Field,
    siblings: [Field; 20],
}

struct Gap {
    first: Field,
    last: Field,
    index: Field,
    siblings: [Field; 18],
}

fn main(
    claim: pub Claim,
    tag_counter: Field,
    round: Round,
    manufacturer: Manufacturer,
    device: Device,
    gap: Gap,
    signature: Signature,
) {
    // A key in this round's roster signed the credential (paper, III-B), and which one stays hidden (Appendix F).
    let key_digest = hash(domain::MANUFACTURER_KEY, [manufacturer.key.x, manufacturer.key.y]);
    let credential = [
        round.fleet,
        manufacturer.id,
        device.serial,
        device.firmware_version,
        device.first_round,
        response_root(round, manufacturer, device),
        hash(domain::TAG_KEY_COMMITMENT, [device.tag_key]),
    ];
    signature.verify(manufacturer.key, key_digest, hash(domain::CREDENTIAL, credential)); // Rule: Signature

    // The firmware is recent enough, and the serial lies in a gap of the revocation list. The paper has neither.
    assert_at_least::<32>(device.firmware_version, manufacturer.minimum_firmware); // Rule: Firmware
    assert_at_least::<62>(device.serial, gap.first); // Rule: GapFirst
    assert_at_least::<62>(gap.last, device.serial); // Rule: GapLast

    // The round, the policy, the roster and the revocation list are those of the one public context.
    let entry = [manufacturer.id, key_digest, manufacturer.minimum_firmware, manufacturer.challenge];
    let roster_leaf = hash(domain::ROSTER_LEAF, entry);
    let gap_leaf = hash(domain::GAP_LEAF, [manufacturer.id, gap.first, gap.last]);
    let opening = [
        round.fleet,
        round.number,
        round.policy,
        merkle_root(domain::ROSTER_NODE, roster_leaf, manufacturer.index, manufacturer.siblings),
        merkle_root(domain::GAP_NODE, gap_leaf, gap.index, gap.siblings),
        round.verifier_context,
    ];
    assert_eq(claim.context, hash(domain::ROUND_CONTEXT, opening)); // Rule: Context

    // The aggregated tag is this round's tag under the signed key, hashed to the curve (III-B, Appendix E).
    let tag = hash(domain::TAG, [device.tag_key, round.fleet, round.number, round.verifier_context]);
    assert_eq(claim.aggregated_tag.x, hash(domain::TAG_TO_GROUP, [tag, tag_counter])); // Rule: Tag
    claim.aggregated_tag.assert_on_curve(); // Rule: TagOnCurve
    assert_eq(claim.count, 1); // Rule: CountIsOne
    assert_eq(claim.keys, 0); // Rule: NoKeys
}

/// The root of a tree that commits to this response (III-B). Unlike the paper, we fix the index and hash the round
/// too, so that not even the board can pass an old challenge off as new.
fn response_root(round: Round, manufacturer: Manufacturer, device: Device) -> Field {
    let exchange = [manufacturer.id, device.serial, round.number, manufacturer.challenge, device.response];
    let leaf = low_half(hash(domain::RESPONSE_LEAF, exchange));
    merkle_root(domain::RESPONSE_NODE, leaf, round.number - device.first_round, device.siblings)
}
