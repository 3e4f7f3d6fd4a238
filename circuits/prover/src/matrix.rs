//! Working memory, taken from the operating system and given straight back.
//!
//! The allocator would keep freed pages, with the witness in them. Mapping them ourselves also allows huge pages,
//! which cost a fraction of the faults.

use memmap2::MmapMut;
use rayon::prelude::*;

use crate::Error;
use crate::lanes::Block;

const HUGE_PAGE: usize = 2 << 20;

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
        let bytes = columns * stride * size_of::<Block>();
        let mapped = if bytes >= HUGE_PAGE / 4 { bytes.next_multiple_of(HUGE_PAGE) } else { bytes };
        let memory = MmapMut::map_anon(mapped).map_err(Error::Memory)?;
        // Only a hint: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self { memory, columns, rows, stride })
    }

    pub(crate) fn width(&self) -> usize {
        self.columns
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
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

    pub(crate) fn par_columns_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [Block]> {
        let rows = self.rows;
        let blocks = &mut bytemuck::cast_slice_mut(&mut self.memory)[..self.columns * self.stride];
        blocks.par_chunks_mut(self.stride).with_max_len(1).map(move |column| &mut column[..rows])
    }
}
