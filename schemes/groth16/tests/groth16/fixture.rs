//! Keys whose trapdoor is known, so that a test can make a proof of any statement or a key with any flaw.

use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ec::{AffineRepr, CurveGroup};
use ark_ff::PrimeField;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_groth16::export::{Key, Proof};
use shoal_groth16::{Engine, Error, Format, Submission, Verdict, VerifyingKey, ZpieLayout};

pub const BINARY: Format = Format::Zpie(ZpieLayout::Binary);
pub const GMP: Format = Format::Zpie(ZpieLayout::Gmp2023);
pub const TEXT_2021: Format = Format::Zpie(ZpieLayout::Text2021);
pub const TEXT_2023: Format = Format::Zpie(ZpieLayout::Text2023);
pub const FORMATS: [Format; 5] = [Format::Snarkjs, BINARY, GMP, TEXT_2021, TEXT_2023];

pub struct Setup<E: Engine> {
    pub alpha: E::Scalar,
    pub beta: E::Scalar,
    pub gamma: E::Scalar,
    pub delta: E::Scalar,
    pub input_factors: Vec<E::Scalar>,
    random: StdRng,
}

impl<E: Engine> Setup<E> {
    pub fn new(input_count: usize) -> Self {
        let mut random = StdRng::seed_from_u64(input_count as u64);
        let [alpha, beta, gamma, delta] = [(); 4].map(|()| scalar(&mut random));
        let input_factors = (0..=input_count).map(|_| scalar(&mut random)).collect();
        Self { alpha, beta, gamma, delta, input_factors, random }
    }

    pub fn key(&self) -> Key<E> {
        Key {
            alpha: multiple(self.alpha),
            beta: multiple(self.beta),
            gamma: multiple(self.gamma),
            delta: multiple(self.delta),
            input_points: self.input_factors.iter().copied().map(multiple).collect(),
        }
    }

    pub fn prepare(&self, format: Format) -> Result<VerifyingKey, Error> {
        VerifyingKey::from_bytes(&self.key().to_bytes(format))
    }

    pub fn prove(&mut self) -> Proof<E> {
        let inputs = (1..self.input_factors.len()).map(|_| scalar(&mut self.random)).collect();
        self.prove_inputs(inputs)
    }

    pub fn prove_inputs(&mut self, inputs: Vec<E::Scalar>) -> Proof<E> {
        let [a, b]: [E::Scalar; 2] = [(); 2].map(|()| scalar(&mut self.random));
        let terms = self.input_factors[1..].iter().zip(&inputs).map(|(factor, input)| *factor * input);
        let input_sum = self.input_factors[0] + terms.sum::<E::Scalar>();
        let c = (a * b - self.alpha * self.beta - input_sum * self.gamma) / self.delta;
        Proof { a: multiple(a), b: multiple(b), c: multiple(c), inputs }
    }
}

#[derive(Clone)]
pub struct Files {
    pub proof: Vec<u8>,
    pub public: Option<Vec<u8>>,
}

impl Files {
    pub fn new<E: Engine>(proof: &Proof<E>, format: Format) -> Self {
        Self { proof: proof.to_bytes(format), public: (format == Format::Snarkjs).then(|| proof.public_json()) }
    }

    pub fn submission(&self) -> Submission<'_> {
        Submission { proof: &self.proof, public: self.public.as_deref() }
    }

    /// The verdict, which must be the same singly and in a batch.
    pub fn verify(&self, key: &VerifyingKey) -> Verdict {
        let verdict = key.verify(self.submission());
        assert_eq!(key.verify_batch(&[self.submission(); 2]).unwrap(), [verdict.clone(), verdict.clone()]);
        verdict
    }
}

fn scalar<Scalar: PrimeField>(random: &mut StdRng) -> Scalar {
    Scalar::from_le_bytes_mod_order(&random.random::<[u8; 32]>())
}

pub fn multiple<P: SWCurveConfig>(scalar: P::ScalarField) -> Affine<P> {
    (Affine::<P>::generator() * scalar).into_affine()
}

#[track_caller]
pub fn assert_malformed<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let is_match = matches!(&result, Err(error @ Error::Malformed { .. }) if error.to_string().contains(expected));
    assert!(is_match, "expected malformed with {expected:?}, got {result:?}");
}

#[track_caller]
pub fn assert_invalid(verdict: Verdict, expected: &str) {
    let is_match = matches!(&verdict, Err(Error::Invalid(reason)) if reason.contains(expected));
    assert!(is_match, "expected invalid with {expected:?}, got {verdict:?}");
}
