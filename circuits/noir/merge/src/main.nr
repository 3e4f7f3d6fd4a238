//! Two bundles into one (the paper's aggregation relation, IV-B). Either may be an attestation or a merge.

use shared::{Claim, domain, hash, Point};

/// Barretenberg's number for UltraHonk with zero knowledge.
global PROOF_TYPE: u32 = 6;

struct KeyHashes {
    attestation: Field,
    merge: Field,
}

struct Child {
    is_merge: bool, // Rule: KindIsBoolean
    aggregated_tag: Point,
    count: Field,
    key: [Field; 115],
    proof: [Field; 458],
}

fn main(claim: pub Claim, allowed: KeyHashes, left: Child, right: Child) {
    assert_eq(claim.keys, hash(domain::VERIFYING_KEY, [allowed.attestation, allowed.merge])); // Rule: Keys
    left.verify(claim, allowed); // Rule: LeftProof
    right.verify(claim, allowed); // Rule: RightProof
    assert_eq(claim.count, left.count + right.count); // Rule: Count

    // Both points come from verified proofs, so they are on the curve. The sum refuses a bundle merged with itself.
    let sum = left.aggregated_tag.add(right.aggregated_tag);
    assert_eq(claim.aggregated_tag.x, sum.x); // Rule: SumX
    assert_eq(claim.aggregated_tag.y, sum.y); // Rule: SumY
}

impl Child {
    /// Verifies the proof under one of the allowed keys, for the parent's own context and keys. Barretenberg
    /// constrains `key` to have the given hash.
    fn verify(self, parent: Claim, allowed: KeyHashes) {
        let (key_hash, keys) = if self.is_merge {
            (allowed.merge, parent.keys) // Rule: MergeKey, ChildKeys
        } else {
            (allowed.attestation, 0) // Rule: AttestationKey
        };
        let inputs = [
            parent.context, // Rule: ChildContext
            self.aggregated_tag.x, // Rule: ChildX
            self.aggregated_tag.y, // Rule: ChildY
            self.count, // Rule: ChildCount
            keys,
        ];
        std::verify_proof_with_type(self.key, self.proof, inputs, key_hash, PROOF_TYPE); // Rule: LeftProof
    }
}
