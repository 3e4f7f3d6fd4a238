//! The values of polynomials on one coset at a time.
//!
//! No whole low-degree extension is ever held. Evaluating twice costs less than the page faults for keeping it, and
//! takes a fraction of the memory.

use rayon::prelude::*;

use crate::Error;
use crate::fft::{Domain, Points};
use crate::lanes::{BLOCK, Block, Tile};
use crate::matrix::Matrix;
use crate::merkle::Strided;
use crate::polynomials::Polynomials;

/// A column of tiles for each group of eight polynomials. Every stage of a proof uses the same one.
pub(crate) struct Workspace(Matrix);

/// One batch of polynomials in the workspace.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    workspace: &'a Workspace,
    first_group: usize,
    pub(crate) count: usize,
}

impl Workspace {
    /// Room for batches of these sizes together.
    pub(crate) fn new(domain: &Domain, counts: &[usize]) -> Result<Self, Error> {
        let groups: usize = counts.iter().map(|count| count.div_ceil(BLOCK)).sum();
        Matrix::new(groups.max(BLOCK), domain.tiles() * BLOCK).inspect(Matrix::fault_in).map(Self)
    }

    pub(crate) fn evaluate<const BATCHES: usize>(
        &mut self,
        domain: &Domain,
        points: Points,
        batches: [&Polynomials; BATCHES],
    ) -> Result<[Values<'_>; BATCHES], Error> {
        let jobs: Vec<_> =
            batches.iter().flat_map(|batch| batch.groups.columns()).map(|group| (group, points)).collect();
        self.evaluate_groups(domain, &jobs)?;
        let mut next_group = 0;
        Ok(batches.map(|batch| {
            let first_group = next_group;
            next_group += batch.groups.width();
            Values { workspace: self, first_group, count: batch.count }
        }))
    }

    /// Evaluates each job's coefficients into the column of the same index.
    pub(crate) fn evaluate_groups(&mut self, domain: &Domain, jobs: &[(&[Block], Points)]) -> Result<(), Error> {
        let columns = self.0.par_columns_mut().take(jobs.len()).zip_eq(jobs);
        columns.try_for_each(|(values, &(group, points))| domain.evaluate(group, points, values.as_chunks_mut().0))
    }

    #[inline(always)]
    pub(crate) fn column(&self, index: usize) -> &[Tile] {
        self.0.column(index).as_chunks().0
    }
}

impl<'a> Values<'a> {
    /// Up to eight polynomials, from `8 * group` on, at the positions of one tile.
    #[inline(always)]
    pub(crate) fn group(self, group: usize, tile: usize) -> &'a [Block] {
        &self.workspace.column(self.first_group + group)[tile][..BLOCK.min(self.count - group * BLOCK)]
    }

    #[inline(always)]
    pub(crate) fn group_if_any(self, group: usize, tile: usize) -> &'a [Block] {
        if group * BLOCK >= self.count {
            return &[];
        }
        self.workspace.column(self.first_group + group).get(tile).map_or(&[], |tile| tile)
    }

    #[inline(always)]
    pub(crate) fn get(self, index: usize, tile: usize) -> &'a Block {
        &self.group(index / BLOCK, tile)[index % BLOCK]
    }

    pub(crate) fn strided(self) -> impl Iterator<Item = Strided<'a>> {
        (0..self.count).map(move |index| {
            let blocks = self.workspace.column(self.first_group + index / BLOCK).as_flattened();
            Strided { blocks: &blocks[index % BLOCK..], step: BLOCK }
        })
    }
}
