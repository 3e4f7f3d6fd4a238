//! The honest parties: they sign, publish and derive whatever a draft describes.

use std::array::from_fn;

use ark_ec::{AffineRepr, CurveGroup};
use ark_ff::{AdditiveGroup, BigInteger, Field, PrimeField};
use shoal_attest::hashing::Domain;
use shoal_bn254::field::{Fr, halves};
use shoal_bn254::inputs::Inputs;
use shoal_bn254::poseidon::hash;
use shoal_bn254::rule::Rule;
use shoal_bn254::schnorr::{Point, Scalar, Signature, multiplier};

use super::{Forgery, Hint};

#[derive(Clone)]
pub struct Draft {
    pub inputs: Inputs,
    /// Zero for a forger who has no key.
    pub secret: Scalar,
    pub nonce: Scalar,
    pub commitment: [Fr; 2],
    /// How far the leaf in the response tree is from its hash's low half.
    pub leaf_shift: Fr,
}

pub struct World {
    /// An input that the circuit leaves out of a hash is left out here too.
    left_out: Option<Rule>,
    pub genuine: Draft,
    pub claimed: Draft,
    /// The one hash that the forger cannot have made again: it is of the genuine draft, and all others of the claimed.
    pub kept: Option<Domain>,
    /// The manufacturer signed the genuine claims over a response tree that it built for the claimed ones.
    pub is_misissued: bool,
}

impl Draft {
    fn honest() -> Self {
        let arbitrary = |seed: usize| hash(Domain::Generator, &[Fr::from(seed as u64)]);
        let mut inputs = Inputs::default();
        [inputs.fleet, inputs.policy, inputs.verifier_context, inputs.challenge, inputs.tag_key, inputs.response] =
            from_fn(arbitrary);
        [inputs.manufacturer, inputs.minimum_firmware, inputs.firmware_version] = [3, 5, 7].map(Fr::from);
        [inputs.gap_first, inputs.serial, inputs.gap_last] = [1000, 2000, 3000].map(Fr::from);
        [inputs.first_round, inputs.round, inputs.roster_index, inputs.gap_index] = [40, 53, 21, 90].map(Fr::from);
        inputs.roster_siblings = from_fn(|level| arbitrary(100 + level));
        inputs.response_siblings = from_fn(|level| arbitrary(200 + level));
        inputs.gap_siblings = from_fn(|level| arbitrary(300 + level));
        let mut draft =
            Self { inputs, secret: Scalar::ZERO, nonce: Scalar::ZERO, commitment: [Fr::ZERO; 2], leaf_shift: Fr::ZERO };
        draft.set_secret(Scalar::from(3).pow([999]));
        draft.set_nonce(Scalar::from(5).pow([999]));
        draft
    }

    pub fn set_secret(&mut self, secret: Scalar) {
        (self.secret, self.inputs.manufacturer_key) = (secret, times_generator(secret));
    }

    pub fn set_nonce(&mut self, nonce: Scalar) {
        (self.nonce, self.commitment) = (nonce, times_generator(nonce));
    }

    /// The index and the siblings in the tree with these nodes.
    pub fn path(&mut self, tree: Domain) -> (Fr, &mut [Fr]) {
        let inputs = &mut self.inputs;
        match tree {
            Domain::RosterNode => (inputs.roster_index, &mut inputs.roster_siblings),
            Domain::GapNode => (inputs.gap_index, &mut inputs.gap_siblings),
            _ => (inputs.round - inputs.first_round, &mut inputs.response_siblings),
        }
    }
}

impl World {
    pub fn new(left_out: Option<Rule>) -> Self {
        let genuine = Draft::honest();
        Self { left_out, claimed: genuine.clone(), genuine, kept: None, is_misissued: false }
    }

