//! Working memory, taken from the operating system and given straight back.
//!
//! The allocator would keep freed pages, with the witness in them.

use memmap2::{Advice, MmapMut};
use rayon::prelude::*;

use crate::Error;
use crate::lanes::Block;

/// Columns of blocks, zero at first.
pub(crate) struct Matrix {
    memory: MmapMut,
    columns: usize,
    rows: usize,
    stride: usize,
}

impl Matrix {
    pub(crate) fn new(columns: usize, rows: usize) -> Result<Self, Error> {
        // Without the spare block, a row's blocks would all compete for one cache set.
        let stride = rows + usize::from(columns > 1);
        let memory = MmapMut::map_anon(columns * stride * size_of::<Block>()).map_err(Error::Memory)?;
        Ok(Self { memory, columns, rows, stride })
    }

    /// Takes the page faults now, on this core. Huge pages would avoid them, but are slower on some virtual machines.
    pub(crate) fn fault_in(&self) {
        // A kernel that refuses takes them later.
        let _ = self.memory.advise(Advice::PopulateWrite);
    }

    pub(crate) fn width(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub(crate) fn column(&self, index: usize) -> &[Block] {
        &bytemuck::cast_slice(&self.memory)[index * self.stride..][..self.rows]
    }

    pub(crate) fn column_mut(&mut self, index: usize) -> &mut [Block] {
        &mut bytemuck::cast_slice_mut(&mut self.memory)[index * self.stride..][..self.rows]
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &[Block]> {
        (0..self.columns).map(|index| self.column(index))
    }

    /// Bands of `height` rows, each with its part of every column.
    pub(crate) fn bands_mut(&mut self, height: usize) -> Vec<Vec<&mut [Block]>> {
        let mut bands: Vec<_> = (0..self.rows.div_ceil(height)).map(|_| Vec::with_capacity(self.columns)).collect();
        for column in bytemuck::cast_slice_mut(&mut self.memory).chunks_mut(self.stride) {
            for (band, part) in bands.iter_mut().zip(column[..self.rows].chunks_mut(height)) {
                band.push(part);
            }
        }
        bands
    }

    pub(crate) fn par_columns_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [Block]> {
        let rows = self.rows;
        let blocks = &mut bytemuck::cast_slice_mut(&mut self.memory)[..self.columns * self.stride];
        blocks.par_chunks_mut(self.stride).with_max_len(1).map(move |column| &mut column[..rows])
    }
}
