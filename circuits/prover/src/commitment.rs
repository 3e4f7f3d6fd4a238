//! A Merkle commitment to the low-degree extensions of polynomials, one point to a leaf.

use plonky2::field::goldilocks_field::GoldilocksField;
use plonky2::field::types::Sample;
use plonky2::fri::oracle::SALT_SIZE;
use rayon::prelude::*;

use crate::fft::{COSETS, Domain, Points};
use crate::matrix::Matrix;
use crate::merkle::{Path, Strided, Tree};
use crate::polynomials::{Polynomials, Powers};
use crate::workspace::Workspace;
use crate::{Error, F};

pub(crate) struct Commitment {
    /// A leaf holds these batches one after the other.
    pub(crate) batches: Vec<Polynomials>,
    pub(crate) tree: Tree,
    /// Fresh random elements that end each leaf, so that its digest hides it. A column for each of them.
    pub(crate) salts: Option<Matrix>,
}

impl Commitment {
    pub(crate) fn new<const BATCHES: usize>(
        domain: &Domain,
        workspace: &mut Workspace,
        batches: [Polynomials; BATCHES],
        salted: bool,
    ) -> Result<Self, Error> {
        let salts = salted.then(|| draw_salts(domain)).transpose()?;
        let mut tree = Tree::blank(domain.rows)?;
        for coset in 0..COSETS {
            let values = workspace.evaluate(domain, Points::Coset(coset), batches.each_ref())?;
            let salts = salts.iter().flat_map(Matrix::columns);
            let salts = salts.map(|blocks| Strided { blocks: &blocks[coset * domain.tiles()..], step: 1 });
            let leaves: Vec<_> = values.into_iter().flat_map(|values| values.strided()).chain(salts).collect();
            tree.hash_coset(domain.backend, coset, &leaves);
        }
        tree.hash_inner_nodes(domain.backend);
        Ok(Self { batches: batches.into(), tree, salts })
    }

    /// These leaves, each with its path. The polynomials are evaluated afresh at their points.
    pub(crate) fn open(&self, domain: &Domain, leaves: &[usize], cap_height: usize) -> Vec<(Vec<F>, Path)> {
        let pairs = leaves.chunks(2).map(|pair| [pair[0], pair[pair.len() - 1]].map(|leaf| domain.point(leaf)));
        let powers: Vec<_> = pairs.map(Powers::of_both).collect();
        let values: Vec<_> = self.batches.iter().flat_map(|batch| batch.evaluate(domain.backend, &powers)).collect();
        let opened = leaves.iter().enumerate().map(|(query, &leaf)| {
            let (coset, position) = (leaf / domain.rows, leaf % domain.rows);
            let salts = self.salts.iter().flat_map(Matrix::columns);
            let salts = salts.map(|blocks| GoldilocksField(blocks[coset * domain.tiles()..].as_flattened()[position]));
            (values.iter().map(|values| values[query]).chain(salts).collect(), self.tree.path(leaf, cap_height))
        });
        opened.collect()
    }
}

fn draw_salts(domain: &Domain) -> Result<Matrix, Error> {
    let mut salts = Matrix::new(SALT_SIZE, COSETS * domain.tiles())?;
    salts.par_columns_mut().for_each(|blocks| {
        let mut random = rand::rng();
        blocks.as_flattened_mut().fill_with(|| F::sample(&mut random).0);
    });
    Ok(salts)
}
