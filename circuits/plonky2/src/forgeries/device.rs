//! A device's attestation, made without a fleet so that any one part of it can be false.

use std::sync::LazyLock;

use crypto_bigint::U320;
use plonky2::field::types::{Field, PrimeField64};
use shoal_attest::backend::Backend;
use shoal_attest::credential::{Claims, DeviceId};
use shoal_attest::hashing::{self, Domain, Word};
use shoal_attest::merkle::{Path, Shape};
use shoal_attest::policy::AcceptedKey;
use shoal_attest::revocation::Gap;
use shoal_attest::statement::{ContextOpening, RosterEntry};
use shoal_attest::witness::Witness;
use shoal_attest::{Digest, Secret, Tag};
use shoal_prover::F;

use super::trial::{Attempt, Stage};
use crate::circuits::{attestation, attestation_config};
use crate::curve::schnorr::{self, ORDER, Signature, challenge_scalar, multiple_of_generator};
use crate::curve::{Point, Projective};
use crate::gadgets::Builder;
use crate::gadgets::schnorr::{FIXED_ENTRIES, STEPS, fixed_entry, start};
use crate::{Plonky2, field};

const SIGNER: [u8; 32] = [1; 32];
const OTHER: [u8; 32] = [0xbd; 32];
const NONCE: U320 = U320::from_u8(7);

static BACKEND: LazyLock<Plonky2> = LazyLock::new(Plonky2::default);
static INPUTS: LazyLock<attestation::Inputs> =
    LazyLock::new(|| attestation::Inputs::allocate(&mut Builder::new(attestation_config())));

/// Changes one value of a witness, and returns the new value as the circuit holds it.
type Change = fn(&mut Witness) -> Vec<F>;

pub struct Device {
    witness: Witness,
    pub context: Digest,
    pub tag: Tag,
}

impl Device {
    pub fn honest() -> Self {
        Self::with(|_| ())
    }

    /// A device with other values, which every hash and the signature agree with.
    pub fn with(change: impl FnOnce(&mut Witness)) -> Self {
        let mut witness = usual_values();
        change(&mut witness);
        Self::complete(witness, |_, witness| witness.clone())
    }

    /// Fills in each hash and the signature, from the values that `view` shows to that hash.
    fn complete(mut witness: Witness, mut view: impl FnMut(Domain, &Witness) -> Witness) -> Self {
        let Witness { claims, manufacturer: RosterEntry { accepted, challenge }, roster_path, .. } =
            view(Domain::RosterLeaf, &witness);
        let entry = [
            Word::Number(claims.device.manufacturer.into()),
            Word::Block(BACKEND.key_digest(&accepted.key).unwrap()),
            Word::Number(accepted.minimum_firmware.into()),
            Word::Block(challenge),
        ];
        witness.opening.roster_root = root(Shape::ROSTER, hash(Domain::RosterLeaf, &entry), &roster_path);

        let Witness { claims, gap, gap_path, .. } = view(Domain::GapLeaf, &witness);
        let gap = [claims.device.manufacturer.into(), gap.first, gap.last].map(Word::Number);
        witness.opening.revocation_root = root(Shape::GAPS, hash(Domain::GapLeaf, &gap), &gap_path);

        let Witness { claims, opening, manufacturer, response, response_path, .. } =
            view(Domain::ResponseLeaf, &witness);
        let leaf = claims.device.leaves(&*BACKEND, opening.round, [(manufacturer.challenge, *response.expose())])[0];
        let padded = [leaf, [0; 16]].concat().try_into().unwrap();
        witness.claims.response_root = root(Shape::RESPONSES, padded, &response_path);

        let tag_key = view(Domain::TagKeyCommitment, &witness).tag_key;
        witness.claims.tag_key_commitment = hashing::tag_key_commitment(&*BACKEND, &tag_key);
        witness.signature = BACKEND.sign(&SIGNER.into(), &message(&view(Domain::Credential, &witness)));

        let context = view(Domain::RoundContext, &witness).opening.hash(&*BACKEND);
        let Witness { tag_key, opening, .. } = view(Domain::Tag, &witness);
        let tag = hashing::tags(&*BACKEND, [&tag_key], &opening.fleet, opening.round, &opening.verifier_context)[0];
        Self { witness, context, tag }
    }

    pub fn attempt(&self) -> Attempt {
        Attempt::new(Stage::Attestation, INPUTS.assign(&self.context, &self.witness, &self.tag).unwrap())
    }

