//! For each rule of the attestation circuits, a witness that nothing but this rule refuses. The tests of both back ends
//! include this module, and run each forgery on the whole circuit and on the circuit without the rule.

pub mod world;

use ark_ec::{CurveGroup, PrimeGroup};
use ark_ff::{AdditiveGroup, BigInteger, Field, MontFp, PrimeField};
use shoal_attest::hashing::Domain;
use shoal_attest::merkle::Shape;
use shoal_bn254::field::{Fr, halves};
use shoal_bn254::inputs::Inputs;
use shoal_bn254::poseidon::hash;
use shoal_bn254::rule::Rule;
use shoal_bn254::schnorr::{DIGITS, Point, Projective, Scalar, multiplier};

use self::world::{World, times_generator};

const TREES: [Shape; 3] = [Shape::ROSTER, Shape::GAPS, Shape::RESPONSES];

/// A point of y² = x³ + 63, and its order there.
const SMALL_POINT: Point = Point::new_unchecked(
    MontFp!("0x2ce317645e8801b45d8f734d4a6033267787077c96fb0b75342968431a247bd4"),
    MontFp!("0x01d41db31e41b8641e6d592237933bf40bc35af87bb5faca44ce7419c29f5690"),
);
const SMALL_ORDER: u32 = 613;

pub struct Forgery {
    pub context: Fr,
    pub tag: Fr,
    pub inputs: Inputs,
    pub hint: Hint,
}

/// What the forger gives in the place of a value that an honest prover would compute.
#[derive(Clone, PartialEq, Eq)]
pub enum Hint {
    Honest,
    Value { honest: Fr, forged: Fr },
    IndexBits { tree: Domain, bits: Vec<Fr> },
}

/// The Groth16 tests check that these are exactly the rules that the circuit writes.
pub fn rules() -> Vec<Rule> {
    use {Domain as D, Rule::*};
    let statement = [PublicRows, Context, Tag, Firmware, GapFirst, GapLast];
    let truncation = [LowHalfFits, HighHalfFits, HighHalfIsBelowModulus];
    let signature = [Signature, Challenge, ChallengeBits, KeyOnCurve, DigitLow, DigitHigh, DigitSign, DistinctPoints];
    let hashes = [
        (D::RoundContext, 6),
        (D::RosterLeaf, 4),
        (D::GapLeaf, 3),
        (D::ResponseLeaf, 5),
        (D::Credential, 7),
        (D::TagKeyCommitment, 1),
        (D::Tag, 4),
        (D::ManufacturerKey, 2),
        (D::SignatureChallenge, 4),
    ];
    let hashes = hashes.into_iter().chain(TREES.map(|tree| (tree.domain, 2)));
    let hashed = hashes.flat_map(|(domain, width)| (0..width).map(move |position| Hashed(domain, position)));
    let indices = TREES.map(|tree| IndexBits(tree.domain));
    statement.into_iter().chain(truncation).chain(signature).chain(indices).chain(hashed).collect()
}

pub fn honest() -> Forgery {
    World::new(None).finish()
}

/// Two forgeries by one recipe: for the whole circuit, and for the circuit without the rule. They differ only if the
/// rule is a hash's input, which the honest parties then leave out too.
pub fn against(rule: Rule) -> Option<[Forgery; 2]> {
    Some([forge(rule, World::new(None))?, forge(rule, World::new(Some(rule)))?])
}

fn forge(rule: Rule, mut world: World) -> Option<Forgery> {
    let inputs = &mut world.claimed.inputs;
    match rule {
        // Every witness satisfies these rows: they are there for Groth16's proof of soundness.
        Rule::PublicRows => return None,
        // Other values than bits move the commitment, and so the hash that they must add up to. Whether a forger could
        // solve for them is not known. The tests of the range gadget show that each of its rows is needed.
        Rule::ChallengeBits => return None,

        Rule::Context => claim_another(&mut world, Domain::RoundContext, 1),
        Rule::Tag => claim_another(&mut world, Domain::Tag, 0),
        Rule::Hashed(domain, position) => claim_another(&mut world, domain, position),
        Rule::Firmware => inputs.firmware_version = inputs.minimum_firmware - Fr::ONE,
        Rule::GapFirst => inputs.serial = inputs.gap_first - Fr::ONE,
        Rule::GapLast => inputs.serial = inputs.gap_last + Fr::ONE,
        Rule::IndexBits(tree) => return Some(graft_a_leaf(world, tree)),
        Rule::LowHalfFits | Rule::HighHalfFits | Rule::HighHalfIsBelowModulus => {
            return Some(another_half(world, rule));
        }

        Rule::Signature => world.claimed.secret = Scalar::ZERO,
        Rule::Challenge => {
            // Knowing the multiplier, anyone can compute the commitment from the public key.
            let draft = &mut world.claimed;
            draft.commitment = times_generator(draft.nonce - multiplier(0) * draft.secret);
            draft.secret = Scalar::ZERO;
        }
        Rule::KeyOnCurve => sign_for_a_point_of_small_order(&mut world),
        Rule::DigitLow | Rule::DigitHigh | Rule::DigitSign | Rule::DistinctPoints => {
            return Some(leave_the_curve(world, rule));
        }
    }
    Some(world.finish())
}

