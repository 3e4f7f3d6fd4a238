//! A Merkle commitment to the low-degree extensions of polynomials.

use plonky2::field::types::Sample;
use plonky2::fri::oracle::SALT_SIZE;
use rayon::prelude::*;

use crate::fft::Domain;
use crate::matrix::Matrix;
use crate::merkle::{Leaves, Path, Tree};
use crate::polynomials::Polynomials;
use crate::{Error, F};

pub(crate) struct Commitment {
    /// The extensions, then the salts if there are any.
    pub(crate) values: Matrix,
    pub(crate) tree: Tree,
    points_per_leaf: usize,
}

impl Commitment {
    /// One point to a leaf. A salted leaf ends in fresh random elements, so that its digest hides the values.
    pub(crate) fn new(domain: &Domain, batches: &[&Polynomials], salted: bool) -> Result<Self, Error> {
        let sources: Vec<_> =
            batches.iter().flat_map(|&batch| (0..batch.count).map(move |index| (batch, index))).collect();
        let mut values = Matrix::new(sources.len() + if salted { SALT_SIZE } else { 0 }, domain.rows)?;
        values.par_columns_mut().enumerate().try_for_each(|(column, blocks)| match sources.get(column) {
            Some(&(batch, index)) => batch.extend_one(domain, index, blocks),
            None => {
                let mut random = rand::rng();
                blocks.as_flattened_mut().fill_with(|| F::sample(&mut random).0);
                Ok(())
            }
        })?;
        Self::to_values(domain, values, 1)
    }

    /// A layer of FRI, whose leaves each hold the points that fold into one.
    pub(crate) fn to_values(domain: &Domain, values: Matrix, points_per_leaf: usize) -> Result<Self, Error> {
        let tree = Tree::new(domain.backend, &leaves(&values, points_per_leaf))?;
        Ok(Self { values, tree, points_per_leaf })
    }

    pub(crate) fn open(&self, leaf: usize, cap_height: usize) -> (Vec<F>, Path) {
        (leaves(&self.values, self.points_per_leaf).get(leaf), self.tree.path(leaf, cap_height))
    }
}

fn leaves(values: &Matrix, points_per_leaf: usize) -> Leaves<'_> {
    let elements = (0..points_per_leaf).flat_map(|point| values.columns().map(move |column| &column[point..]));
    Leaves { elements: elements.collect(), step: points_per_leaf, rows: values.rows() / points_per_leaf }
}
