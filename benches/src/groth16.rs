//! Groth16 verification under a prepared key, decoding of the proof included.

use std::time::Duration;

use ark_bls12_381::Bls12_381;
use ark_bn254::Bn254;
use ark_ec::pairing::Pairing;
use ark_ff::{Field, UniformRand};
use ark_groth16::Groth16;
use ark_relations::gr1cs::{ConstraintSynthesizer, ConstraintSystemRef, SynthesisError};
use shoal_groth16::export::{Key, Proof};
use shoal_groth16::{Engine, Format, Submission, VerifyingKey, ZpieLayout};
use shoal_proto::verifier::v1::anchor::Scheme;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{Groth16Anchor, Groth16Evidence};

use crate::figure::{Timing, median_cpu_time};
use crate::scale::Sample;

const BATCH_SIZE: usize = 64;
const ZPIE: Format = Format::Zpie(ZpieLayout::Binary);

/// Times proofs with one full-size public input in ZPiE's current layout, unless the name says otherwise.
pub fn timings() -> Vec<Timing> {
    let timing = |name, measured, peer: Option<u64>, limit: Option<u64>| Timing {
        name,
        measured,
        peer: peer.map(Duration::from_micros),
        limit: limit.map(Duration::from_micros),
    };
    let bn128 = Files::prove::<Bn254>(ZPIE, 1, BATCH_SIZE);
    let snarkjs = Files::prove::<Bn254>(Format::Snarkjs, 3, BATCH_SIZE);
    let bls = Files::prove::<Bls12_381>(ZPIE, 1, BATCH_SIZE);
    vec![
        timing("Groth16 BN128, one proof", bn128.single(), Some(1100), Some(900)),
        timing("Groth16 BN128, per proof in a batch of 64", bn128.batch(0), Some(1100), Some(450)),
        timing("Groth16 BN128, per proof in a batch of 64 with one bad", bn128.batch(1), Some(1100), None),
        timing("Groth16 BN128, per proof in a batch of 64, all bad", bn128.batch(BATCH_SIZE), Some(1100), None),
        timing("Groth16 BN128, one snarkjs proof with 3 inputs", snarkjs.single(), None, Some(900)),
        timing("Groth16 BN128, per snarkjs proof in a batch of 64", snarkjs.batch(0), None, Some(450)),
        timing("Groth16 BN128, preparing a key", median_cpu_time(21, || bn128.prepare()), None, None),
        timing("Groth16 BLS12-381, one proof", bls.single(), Some(1230), None),
        timing("Groth16 BLS12-381, per proof in a batch of 64", bls.batch(0), Some(1230), None),
    ]
}

/// Proofs in snarkjs' format, with full-size inputs.
pub fn sample(input_count: usize, proof_count: usize) -> Sample {
    let Files { key, good, .. } = Files::prove::<Bn254>(Format::Snarkjs, input_count, proof_count);
    let item = |ProofFiles { proof, public }| Evidence::Groth16(Groth16Evidence { proof, public });
    Sample {
        anchor: Scheme::Groth16(Groth16Anchor { key, nonce_input: None }),
        items: good.into_iter().map(item).collect(),
    }
}

/// Knowledge of a square root of each public input.
#[derive(Clone)]
struct SquareRoots<F>(Vec<F>);

impl<F: Field> ConstraintSynthesizer<F> for SquareRoots<F> {
    fn generate_constraints(self, system: ConstraintSystemRef<F>) -> Result<(), SynthesisError> {
        for root in self.0 {
            let square = system.new_input_variable(|| Ok(root.square()))?;
            let root = system.new_witness_variable(|| Ok(root))?;
            system.enforce_r1cs_constraint(|| root.into(), || root.into(), || square.into())?;
        }
        Ok(())
    }
}

struct ProofFiles {
    proof: Vec<u8>,
    public: Option<Vec<u8>>,
}

impl ProofFiles {
    fn submission(&self) -> Submission<'_> {
        Submission { proof: &self.proof, public: self.public.as_deref() }
    }
}

/// A key with different proofs, so that the processor cannot learn the branches of one.
struct Files {
    key: Vec<u8>,
    good: Vec<ProofFiles>,
    bad: Vec<ProofFiles>,
}

impl Files {
    fn prove<E>(format: Format, input_count: usize, proof_count: usize) -> Self
    where
        E: Engine + Pairing<ScalarField = E::Scalar, G1Affine = shoal_groth16::G1<E>, G2Affine = shoal_groth16::G2<E>>,
    {
        let random = &mut ark_std::test_rng();
        let blank = SquareRoots(vec![E::Scalar::ONE; input_count]);
        let proving = Groth16::<E>::generate_random_parameters_with_reduction(blank, random).expect("a sound circuit");
        let write = |proof: &Proof<E>| ProofFiles {
            proof: proof.to_bytes(format),
            public: (format == Format::Snarkjs).then(|| proof.public_json()),
        };
        let (good, bad) = (0..proof_count)
            .map(|_| {
                let roots: Vec<_> = (0..input_count).map(|_| E::Scalar::rand(random)).collect();
                let inputs = roots.iter().map(Field::square).collect();
                let ark_groth16::Proof { a, b, c } =
                    Groth16::<E>::create_random_proof_with_reduction(SquareRoots(roots), &proving, random)
                        .expect("a true statement");
                let proof = Proof::<E> { a, b, c, inputs };
                (write(&proof), write(&Proof { c: a, ..proof }))
            })
            .unzip();
        let ark_groth16::VerifyingKey { alpha_g1, beta_g2, gamma_g2, delta_g2, gamma_abc_g1 } = proving.vk;
        let key =
            Key::<E> { alpha: alpha_g1, beta: beta_g2, gamma: gamma_g2, delta: delta_g2, input_points: gamma_abc_g1 };
        Self { key: key.to_bytes(format), good, bad }
    }

    fn prepare(&self) -> VerifyingKey {
        VerifyingKey::from_bytes(&self.key).expect("a sound key")
    }

    fn single(&self) -> Duration {
        let key = self.prepare();
        let mut proofs = self.good.iter().cycle().map(ProofFiles::submission);
        median_cpu_time(4 * BATCH_SIZE, || key.verify(proofs.next().expect("a cycle")).expect("a valid proof"))
    }

    fn batch(&self, bad_count: usize) -> Duration {
        let key = self.prepare();
        let batch: Vec<_> =
            self.bad[..bad_count].iter().chain(&self.good[bad_count..]).map(ProofFiles::submission).collect();
        let whole = median_cpu_time(11, || {
            let verdicts = key.verify_batch(&batch).expect("a batch within the limit");
            assert_eq!(verdicts.iter().filter(|verdict| verdict.is_err()).count(), bad_count);
        });
        whole / BATCH_SIZE as u32
    }
}
