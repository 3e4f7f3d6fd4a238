//! FRI, which shows that the opened values belong to the committed polynomials.

use plonky2::field::extension::quadratic::QuadraticExtension;
use plonky2::field::polynomial::PolynomialCoeffs;
use plonky2::field::types::{Field, PrimeField64};
use plonky2::fri::FriParams;
use plonky2::fri::proof::{FriInitialTreeProof, FriProof, FriQueryRound, FriQueryStep};
use plonky2::hash::poseidon::{PoseidonHash, SPONGE_RATE};
use rayon::prelude::*;

use crate::commitment::Commitment;
use crate::fft::Domain;
use crate::lanes::Backend;
use crate::polynomials::{Polynomials, Weights};
use crate::poseidon::{WIDTH, permute_batch_on};
use crate::{Circuit, D, Error, Extension, F, Transcript};

/// Proves that the polynomial with these `coefficients` has low degree, and opens the commitments that it came from.
pub(crate) fn prove(
    circuit: &Circuit,
    domain: &Domain,
    commitments: &[&Commitment],
    mut coefficients: Vec<Extension>,
    transcript: &mut Transcript,
) -> Result<FriProof<F, PoseidonHash, D>, Error> {
    let FriParams { config, reduction_arity_bits, .. } = &circuit.common().fri_params;
    let mut layers = Vec::new();
    let mut caps = Vec::new();
    for arity_bits in reduction_arity_bits {
        let parts = Polynomials::from_coefficients(D, coefficients.len(), |part, degree| coefficients[degree].0[part])?;
        let layer = Commitment::to_values(domain, parts.extend(domain)?, 1 << arity_bits)?;
        let cap = layer.tree.cap(config.cap_height);
        transcript.observe_cap(&cap);
        let challenge = transcript.get_extension_challenge::<D>();
        let fold = |chunk: &[Extension]| chunk.iter().rfold(Extension::ZERO, |sum, &term| sum * challenge + term);
        coefficients = coefficients.chunks_exact(1 << arity_bits).map(fold).collect();
        layers.push(layer);
        caps.push(cap);
    }
    transcript.observe_extension_elements::<D>(&coefficients);

    let pow_witness = grind(domain.backend, transcript, config.proof_of_work_bits)?;
    transcript.observe_element(pow_witness);
    transcript.get_challenge();

    let points = circuit.common().lde_size() as u64;
    let challenges = transcript.get_n_challenges(config.num_query_rounds);
    let leaves: Vec<_> = challenges.iter().map(|challenge| (challenge.to_canonical_u64() % points) as usize).collect();
    let rounds = leaves.iter().zip(fixed_leaves(circuit, domain, &leaves)).map(|(&leaf, fixed)| {
        let mut evals_proofs = vec![(fixed, circuit.fixed_tree.path(leaf, config.cap_height))];
        evals_proofs.extend(commitments.iter().map(|commitment| commitment.open(leaf, config.cap_height)));
        let mut leaf = leaf;
        let steps = layers.iter().zip(reduction_arity_bits).map(|(layer, arity_bits)| {
            leaf >>= arity_bits;
            let (parts, merkle_proof) = layer.open(leaf, config.cap_height);
            FriQueryStep { evals: parts.as_chunks().0.iter().copied().map(QuadraticExtension).collect(), merkle_proof }
        });
        FriQueryRound { initial_trees_proof: FriInitialTreeProof { evals_proofs }, steps: steps.collect() }
    });
    Ok(FriProof {
        commit_phase_merkle_caps: caps,
        query_round_proofs: rounds.collect(),
        final_poly: PolynomialCoeffs::new(coefficients),
        pow_witness,
    })
}

/// The circuit's own polynomials at the queried leaves. Evaluating a few points is cheaper than keeping them all.
fn fixed_leaves(circuit: &Circuit, domain: &Domain, leaves: &[usize]) -> Vec<Vec<F>> {
    let pairs = leaves.par_chunks(2).flat_map_iter(|pair| {
        let points = [pair[0], pair[pair.len() - 1]].map(|leaf| domain.point(leaf));
        let powers = Weights::powers_of_both(points, domain.rows);
        let values = [&circuit.constants, &circuit.labels].map(|batch| batch.weigh(domain.backend, &powers)).concat();
        (0..pair.len()).map(move |which| values.iter().map(|both| both[which]).collect())
    });
    pairs.collect()
}

/// Finds an element after which the transcript's next challenge begins with `zero_bits` zeros.
fn grind(backend: Backend, transcript: &Transcript, zero_bits: u32) -> Result<F, Error> {
    const BATCH: usize = 128;

    let pending = transcript.input_buffer();
    let mut state = [F::ZERO; WIDTH];
    state.copy_from_slice(transcript.sponge_state().as_ref());
    state[..pending.len()].copy_from_slice(pending);
    let found = (0..u32::MAX).into_par_iter().find_map_any(|batch| {
        let candidate = |index: usize| F::from_canonical_u64(u64::from(batch) * BATCH as u64 + index as u64);
        let mut states = [state; BATCH];
        for (index, state) in states.iter_mut().enumerate() {
            state[pending.len()] = candidate(index);
        }
        permute_batch_on(backend, &mut states);
        states.iter().position(|state| state[SPONGE_RATE - 1].0.leading_zeros() >= zero_bits).map(candidate)
    });
    found.ok_or(Error::UnluckyChallenge)
}
