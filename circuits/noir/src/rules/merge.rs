//! The merge does not care what its children's circuits check, so small ones that prove any claim play their parts.

use ark_ff::{AdditiveGroup, Field};
use shoal_attest::hashing::Domain;
use shoal_bn254::Prover;
use shoal_bn254::field::Fr;
use shoal_bn254::rule::Rule;

use super::execution::{Attempt, accepts};
use super::forgeries::world::{hash_without, times_generator};
use super::forgeries::{self, Hint, chord};
use super::{Case, attestation, show_each_is_needed, without_input};
use crate::barretenberg::ProofSystem;
use crate::circuits::{Circuit, MERGE};
use crate::proof::Key;
use crate::recursion::test_setup::TestSetup;

#[derive(Clone, Copy, Debug)]
enum MergeRule {
    Keys,
    Count,
    SumX,
    SumY,
    DistinctPoints,
    LeftProof,
    RightProof,
    KindIsBoolean,
    MergeKey,
    AttestationKey,
    ChildKeys,
    ChildContext,
    ChildX,
    ChildY,
    ChildCount,
    /// The position of a key in the hash of both.
    Hashed(usize),
}

use MergeRule::*;

#[rustfmt::skip]
const RULES: [MergeRule; 17] = [
    Keys, Count, SumX, SumY, DistinctPoints, LeftProof, RightProof, KindIsBoolean, MergeKey, AttestationKey, ChildKeys,
    ChildContext, ChildX, ChildY, ChildCount, Hashed(0), Hashed(1),
];

/// Positions in a claim.
const CONTEXT: usize = 0;
const X: usize = 1;
const Y: usize = 2;
const COUNT: usize = 3;
const KEYS: usize = 4;

/// The circuits in the parts of the attestation and the merge, and one that is neither.
struct Circuits {
    setup: TestSetup,
    parts: [(Circuit, Key); 3],
}

const ROGUE: usize = 2;

#[derive(Clone, Copy)]
struct Child {
    is_merge: Fr,
    circuit: usize,
    proved: [Fr; 5],
    /// What the forger tells the merge, of which it takes the point and the count.
    stated: [Fr; 5],
}

/// On the left a merge, and on the right an attestation.
struct Draft {
    context: Fr,
    keys: Fr,
    allowed: [Fr; 2],
    children: [Child; 2],
    /// Added to the claim that follows from all that.
    excess: [Fr; 5],
    hint: Hint,
}

#[test]
fn each_rule_stops_a_forgery_that_all_others_let_through() {
    let Some(setup) = TestSetup::new() else { return };
    let circuits = Circuits { parts: [0, 1, 2].map(|variant| setup.impostor(variant)), setup };
    assert!(accepts(MERGE.compiled, &circuits.attempt(circuits.honest(None)), &circuits.setup));
    let cases = RULES.map(|rule| {
        let for_real = circuits.attempt(circuits.forge(rule, None));
        let for_weakened = match rule {
            Hashed(position) => {
                circuits.attempt(circuits.forge(rule, Some(Rule::Hashed(Domain::VerifyingKey, position))))
            }
            _ => for_real.clone(),
        };
        Case { rule: format!("{rule:?}"), rewrites: rewrites(rule), attempts: [for_real, for_weakened] }
    });
    show_each_is_needed("merge", &MERGE, &cases, &["KeyOnCurve"], &circuits.setup);
}

fn rewrites(rule: MergeRule) -> Vec<(&'static str, String)> {
    let freed = |text: &'static str, value: &str| vec![(text, text.replace(value, &format!("shared::free({value})")))];
    match rule {
        Keys | Count | SumX | SumY | LeftProof | RightProof => Vec::new(),
        DistinctPoints => attestation::rewrites(Rule::DistinctPoints),
        Hashed(position) => without_input(Domain::VerifyingKey, position),
        KindIsBoolean => {
            // What the compiler makes of the choice, after which the old one is unused.
            let key_hash = "allowed.attestation + self.is_merge * (allowed.merge - allowed.attestation)";
            let choice = format!("({key_hash}, self.is_merge * parent.keys); let _ = if true");
            vec![("is_merge: bool", "is_merge: Field".to_owned()), ("if self.is_merge", choice)]
        }
        MergeKey => freed("(allowed.merge,", "allowed.merge"),
        AttestationKey => freed("(allowed.attestation,", "allowed.attestation"),
        ChildKeys => freed("parent.keys", "parent.keys"),
        ChildContext => freed("parent.context", "parent.context"),
        ChildX => freed("self.aggregated_tag.x", "self.aggregated_tag.x"),
        ChildY => freed("self.aggregated_tag.y", "self.aggregated_tag.y"),
        ChildCount => freed("self.count", "self.count"),
    }
}

