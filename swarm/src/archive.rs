//! Every verified bundle that a node has owned in this round. Overlapping bundles cannot be merged, so
//! whatever the result lacks is made up from these.

use crate::selection::Part;
use crate::tags::{Bundle, PartId};

/// A piece comes back when the root moves. One that keeps coming back is a replay, or is going in circles.
const MAX_VISITS: u8 = 8;

pub(crate) struct Archive<P, B> {
    /// Greatest first.
    entries: Vec<Entry<P, B>>,
    /// Rises whenever there may be something new to publish.
    pub version: u64,
}

struct Entry<P, B> {
    part: Part<B>,
    custody: Custody<P>,
    visits: u8,
}

/// Who answers for a bundle reaching the root.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Custody<P> {
    /// This node, which holds it or has merged it into another.
    Here,
    Neighbour(P),
    /// Nobody, as far as this node knows.
    Astray,
}

impl<P: Ord + Copy, B: Bundle> Archive<P, B> {
    pub fn new() -> Self {
        Self { entries: Vec::new(), version: 0 }
    }

    fn position(&self, id: &PartId) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| id.cmp(&entry.part.id))
    }

    pub fn contains(&self, id: &PartId) -> bool {
        self.position(id).is_ok()
    }

    pub fn record(&mut self, part: &Part<B>, custody: Custody<P>) {
        self.version += 1;
        match self.position(&part.id) {
            Ok(index) => self.entries[index].custody = custody,
            Err(index) => self.entries.insert(index, Entry { part: part.clone(), custody, visits: 0 }),
        }
    }

    /// The verified copy of a piece that left this node and has come back, if it should travel on.
    pub fn take_back(&mut self, id: &PartId) -> Option<Part<B>> {
        let index = self.position(id).ok()?;
        let entry = &mut self.entries[index];
        if entry.custody == Custody::Here || entry.visits == MAX_VISITS {
            return None;
        }
        entry.visits += 1;
        Some(entry.part.clone())
    }

    pub fn link_down(&mut self, peer: P) {
        for entry in self.entries.iter_mut().filter(|entry| entry.custody == Custody::Neighbour(peer)) {
            entry.custody = Custody::Astray;
            self.version += 1;
        }
    }

    /// Greatest first.
    pub fn parts(&self, only_astray: bool) -> impl Iterator<Item = &Part<B>> {
        self.entries
            .iter()
            .filter(move |entry| !only_astray || entry.custody == Custody::Astray)
            .map(|entry| &entry.part)
    }

    pub fn largest(&self) -> usize {
        self.entries.first().map_or(0, |entry| entry.part.len())
    }
}
