//! Checks a signature of [`crate::curve::schnorr`] in a circuit.
//!
//! The commitment s·G − e·K takes 128 steps, each a doubling and the addition of one of 16 table entries. An entry's
//! index holds one bit of e, and one bit from each third of s, whose bases are G, 2¹²⁸·G and 2²⁵⁶·G. The start and every
//! entry are offset by fixed multiples of G, which keeps infinity out of the affine formulas; the prover takes the sum
//! of those offsets off s. Whatever indices it picks, the result is some multiple of G less e·K, so s needs no check.

use std::array::from_fn;
use std::sync::LazyLock;

use crypto_bigint::U320;
use plonky2::field::types::Field;
use plonky2::iop::target::Target;
use shoal_attest::Secret;
use shoal_attest::hashing::Domain;
use shoal_prover::F;

use super::Builder;
use super::hash::{DigestTarget, Preimage, hash};
use super::point::PointTarget;
use crate::curve::Point;
use crate::curve::schnorr::{ORDER, Signature, challenge_scalar, derive_scalar, multiple_of_generator};
use crate::rules::Rule;

pub const STEPS: usize = 128;

/// The entries without the key. The table's other half is the same less the key.
pub const FIXED_ENTRIES: usize = 8;

/// The offsets of the start and of the table. They are public, and need only be unrelated to any signature.
static OFFSETS: LazyLock<[U320; 2]> =
    LazyLock::new(|| [0, 1].map(|which| *derive_scalar(&Secret::from([0; 32]), "shoal v1 ecgfp5 offset", &[which])));

pub struct SignatureTarget {
    challenge: [Target; 2],
    /// From the least significant step up.
    pub indices: [Target; STEPS],
}

impl SignatureTarget {
    pub fn allocate(builder: &mut Builder) -> Self {
        Self { challenge: builder.add_virtual_target_arr(), indices: builder.add_virtual_target_arr() }
    }

    pub fn values(&self, signature: &Signature) -> impl Iterator<Item = (Target, F)> {
        let [start, table] = *OFFSETS;
        let total_offset = start
            .mul_mod(&U320::ONE.shl(STEPS as u32), &ORDER)
            .add_mod(&table.mul_mod(&U320::from_u128(u128::MAX), &ORDER), &ORDER);
        let (scalar, challenge) =
            (signature.scalar.sub_mod(&total_offset, &ORDER), challenge_scalar(signature.challenge));
        let indices: [F; STEPS] = from_fn(|step| {
            let bits = [(&scalar, step), (&scalar, step + STEPS), (&scalar, step + 2 * STEPS), (&challenge, step)];
            let push = |index: u8, (number, position): (&U320, usize)| 2 * index + number.bit(position as u32).to_u8();
            F::from_canonical_u8(bits.into_iter().rev().fold(0, push))
        });
        self.challenge.into_iter().zip(signature.challenge).chain(self.indices.into_iter().zip(indices))
    }

    /// `key` must be a point of the subgroup, with the digest `key_digest`.
    pub fn verify(&self, builder: &mut Builder, key: PointTarget, key_digest: DigestTarget, message: DigestTarget) {
        let mut table: Vec<PointTarget> =
            (0..FIXED_ENTRIES).map(|index| PointTarget::constant(builder, fixed_entry(index))).collect();
        let negated_key = key.negate(builder);
        for index in 0..FIXED_ENTRIES {
            table.push(table[index].add(builder, negated_key));
        }
        let has_key: Vec<Target> =
            (0..table.len()).map(|index| builder.constant(F::from_bool(index >= FIXED_ENTRIES))).collect();

        // A half below 2³² has a second 64-bit form. A forger gains nothing by it: each form still has to be hit.
        let halves = Rule::ChallengeBits.bind(builder, self.challenge);
        let challenge_bits = halves.map(|half| builder.split_le(half, STEPS / 2)).concat();
        let mut commitment = PointTarget::constant(builder, start());
        for (&index, challenge_bit) in self.indices.iter().zip(challenge_bits).rev() {
            let entry_has_key = builder.random_access(index, has_key.clone());
            Rule::EntryHasKey.connect(builder, [entry_has_key], [challenge_bit.target]);
            let [index] = Rule::EntryIndex.bind(builder, [index]);
            let entry = PointTarget::select(builder, index, &table);
            commitment = commitment.double_and_add(builder, entry);
        }
        let signed: &Preimage = &[
            (Rule::ChallengeCommitment, &commitment.targets()),
            (Rule::ChallengeKey, &key_digest),
            (Rule::ChallengeMessage, &message),
        ];
        let challenge = hash(builder, Domain::SignatureChallenge, signed);
        Rule::ChallengeMatches.connect(builder, challenge, self.challenge);
    }
}

pub fn start() -> Point {
    multiple_of_generator(&OFFSETS[0])
}

pub fn fixed_entry(index: usize) -> Point {
    let bases = (0..3).filter(|third| index >> third & 1 == 1).map(|third| U320::ONE.shl((third * STEPS) as u32));
    let scalar = bases.fold(OFFSETS[1], |sum, base| sum.add_mod(&base, &ORDER));
    multiple_of_generator(&scalar)
}
