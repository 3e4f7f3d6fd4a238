//! Verifying many proofs under one key with one final exponentiation.
//!
//! Each proof's equation is raised to a random weight, and all are multiplied. What is left when both sides are
//! divided is the *residue*: 1 if every proof holds, and otherwise 1 with probability 2⁻¹²⁸. A failing range is halved
//! until its bad proofs stand alone. Residues multiply, so each halving computes one half and divides for the other.

use std::ops::Range;

use ark_ec::CurveGroup;
use ark_ec::scalar_mul::glv::GLVConfig;
use ark_ec::short_weierstrass::Projective;
use ark_ff::{AdditiveGroup, CyclotomicMultSubgroup, Field, PrimeField};
use rayon::prelude::*;

use crate::engine::{Engine, G1};
use crate::multiples::sum_of_multiples;
use crate::prepared::{Claim, PreparedKey};
use crate::{Error, Submission, Verdict};

/// Proofs that share a Miller loop and a thread. More would save few squarings, and make a bad proof dearer to find.
const GROUP_SIZE: usize = 8;

struct WeightedClaim<'a, E: Engine> {
    position: usize,
    claim: &'a Claim<E>,
    weight: E::Scalar,
    weighted_a: G1<E>,
}

/// The weighted equations of some proofs, multiplied together.
struct Combination<E: Engine> {
    miller_loop: E::Target,
    c_sum: Projective<E::G1Config>,
    /// The sum of the weights, then the weighted sum of each public input.
    scalars: Vec<E::Scalar>,
}

pub(crate) fn verify<E: Engine>(key: &PreparedKey<E>, submissions: &[Submission]) -> Vec<Verdict> {
    if let [submission] = submissions {
        return vec![key.verify(*submission)];
    }
    let claims: Vec<_> = submissions.par_iter().map(|submission| key.decode(*submission)).collect();
    let weighted: Vec<_> = claims
        .par_iter()
        .enumerate()
        .filter_map(|(position, claim)| Some(WeightedClaim::new(position, claim.as_ref().ok()?)))
        .collect();
    let failing = failing_positions(key, &weighted);
    let mut verdicts: Vec<_> = claims.into_iter().map(|claim| Ok(claim?.public_inputs())).collect();
    for position in failing {
        verdicts[position] = Err(Error::failed_equation());
    }
    verdicts
}

fn failing_positions<E: Engine>(key: &PreparedKey<E>, claims: &[WeightedClaim<E>]) -> Vec<usize> {
    let groups: Vec<_> = claims.chunks(GROUP_SIZE).collect();
    let combinations: Vec<_> = groups.par_iter().map(|group| Combination::new(key, group)).collect();
    let residue_of_groups = |range: Range<usize>| residue(key, &combinations[range]);
    isolate(0..groups.len(), residue_of_groups(0..groups.len()), &residue_of_groups)
        .into_par_iter()
        .flat_map_iter(|(index, group_residue)| {
            let group = groups[index];
            let residue_of_claims = |range: Range<usize>| residue(key, &[Combination::new(key, &group[range])]);
            isolate(0..group.len(), group_residue, &residue_of_claims).into_iter().map(|(at, _)| group[at].position)
        })
        .collect()
}

/// The members of `range` whose own residue is not 1, given the residue of the whole range.
fn isolate<Target: CyclotomicMultSubgroup>(
    range: Range<usize>,
    residue: Target,
    residue_of: &(impl Fn(Range<usize>) -> Target + Sync),
) -> Vec<(usize, Target)> {
    if residue.is_one() {
        return Vec::new();
    }
    if range.len() <= 1 {
        return vec![(range.start, residue)];
    }
    let middle = range.start.midpoint(range.end);
    let left = residue_of(range.start..middle);
    let (mut failing, more) = rayon::join(
        || isolate(range.start..middle, left, residue_of),
        || isolate(middle..range.end, residue / left, residue_of),
    );
    failing.extend(more);
    failing
}

fn residue<E: Engine>(key: &PreparedKey<E>, parts: &[Combination<E>]) -> E::Target {
    let scalar = |index: usize| parts.iter().map(|part| part.scalars[index]).sum::<E::Scalar>();
    let points = std::iter::once(&key.constant_term).chain(&key.input_points);
    let input_sum = sum_of_multiples(points.enumerate().map(|(index, point)| (*point, scalar(index))));
    let c_sum: Projective<E::G1Config> = parts.iter().map(|part| part.c_sum).sum();
    let key_pairs = [(input_sum.into_affine(), &key.minus_gamma), (c_sum.into_affine(), &key.minus_delta)];
    let product = parts.iter().fold(E::miller_loop(&[], &key_pairs), |product, part| product * part.miller_loop);
    E::final_exponentiation(product) * key.alpha_beta_pairing.cyclotomic_exp((-scalar(0)).into_bigint())
}

impl<'a, E: Engine> WeightedClaim<'a, E> {
    fn new(position: usize, claim: &'a Claim<E>) -> Self {
        // One of 2¹²⁸ distinct values, which the endomorphism turns back into two short scalars.
        let [plain, mapped] = rand::random::<[u64; 2]>().map(E::Scalar::from);
        let weight = E::Scalar::ONE + plain + mapped * E::G1Config::LAMBDA;
        Self { position, claim, weight, weighted_a: sum_of_multiples([(claim.proof.a, weight)]).into_affine() }
    }
}

impl<E: Engine> Combination<E> {
    fn new(key: &PreparedKey<E>, claims: &[WeightedClaim<E>]) -> Self {
        let mut scalars = vec![E::Scalar::ZERO; 1 + key.input_points.len()];
        for WeightedClaim { claim, weight, .. } in claims {
            for (sum, input) in scalars.iter_mut().zip([E::Scalar::ONE].iter().chain(&claim.inputs)) {
                *sum += *weight * input;
            }
        }
        let pairs = claims.iter().filter_map(|item| Some((item.weighted_a, item.claim.proof.b.as_ref()?)));
        Self {
            miller_loop: E::miller_loop(&pairs.collect::<Vec<_>>(), &[]),
            c_sum: sum_of_multiples(claims.iter().map(|item| (item.claim.proof.c, item.weight))),
            scalars,
        }
    }
}