    /// For a tree, its root.
    pub fn digest(&self, domain: Domain, draft: &Draft) -> Fr {
        let draft = if self.kept == Some(domain) { &self.genuine } else { draft };
        let of = |inner| self.digest(inner, draft);
        let Inputs { fleet, round, manufacturer, serial, challenge, tag_key, verifier_context, .. } = draft.inputs;
        let Inputs { policy, minimum_firmware, firmware_version, first_round, response, .. } = draft.inputs;
        let inputs = match domain {
            Domain::RoundContext => {
                vec![fleet, round, policy, of(Domain::RosterNode), of(Domain::GapNode), verifier_context]
            }
            Domain::RosterLeaf => vec![manufacturer, of(Domain::ManufacturerKey), minimum_firmware, challenge],
            Domain::GapLeaf => vec![manufacturer, draft.inputs.gap_first, draft.inputs.gap_last],
            Domain::ResponseLeaf => vec![manufacturer, serial, round, challenge, response],
            Domain::Credential => {
                let root = self.digest(Domain::ResponseNode, if self.is_misissued { &self.claimed } else { draft });
                vec![fleet, manufacturer, serial, firmware_version, first_round, root, of(Domain::TagKeyCommitment)]
            }
            Domain::TagKeyCommitment => vec![tag_key],
            Domain::Tag => vec![tag_key, fleet, round, verifier_context],
            Domain::ManufacturerKey => draft.inputs.manufacturer_key.into(),
            Domain::SignatureChallenge => {
                [draft.commitment, [Domain::ManufacturerKey, Domain::Credential].map(of)].concat()
            }
            tree => self.pairs(tree, draft).pop().unwrap().into(),
        };
        hash_without(self.left_out, domain, &inputs)
    }

    pub fn leaf(&self, tree: Domain, draft: &Draft) -> Fr {
        match tree {
            Domain::RosterNode => self.digest(Domain::RosterLeaf, draft),
            Domain::GapNode => self.digest(Domain::GapLeaf, draft),
            _ => Fr::from(halves(self.digest(Domain::ResponseLeaf, draft).into_bigint())[0]) + draft.leaf_shift,
        }
    }

    /// The left and the right node at each level of the draft's path.
    pub fn pairs(&self, tree: Domain, draft: &Draft) -> Vec<[Fr; 2]> {
        let (mut node, mut draft) = (self.leaf(tree, draft), draft.clone());
        let (index, siblings) = draft.path(tree);
        let climb = |(level, &sibling): (usize, &Fr)| {
            let pair = if index.into_bigint().get_bit(level) { [sibling, node] } else { [node, sibling] };
            node = hash_without(self.left_out, tree, &pair);
            pair
        };
        siblings.iter().enumerate().map(climb).collect()
    }

    pub fn signature(&self) -> Signature {
        let challenge = halves(self.digest(Domain::SignatureChallenge, &self.claimed).into_bigint())[0];
        Signature { challenge, scalar: self.claimed.nonce + multiplier(challenge) * self.claimed.secret }
    }

    /// Tries one response after another, which changes the leaf's hash and the signature's.
    pub fn search(&mut self, is_found: impl Fn(&Self) -> bool) {
        for _ in 0..10_000 {
            if is_found(self) {
                return;
            }
            self.claimed.inputs.response += Fr::ONE;
        }
        panic!("no response will do");
    }

    pub fn finish(&self) -> Forgery {
        let [context, tag] = [Domain::RoundContext, Domain::Tag].map(|domain| self.digest(domain, &self.claimed));
        let mut inputs = self.claimed.inputs.clone();
        inputs.signature = self.signature().into();
        Forgery { context, tag, inputs, hint: Hint::Honest }
    }
}

/// The hash with zero in the place of an input that is left out.
pub fn hash_without(left_out: Option<Rule>, domain: Domain, inputs: &[Fr]) -> Fr {
    let input = |position| if left_out == Some(Rule::Hashed(domain, position)) { Fr::ZERO } else { inputs[position] };
    hash(domain, &(0..inputs.len()).map(input).collect::<Vec<_>>())
}

pub fn times_generator(scalar: Scalar) -> [Fr; 2] {
    let point = (Point::generator() * scalar).into_affine();
    [point.x, point.y]
}
