//! FRI, which shows that the opened values belong to the committed polynomials.

use plonky2::field::extension::quadratic::QuadraticExtension;
use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::polynomial::PolynomialCoeffs;
use plonky2::field::types::{Field, PrimeField64};
use plonky2::fri::FriParams;
use plonky2::fri::proof::{FriInitialTreeProof, FriProof, FriQueryRound, FriQueryStep};
use plonky2::hash::poseidon::PoseidonHash;
use rayon::prelude::*;

use crate::commitment::Commitment;
use crate::fft::{COSETS, Domain, Points};
use crate::lanes::BLOCK;
use crate::matrix::Matrix;
use crate::merkle::{Strided, Tree};
use crate::polynomials::Polynomials;
use crate::proof_of_work::grind;
use crate::workspace::Workspace;
use crate::{D, Error, Extension, F, Transcript};

/// Proves that the polynomial with these `coefficients` has low degree, and opens the commitments that it came from.
pub(crate) fn prove(
    parameters: &FriParams,
    domain: &Domain,
    mut workspace: Workspace,
    commitments: &[&Commitment],
    mut coefficients: Vec<Extension>,
    transcript: &mut Transcript,
) -> Result<FriProof<F, PoseidonHash, D>, Error> {
    let FriParams { config, reduction_arity_bits, .. } = parameters;
    let mut layers = Vec::new();
    let mut caps = Vec::new();
    for arity_bits in reduction_arity_bits {
        let layer = Layer::new(domain, &mut workspace, &coefficients, 1 << arity_bits)?;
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

    let points = parameters.lde_size() as u64;
    let challenges = transcript.get_n_challenges(config.num_query_rounds);
    let leaves: Vec<_> = challenges.iter().map(|challenge| (challenge.to_canonical_u64() % points) as usize).collect();
    let opened: Vec<_> =
        commitments.par_iter().map(|commitment| commitment.open(domain, &leaves, config.cap_height)).collect();
    let rounds = leaves.iter().enumerate().map(|(query, &leaf)| {
        let evals_proofs = opened.iter().map(|leaves| leaves[query].clone()).collect();
        let steps = layers.iter().scan(leaf, |leaf, layer| {
            *leaf /= layer.arity;
            Some(layer.open(*leaf, config.cap_height))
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

/// A commitment to one folded polynomial. Each leaf holds the points that fold into one.
struct Layer {
    /// Position by position, both parts of the value, with one coset in each lane.
    values: Matrix,
    arity: usize,
    tree: Tree,
}

impl Layer {
    fn new(
        domain: &Domain,
        workspace: &mut Workspace,
        coefficients: &[Extension],
        arity: usize,
    ) -> Result<Self, Error> {
        let rows = coefficients.len();
        let parts = Polynomials::from_coefficients(D, rows, |part, degree| coefficients[degree].0[part])?;
        let jobs: [_; COSETS] = std::array::from_fn(|coset| (parts.groups.column(0), Points::Coset(coset)));
        workspace.evaluate_groups(domain, &jobs)?;
        let mut values = Matrix::new(1, rows * D)?;
        for (index, block) in values.column_mut(0).iter_mut().enumerate() {
            let (position, part) = (index / D, index % D);
            *block = std::array::from_fn(|coset| workspace.column(coset)[position / BLOCK][part][position % BLOCK]);
        }
        let step = arity * D;
        let leaves: Vec<_> = (0..step).map(|word| Strided { blocks: &values.column(0)[word..], step }).collect();
        let tree = Tree::new(domain.backend, rows / arity, &leaves)?;
        Ok(Self { values, arity, tree })
    }

    fn open(&self, leaf: usize, cap_height: usize) -> FriQueryStep<F, PoseidonHash, D> {
        let positions = self.values.column(0).as_chunks::<D>().0;
        let (coset, first) = (leaf * self.arity / positions.len(), leaf * self.arity % positions.len());
        let value = |parts: &[[u64; COSETS]; D]| QuadraticExtension(parts.map(|block| GoldilocksField(block[coset])));
        let evals = positions[first..first + self.arity].iter().map(value).collect();
        FriQueryStep { evals, merkle_proof: self.tree.path(leaf, cap_height) }
    }
}
