//! A key on one curve, checked for soundness and ready to verify proofs.

use ark_ec::short_weierstrass::{Affine, Projective, SWCurveConfig};
use ark_ec::{AffineRepr, CurveGroup};
use ark_ff::{Field, One, PrimeField, Zero};

use crate::decode::{DecodedKey, DecodedProof};
use crate::engine::{Engine, G1, G2, pairing};
use crate::error::check_limit;
use crate::multiples::sum_of_multiples;
use crate::{Error, Format, MAX_PROOF_BYTES, PublicInput, Submission, Verdict, snarkjs, zpie};

pub(crate) struct PreparedKey<E: Engine> {
    format: Format,
    pub alpha_beta_pairing: E::Target,
    pub minus_gamma: E::KeyG2,
    pub minus_delta: E::KeyG2,
    pub constant_term: G1<E>,
    pub input_points: Vec<G1<E>>,
}

/// A submission that has passed every check but the pairing equation.
pub(crate) struct Claim<E: Engine> {
    pub proof: DecodedProof<E>,
    pub inputs: Vec<E::Scalar>,
    /// Known already where a check needed it.
    input_sum: Option<Projective<E::G1Config>>,
}

impl<E: Engine> PreparedKey<E> {
    pub fn new(key: DecodedKey<E>, format: Format) -> Result<Self, Error> {
        if let Some(weakness) = weakness(&key) {
            return Err(Error::malformed("key", format_args!("anyone can forge proofs for it, because {weakness}")));
        }
        Ok(Self {
            format,
            alpha_beta_pairing: key.alpha_beta_pairing,
            minus_gamma: E::prepare_key_g2(-key.gamma),
            minus_delta: E::prepare_key_g2(-key.delta),
            constant_term: key.constant_term,
            input_points: key.input_points,
        })
    }

    pub fn verify(&self, submission: Submission) -> Verdict {
        let claim = self.decode(submission)?;
        let input_sum = claim.input_sum.unwrap_or_else(|| self.input_sum(&claim.inputs)).into_affine();
        let product = E::miller_loop(
            claim.proof.b.as_ref().map(|b| (claim.proof.a, b)).as_slice(),
            &[(input_sum, &self.minus_gamma), (claim.proof.c, &self.minus_delta)],
        );
        if E::final_exponentiation(product) != self.alpha_beta_pairing {
            return Err(Error::failed_equation());
        }
        Ok(claim.public_inputs())
    }

    pub fn decode(&self, Submission { proof, public }: Submission) -> Result<Claim<E>, Error> {
        check_limit("proof", proof.len(), MAX_PROOF_BYTES, "bytes")?;
        check_limit("public", public.map_or(0, <[u8]>::len), MAX_PROOF_BYTES, "bytes")?;
        let count = self.input_points.len();
        let given = public.map(|file| snarkjs::read_inputs::<E::Scalar>(file, count)).transpose()?;
        let Format::Zpie(layout) = self.format else {
            if given.is_none() && count > 0 {
                let cause = format_args!("is missing: a snarkjs proof holds no inputs, and the key takes {count}");
                return Err(Error::malformed("public", cause));
            }
            return Ok(Claim {
                proof: snarkjs::read_proof(proof)?,
                inputs: given.unwrap_or_default(),
                input_sum: None,
            });
        };
        let (proof, inputs) = zpie::read_proof::<E>(proof, layout, count)?;
        let mut pairs = inputs.iter().zip(given.iter().flatten()).enumerate();
        if let Some((index, (carried, pinned))) = pairs.find(|(_, (carried, pinned))| carried != pinned) {
            return Err(Error::Invalid(format!("public input {index} is {carried}, but {pinned} was expected")));
        }
        // A ZPiE key may have no constant term. With a sum of infinity, (alpha, beta, infinity) would pass.
        let input_sum = self.input_sum(&inputs);
        if input_sum.is_zero() {
            return Err(Error::Invalid("the public inputs sum to infinity, for which a proof needs no witness".into()));
        }
        Ok(Claim { proof, inputs, input_sum: Some(input_sum) })
    }

    fn input_sum(&self, inputs: &[E::Scalar]) -> Projective<E::G1Config> {
        sum_of_multiples(self.input_points.iter().copied().zip(inputs.iter().copied())) + self.constant_term
    }
}

impl<E: Engine> Claim<E> {
    pub fn public_inputs(&self) -> Vec<PublicInput> {
        self.inputs.iter().map(|input| PublicInput(input.into_bigint())).collect()
    }
}

/// Finds the marks of a setup that was skipped or left unfinished. Gamma alone as the generator is normal.
fn weakness<E: Engine>(key: &DecodedKey<E>) -> Option<String> {
    let is_trivial_pairing = || {
        let (stored, of_generators) =
            (key.alpha_beta_pairing, pairing::<E>(G1::<E>::generator(), G2::<E>::generator()));
        stored.is_one() || stored == of_generators || stored.inverse() == Some(of_generators)
    };
    let weakness = match key.alpha_and_beta {
        Some((alpha, _)) if is_trivial(alpha) => "alpha is the generator or infinity",
        Some((_, beta)) if is_trivial(beta) => "beta is the generator or infinity",
        None if is_trivial_pairing() => "alpha and beta are the generators, or one is infinity",
        _ if is_trivial(key.delta) => "delta is the generator or infinity: the setup had no phase-2 contribution",
        _ if key.gamma.is_zero() => "gamma is infinity",
        _ if equal_up_to_sign(key.gamma, key.delta) => "gamma equals delta",
        Some((_, beta)) if equal_up_to_sign(beta, key.gamma) => "beta equals gamma",
        Some((_, beta)) if equal_up_to_sign(beta, key.delta) => "beta equals delta",
        Some(_) if key.constant_term.is_zero() => "IC[0] is infinity, so the constant 1 is unbound",
        _ => {
            let index = key.input_points.iter().position(AffineRepr::is_zero)?;
            return Some(format!("public input {index} is unbound: its point is infinity, so any value passes"));
        }
    };
    Some(weakness.into())
}

fn is_trivial<P: SWCurveConfig>(point: Affine<P>) -> bool {
    point.is_zero() || equal_up_to_sign(point, P::GENERATOR)
}

fn equal_up_to_sign<P: SWCurveConfig>(left: Affine<P>, right: Affine<P>) -> bool {
    left.x() == right.x()
}
