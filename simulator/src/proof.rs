//! What stands in for a bundle.

use shoal_swarm::{Bundle, TagSet};

/// Real tags, with a flag in place of the proof.
#[derive(Clone, Debug)]
pub struct Proof {
    pub tags: TagSet,
    pub round: u64,
    /// False for a forgery.
    pub genuine: bool,
}

impl Proof {
    pub fn is_valid_in(&self, round: u64) -> bool {
        self.genuine && self.round == round
    }
}

impl Bundle for Proof {
    fn tags(&self) -> &TagSet {
        &self.tags
    }
}