/// The forger changes what one hash takes at one position, and that hash stays as the honest parties made it.
fn claim_another(world: &mut World, domain: Domain, position: usize) {
    use Domain::*;
    // Multiplying a point by this changes only its x.
    let cube_root_of_one = (Scalar::from(-3).sqrt().unwrap() - Scalar::ONE) / Scalar::from(2);
    let draft = &mut world.claimed;
    let inputs = &mut draft.inputs;
    match (domain, position) {
        (RoundContext | Credential, 0) | (Tag, 1) => inputs.fleet += Fr::ONE,
        (RoundContext, 1) | (Tag, 2) => inputs.round += Fr::ONE,
        (RoundContext, 2) => inputs.policy += Fr::ONE,
        (RoundContext, 3) | (RosterNode, _) | (RosterLeaf, 2) => inputs.minimum_firmware -= Fr::ONE,
        (RoundContext, 4) | (GapNode, _) | (GapLeaf, 2) => inputs.gap_last += Fr::ONE,
        (GapLeaf, 1) => inputs.gap_first -= Fr::ONE,
        (RoundContext, 5) | (Tag, 3) => inputs.verifier_context += Fr::ONE,
        (RosterLeaf | GapLeaf, 0) => inputs.manufacturer += Fr::ONE,
        (RosterLeaf | ResponseLeaf, 3) => inputs.challenge += Fr::ONE,
        (ResponseLeaf, 4) | (ResponseNode, _) | (Credential, 5) => inputs.response += Fr::ONE,
        (Credential, 3) => inputs.firmware_version += Fr::ONE,
        (Credential, 6) | (TagKeyCommitment | Tag, 0) | (SignatureChallenge, 3) => inputs.tag_key += Fr::ONE,
        (RosterLeaf, 1) | (SignatureChallenge, 2) => draft.set_secret(draft.secret + Scalar::ONE),
        (ManufacturerKey, 0) => draft.set_secret(draft.secret * cube_root_of_one),
        (ManufacturerKey, 1) => draft.set_secret(-draft.secret),
        (SignatureChallenge, 0) => draft.set_nonce(draft.nonce * cube_root_of_one),
        (SignatureChallenge, 1) => draft.set_nonce(-draft.nonce),

        // The credential and its leaves both hold these, so a forgery takes a credential in which they disagree.
        (ResponseLeaf, 0) | (Credential, 1) => inputs.manufacturer += Fr::ONE,
        (ResponseLeaf, 1) | (Credential, 2) => inputs.serial += Fr::ONE,
        (ResponseLeaf, 2) | (Credential, 4) => {
            inputs.round += Fr::ONE;
            inputs.first_round += Fr::ONE;
        }
        _ => panic!("input {position} of {domain:?} has no forgery"),
    }
    (world.kept, world.is_misissued) = (Some(domain), matches!((domain, position), (Credential, 1 | 2 | 4)));
}

/// A "bit" that is neither 0 nor 1 turns any node, with a chosen sibling, into the genuine pair of its level.
fn graft_a_leaf(mut world: World, tree: Domain) -> Forgery {
    claim_another(&mut world, tree, 0);
    let (leaf, [left, right]) = (world.leaf(tree, &world.claimed), world.pairs(tree, &world.genuine)[1]);
    let node = hash(tree, &[leaf, leaf]);
    let (index, siblings) = world.claimed.path(tree);
    // Beside its own copy the leaf does not depend on the lowest bit, which is then free to make up the index.
    (siblings[0], siblings[1]) = (leaf, left + right - node);
    let mut bits: Vec<_> = (0..siblings.len()).map(|level| Fr::from(index.into_bigint().get_bit(level))).collect();
    let excess = (left - node) / (siblings[1] - node) - bits[1];
    bits[1] += excess;
    bits[0] -= excess.double();
    Forgery { hint: Hint::IndexBits { tree, bits }, ..world.finish() }
}