    /// With a signature that anyone can make: the challenge for `commitment`, and the nonce as its scalar.
    fn signed_by_nobody(mut self, commitment: &Point) -> Attempt {
        let challenge = schnorr::challenge(commitment, &key(SIGNER), &message(&self.witness));
        self.witness.signature = Signature { challenge, scalar: NONCE }.encode();
        self.attempt()
    }

    /// With a signature by the usual secret, whose challenge hashes the other key.
    fn signed_in_the_others_name(mut self) -> Attempt {
        let challenge = schnorr::challenge(&multiple_of_generator(&NONCE), &key(OTHER), &message(&self.witness));
        let product = schnorr::signing_scalar(&SIGNER.into()).mul_mod(&challenge_scalar(challenge), &ORDER);
        self.witness.signature = Signature { challenge, scalar: NONCE.add_mod(&product, &ORDER) }.encode();
        self.attempt()
    }
}

/// Round 5 of a credential from round 3, for serial 100 in the gap from 50 to 150, with the minimum firmware.
fn usual_values() -> Witness {
    let path = |shape: Shape, index| Path { index, siblings: (0..shape.depth).map(|i| [i as u8; 32]).collect() };
    let unset = [0; 32];
    Witness {
        opening: ContextOpening {
            fleet: [2; 32],
            round: 5,
            policy: [3; 32],
            roster_root: unset,
            revocation_root: unset,
            verifier_context: [4; 32],
        },
        manufacturer: RosterEntry {
            accepted: AcceptedKey { manufacturer: 1, key: BACKEND.public_key(&SIGNER.into()), minimum_firmware: 2 },
            challenge: [5; 32],
        },
        roster_path: path(Shape::ROSTER, 5),
        claims: Claims {
            device: DeviceId { manufacturer: 1, serial: 100 },
            firmware_version: 2,
            first_round: 3,
            response_root: unset,
            tag_key_commitment: unset,
        },
        signature: Vec::new(),
        response: [6; 32].into(),
        response_path: path(Shape::RESPONSES, 2),
        gap: Gap { manufacturer: 1, first: 50, last: 150 },
        gap_path: path(Shape::GAPS, 9),
        tag_key: [7; 32].into(),
    }
}

fn hash(domain: Domain, words: &[Word]) -> Digest {
    hashing::hash(&*BACKEND, domain, words)
}

fn root(shape: Shape, leaf: Digest, path: &Path) -> Digest {
    path.siblings.iter().enumerate().fold(leaf, |node, (level, &sibling)| {
        let pair = if path.index >> level & 1 == 0 { [node, sibling] } else { [sibling, node] };
        hash(shape.domain, &pair.map(Word::Block))
    })
}

fn message(witness: &Witness) -> Digest {
    let Claims { device, firmware_version, first_round, response_root, tag_key_commitment } = witness.claims;
    let numbers = [device.manufacturer.into(), device.serial, firmware_version.into(), first_round].map(Word::Number);
    let blocks = [response_root, tag_key_commitment].map(Word::Block);
    hash(Domain::Credential, &[&[Word::Block(witness.opening.fleet)], &numbers[..], &blocks].concat())
}

fn key(secret: [u8; 32]) -> Point {
    schnorr::public_key(&secret.into())
}

pub fn claiming(change: impl FnOnce(&mut Witness)) -> Attempt {
    Device::with(change).attempt()
}

/// The usual device, though the hash of this domain was made of another value.
pub fn misstated(domain: Domain, truth: Change) -> Attempt {
    let (device, true_value) = misstating_device(domain, truth);
    device.attempt().with_loose(true_value)
}

fn misstating_device(domain: Domain, truth: Change) -> (Device, Vec<F>) {
    let mut true_value = Vec::new();
    let device = Device::complete(usual_values(), |current, witness| {
        let mut witness = witness.clone();
        if current == domain {
            true_value = truth(&mut witness);
        }
        witness
    });
    (device, true_value)
}

pub fn set<T: Copy + Into<u64>>(number: &mut T, value: T) -> Vec<F> {
    *number = value;
    vec![F::from_canonical_u64(value.into())]
}

pub fn other_block(block: &mut Digest) -> Vec<F> {
    *block = OTHER;
    field::reduce(&OTHER).into()
}

pub fn other_secret(secret: &mut Secret) -> Vec<F> {
    *secret = OTHER.into();
    field::reduce(&OTHER).into()
}

/// Returns the key's digest.
pub fn other_key(witness: &mut Witness) -> Vec<F> {
    witness.manufacturer.accepted.key = BACKEND.public_key(&OTHER.into());
    schnorr::key_digest(&key(OTHER)).into()
}

