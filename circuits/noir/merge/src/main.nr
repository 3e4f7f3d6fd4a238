//! Two bundles into one (the paper's aggregation relation, IV-B). Either may be an attestation or a merge.

use shared::{Claim, domain, hash, Point};

/// Barretenberg's number for UltraHonk with zero knowledge.
global PROOF_TYPE: u32 = 6;

struct KeyHashes {
    attestation: Field,
    merge: Field,
}

struct Child {
    is_merge: bool,
    aggregated_tag: Point,
    count: Field,
    key: [Field; 115],
    proof: [Field; 458],
}

fn main(claim: pub Claim, allowed: KeyHashes, left: Child, right: Child) {
    assert_eq(claim.keys, hash(domain::VERIFYING_KEY, [allowed.attestation, allowed.merge]));
    left.verify(claim, allowed);
    right.verify(claim, allowed);
    assert_eq(claim.count, left.count + right.count);

    // Both points come from verified proofs, so they are on the curve. The sum refuses a bundle merged with itself.
    let sum = left.aggregated_tag.add(right.aggregated_tag);
    assert_eq(claim.aggregated_tag.x, sum.x);
    assert_eq(claim.aggregated_tag.y, sum.y);
}

impl Child {
    /// Verifies the proof under one of the allowed keys, for the parent's own context and keys. Barretenberg
    /// constrains `key` to have the given hash.
    fn verify(self, parent: Claim, allowed: KeyHashes) {
        let (key_hash, keys) = if self.is_merge { (allowed.merge, parent.keys) } else { (allowed.attestation, 0) };
        let inputs = [parent.context, self.aggregated_tag.x, self.aggregated_tag.y, self.count, keys];
        std::verify_proof_with_type(self.key, self.proof, inputs, key_hash, PROOF_TYPE);
    }
}