/// The tree holds a number that is not the low half of the response's hash, and the forger passes it off as that.
fn another_half(mut world: World, rule: Rule) -> Forgery {
    let halves_of = |world: &World| halves(world.digest(Domain::ResponseLeaf, &world.claimed).into_bigint());
    let [modulus_low, modulus_high] = halves(Fr::MODULUS);
    // The high half of the hash plus or minus the modulus must pass the other of its two checks.
    let slack = (1 << 126) - modulus_high - 2;
    world.search(|world| match rule {
        Rule::HighHalfFits => halves_of(world)[1] > modulus_high - slack,
        _ => halves_of(world)[1] < slack,
    });
    let [low, _] = halves_of(&world);
    let forged = match rule {
        Rule::HighHalfFits => low.wrapping_sub(modulus_low).into(),
        Rule::HighHalfIsBelowModulus => low.wrapping_add(modulus_low).into(),
        _ => Fr::from(low) + Fr::from(2).pow([128]),
    };
    world.claimed.leaf_shift = forged - Fr::from(low);
    Forgery { hint: Hint::Value { honest: low.into(), forged }, ..world.finish() }
}

/// The formulas hold on other curves too. A key of small order there has so few multiples that a forger can guess one.
fn sign_for_a_point_of_small_order(world: &mut World) {
    const GUESS: u32 = 100;
    let start: Projective = std::iter::repeat_n(-SMALL_POINT, GUESS as usize).sum();
    let terms = (0..DIGITS).map(|digit| Projective::generator() * (Scalar::from(-7) * place_value(digit)));
    let commitment = terms.fold(start, |sum, term| sum + term).into_affine();
    let draft = &mut world.claimed;
    (draft.inputs.manufacturer_key, draft.commitment) = ([SMALL_POINT.x, SMALL_POINT.y], [commitment.x, commitment.y]);
    // Every digit of this scalar is −7.
    (draft.secret, draft.nonce) = (Scalar::ZERO, Scalar::ONE - place_value(DIGITS));
    world.search(|world| {
        let challenge = world.signature().challenge;
        let step = |multiple: u32, bit: u32| {
            let next = (2 * multiple + 2 * (challenge >> bit & 1) as u32 - 1) % SMALL_ORDER;
            (2..SMALL_ORDER - 1).contains(&next).then_some(next)
        };
        (0..u128::BITS).rev().try_fold(2, step) == Some(GUESS)
    });
}

/// The last addition ends off the curve. The key's holder can aim at that point, though no verifier would take the
/// result for a signature.
fn leave_the_curve(mut world: World, rule: Rule) -> Forgery {
    let place = place_value(DIGITS - 1);
    let [one, three, five] = [1, 3, 5].map(|digit| times_generator(place * Scalar::from(digit)));
    let beyond = |other: [Fr; 2]| [0, 1].map(|axis| other[axis].double() - one[axis]);
    let (digit, term, sum_so_far) = match rule {
        Rule::DigitLow => ([2, 0, 1], beyond(three), Scalar::ONE),
        Rule::DigitHigh => ([0, 2, 1], beyond(five), Scalar::ONE),
        Rule::DigitSign => ([0, 0, 2], [one[0], one[1] * Fr::from(3)], Scalar::ONE),
        _ => ([0, 0, 1], one, place),
    };
    world.claimed.commitment = chord(times_generator(sum_so_far), term);
    // With a last digit of −7, the others reach the chosen sum.
    world.claimed.nonce = sum_so_far - place * Scalar::from(7);
    world.search(|world| world.signature().digits()[DIGITS - 1] == [true, true, false]);
    let mut forgery = world.finish();
    forgery.inputs.signature.digits[DIGITS - 1] = digit.map(Fr::from);
    forgery
}

/// The addition of any two pairs of numbers. Equal ones leave the slope free, and the forger takes zero.
pub fn chord([left_x, left_y]: [Fr; 2], [right_x, right_y]: [Fr; 2]) -> [Fr; 2] {
    let slope = (right_y - left_y) * (right_x - left_x).inverse().unwrap_or_default();
    let x = slope.square() - left_x - right_x;
    [x, slope * (left_x - x) - left_y]
}

fn place_value(digit: usize) -> Scalar {
    Scalar::from(8).pow([digit as u64])
}