impl Circuits {
    fn honest(&self, left_out: Option<Rule>) -> Draft {
        let (context, allowed) = (Fr::from(77), [0, 1].map(|part| self.parts[part].1.hash()));
        let keys = hash_without(left_out, Domain::VerifyingKey, &allowed);
        let children = [(1, 5, keys), (0, 1, Fr::ZERO)].map(|(circuit, count, keys)| {
            let [x, y] = times_generator((100 + count).into());
            let claim = [context, x, y, count.into(), keys];
            Child { is_merge: (circuit == 1).into(), circuit, proved: claim, stated: claim }
        });
        Draft { context, keys, allowed, children, excess: [Fr::ZERO; 5], hint: Hint::Honest }
    }

    fn forge(&self, rule: MergeRule, left_out: Option<Rule>) -> Draft {
        let (mut draft, rogue) = (self.honest(left_out), self.parts[ROGUE].1.hash());
        let Draft { allowed, children: [left, right], excess, hint, .. } = &mut draft;
        // The child's proof is of another value at this position, which the forger hands its verification.
        let mut prove_another = |child: &mut Child, position: usize| {
            child.proved[position] += Fr::ONE;
            *hint = Hint::Value { honest: child.stated[position], forged: child.proved[position] };
        };
        match rule {
            Count => excess[COUNT] = Fr::ONE,
            SumX => excess[X] = Fr::ONE,
            SumY => excess[Y] = Fr::ONE,
            DistinctPoints => *left = *right,
            LeftProof | ChildCount => prove_another(left, COUNT),
            RightProof => prove_another(right, X),
            ChildX => prove_another(left, X),
            ChildY => prove_another(left, Y),
            ChildKeys => prove_another(left, KEYS),
            ChildContext => [left, right].into_iter().for_each(|child| prove_another(child, CONTEXT)),
            Keys | Hashed(0) => (allowed[0], right.circuit) = (rogue, ROGUE),
            Hashed(_) => (allowed[1], left.circuit) = (rogue, ROGUE),
            AttestationKey => (right.circuit, *hint) = (ROGUE, Hint::Value { honest: allowed[0], forged: rogue }),
            MergeKey => (left.circuit, *hint) = (ROGUE, Hint::Value { honest: allowed[1], forged: rogue }),
            KindIsBoolean => {
                (left.circuit, left.is_merge) = (ROGUE, (rogue - allowed[0]) / (allowed[1] - allowed[0]));
                left.proved[KEYS] *= left.is_merge;
            }
        }
        draft
    }

    fn attempt(&self, Draft { context, keys, allowed, children, excess, hint }: Draft) -> Attempt {
        let [left, right] = children.map(|child| child.stated);
        let [x, y] = chord([left[X], left[Y]], [right[X], right[Y]]);
        let claim = [context, x, y, left[COUNT] + right[COUNT], keys];
        let mut parameters: Vec<Fr> = claim.iter().zip(excess).map(|(value, excess)| excess + value).collect();
        parameters.extend(allowed);
        for Child { is_merge, circuit, proved, stated } in children {
            let (circuit, key) = &self.parts[circuit];
            let mut inputs = attestation::attempt(forgeries::honest(), |_| ()).parameters;
            inputs[..proved.len()].copy_from_slice(&proved);
            let proof = self.setup.prove(circuit, key, circuit.solve(&inputs, Prover::Honest).unwrap()).unwrap();
            parameters.extend([is_merge, stated[X], stated[Y], stated[COUNT]]);
            parameters.extend(key.fields().iter().chain(proof.fields()));
        }
        Attempt { parameters, hint }
    }
}