pub fn other_message(witness: &mut Witness) -> Vec<F> {
    witness.claims.firmware_version = 1;
    field::reduce(&message(witness)).into()
}

/// The tree has the right leaf for `round`, at `index`.
pub fn leaf_at(index: usize, round: u64) -> Attempt {
    claiming(|witness| (witness.response_path.index, witness.opening.round) = (index, round))
        .with_loose([F::from_canonical_usize(index)])
}

pub fn own_key_under_the_listed_keys_digest() -> Attempt {
    misstating_device(Domain::RosterLeaf, other_key).0.signed_in_the_others_name().with_loose(key(OTHER).elements())
}

/// Anyone can make this from the other key's signature, if they know the difference between the two secrets.
pub fn challenge_of_another_key() -> Attempt {
    Device::honest().signed_in_the_others_name().with_loose(schnorr::key_digest(&key(OTHER)))
}

pub fn challenge_of_another_commitment() -> Attempt {
    let commitment = multiple_of_generator(&NONCE);
    Device::honest().signed_by_nobody(&commitment).with_loose(commitment.elements())
}

/// Without the key's half of the table the commitment is just s·G, for which anyone can work out the challenge.
pub fn signature_without_the_key() -> Attempt {
    let mut attempt = Device::honest().signed_by_nobody(&multiple_of_generator(&NONCE));
    for target in INPUTS.signature.indices {
        let index = attempt.inputs.target_values.get_mut(&target).unwrap();
        *index = F::from_canonical_u64(index.to_canonical_u64() % FIXED_ENTRIES as u64);
    }
    attempt
}

pub fn signature_with_the_bits_of_zero() -> Attempt {
    signature_without_the_key().with_loose([F::ZERO; 2])
}

pub fn signature_that_adds_other_entries_than_it_names() -> Attempt {
    let added = signature_without_the_key().inputs.target_values;
    let in_order_of_use: Vec<F> = INPUTS.signature.indices.iter().rev().map(|target| added[target]).collect();
    Device::honest().signed_by_nobody(&multiple_of_generator(&NONCE)).with_loose(in_order_of_use)
}

/// Picks each step's second slope so that the step negates its point. The commitment is then the start, whatever the
/// challenge. That takes a square root, which one of the eight entries for the challenge's bit will have.
pub fn signature_whose_steps_only_negate() -> Attempt {
    let mut point = start();
    let mut attempt = Device::honest().signed_by_nobody(&point);
    let fixed = (0..FIXED_ENTRIES).map(|index| Projective::from(fixed_entry(index)));
    let with_key = fixed.clone().map(|entry| entry + -Projective::from(key(SIGNER)));
    let table: Vec<Point> = fixed.chain(with_key).map(|entry| entry.to_affine().unwrap()).collect();
    for step in 0..STEPS {
        let index = attempt.inputs.target_values.get_mut(&INPUTS.signature.indices[STEPS - 1 - step]).unwrap();
        let half = index.to_canonical_u64() as usize / FIXED_ENTRIES * FIXED_ENTRIES;
        let negating = |index: usize| {
            let entry = table[index];
            let first_slope = (entry.y - point.y) * (entry.x - point.x).inverse();
            let (numerator, denominator) = (first_slope.square() + point.x - entry.x).square_root()?;
            Some((index, (first_slope + numerator * denominator.inverse()).scale(F::TWO.inverse())))
        };
        let (chosen, mean_slope) = (half..half + FIXED_ENTRIES).find_map(negating).unwrap();
        *index = F::from_canonical_usize(chosen);
        // The table's slopes come first, and then two for each step.
        attempt.slopes.push((FIXED_ENTRIES + 2 * step + 1, mean_slope));
        point.y = -point.y;
    }
    attempt
}

#[test]
fn the_least_and_the_greatest_values_are_accepted() {
    let (top, last) = (DeviceId::SERIAL_LIMIT - 1, |shape: Shape| shape.capacity() - 1);
    for serial in [0, top] {
        let device = Device::with(|witness| {
            (witness.gap.first, witness.gap.last, witness.claims.device.serial) = (0, top, serial);
            (witness.claims.firmware_version, witness.manufacturer.accepted.minimum_firmware) = (u32::MAX, 0);
            let [responses, roster, gaps] =
                if serial == 0 { [0; 3] } else { [Shape::RESPONSES, Shape::ROSTER, Shape::GAPS].map(last) };
            (witness.response_path.index, witness.roster_path.index, witness.gap_path.index) =
                (responses, roster, gaps);
            (witness.opening.round, witness.claims.first_round) = (top, top - responses as u64);
        });
        device.attempt().valid_proof();
    }
}
