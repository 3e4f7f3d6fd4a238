//! A node's result: disjoint bundles, where the greater of two that overlap wins.
//!
//! Every node applies the same order, so nodes that exchange their parts end with the same list.

use crate::tags::{Bundle, PartId};

#[derive(Clone)]
pub(crate) struct Part<B> {
    pub id: PartId,
    pub bundle: B,
}

impl<B: Bundle> Part<B> {
    pub fn new(bundle: B) -> Self {
        Self { id: PartId::of(&bundle), bundle }
    }

    pub fn len(&self) -> usize {
        self.id.count as usize
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        // Where nobody merges there are thousands of single tags, and their ids decide without a memory access.
        if self.id.count == 1 && other.id.count == 1 {
            return self.id.digest == other.id.digest;
        }
        self.bundle.tags().overlaps(other.bundle.tags())
    }
}

pub(crate) struct Selection<B> {
    /// Greatest first.
    parts: Vec<Part<B>>,
    pub count: usize,
    /// Lets neighbours see that they agree. Only the schedule relies on it.
    pub checksum: u128,
}

#[derive(PartialEq)]
pub(crate) enum Insertion {
    Refused,
    /// Every tag that was in the result still is.
    Grew,
    /// A displaced part had tags that the new one lacks.
    LeftHoles,
}

impl<B: Bundle> Selection<B> {
    pub fn new() -> Self {
        Self { parts: Vec::new(), count: 0, checksum: 0 }
    }

    pub fn parts(&self) -> &[Part<B>] {
        &self.parts
    }

    /// Smallest first.
    pub fn mergeable(&self) -> impl Iterator<Item = &Part<B>> {
        self.parts.iter().rev().filter(|part| part.id.mergeable)
    }

    pub fn could_shrink(&self) -> bool {
        self.mergeable().nth(1).is_some()
    }

    fn position(&self, id: &PartId) -> Result<usize, usize> {
        self.parts.binary_search_by(|part| id.cmp(&part.id))
    }

    pub fn get(&self, id: &PartId) -> Option<&Part<B>> {
        self.position(id).ok().map(|index| &self.parts[index])
    }

    /// Where the part would go, unless it is there already or a greater one overlaps it.
    fn slot(&self, part: &Part<B>) -> Option<usize> {
        self.position(&part.id).err().filter(|slot| !self.parts[..*slot].iter().any(|greater| greater.overlaps(part)))
    }

    pub fn would_take(&self, part: &Part<B>) -> bool {
        self.slot(part).is_some()
    }

    pub fn insert(&mut self, part: &Part<B>) -> Insertion {
        let Some(slot) = self.slot(part) else { return Insertion::Refused };
        let mut insertion = Insertion::Grew;
        for displaced in self.parts.extract_if(slot.., |lesser| lesser.overlaps(part)) {
            self.count -= displaced.len();
            self.checksum ^= checksum(&displaced.id);
            if !displaced.bundle.tags().is_subset(part.bundle.tags()) {
                insertion = Insertion::LeftHoles;
            }
        }
        self.count += part.len();
        self.checksum ^= checksum(&part.id);
        self.parts.insert(slot, part.clone());
        insertion
    }
}

fn checksum(id: &PartId) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|index| id.digest[index])) ^ u128::from(id.mergeable)
}
