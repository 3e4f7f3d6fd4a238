//! What one neighbour has made a node do in a round. It is kept by peer, so a new link does not wipe it.

use std::collections::{BTreeSet, VecDeque};

use crate::api::JobId;
use crate::tags::Tag;

#[derive(Default)]
pub(super) struct Account {
    pub pieces: Quota,
    pub jobs: Quota,
    /// Its bundles that await their verdict. Only the first is being verified, so that it takes turns with the other
    /// neighbours, and a forger costs one check.
    pub unchecked: VecDeque<JobId>,
}

/// Bounds requests by the number of devices, which nobody knows. Each request names a tag that, but for
/// repairs, an honest neighbour names only once.
#[derive(Default)]
pub(super) struct Quota {
    /// A prefix tells tags apart well enough.
    proved: BTreeSet<[u8; 8]>,
    admitted: usize,
}

impl Quota {
    /// Twice the requests that may await their verdict.
    const SPARE: usize = 32;

    pub fn admit(&mut self) -> bool {
        let has_room = self.admitted < Self::SPARE + 2 * self.proved.len();
        self.admitted += usize::from(has_room);
        has_room
    }

    /// Only a verified tag earns room. Otherwise a neighbour could make tags up, and hang up before the check.
    pub fn credit(&mut self, tag: &Tag) {
        self.proved.insert(std::array::from_fn(|index| tag[index]));
    }
}
