//! Tag sets, and what the protocol needs to know of a bundle.

use std::fmt;
use std::sync::{Arc, OnceLock};

/// A device's pseudonym for one round.
pub type Tag = [u8; 32];

/// A cheaply cloned handle to a proof for some set of devices.
pub trait Bundle: Clone {
    /// The tags that the bundle claims.
    fn tags(&self) -> &TagSet;

    /// False for several bundles joined into one file, which count but cannot be the input of a merge.
    fn is_mergeable(&self) -> bool {
        true
    }
}

/// A list of tags names one of them twice.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a tag is listed twice")]
pub struct RepeatedTag;

/// An immutable set of tags. Clones share one allocation, and `Debug` shows only the size.
#[derive(Clone)]
pub struct TagSet(Arc<Shared>);

struct Shared {
    ascending: Box<[Tag]>,
    digest: OnceLock<[u8; 32]>,
}

impl TagSet {
    /// The set of these tags, which may come in any order.
    pub fn new(tags: impl IntoIterator<Item = Tag>) -> Result<Self, RepeatedTag> {
        let mut tags: Vec<Tag> = tags.into_iter().collect();
        // The stable sort merges runs that are already ascending in linear time, which `union` relies on.
        tags.sort();
        if tags.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(RepeatedTag);
        }
        Ok(Self::from_ascending(tags.into()))
    }

    pub fn single(tag: Tag) -> Self {
        Self::from_ascending([tag].into())
    }

    fn from_ascending(ascending: Box<[Tag]>) -> Self {
        Self(Arc::new(Shared { ascending, digest: OnceLock::new() }))
    }

    /// The tags in ascending order.
    pub fn as_slice(&self) -> &[Tag] {
        &self.0.ascending
    }

    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    pub fn is_empty(&self) -> bool {
        self.as_slice().is_empty()
    }

    pub fn contains(&self, tag: &Tag) -> bool {
        self.as_slice().binary_search(tag).is_ok()
    }

    /// The union of two sets, unless they overlap.
    pub fn union(&self, other: &Self) -> Result<Self, RepeatedTag> {
        Self::new(self.as_slice().iter().chain(other.as_slice()).copied())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (small, large) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        small.found_in(large).any(|found| found)
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.len() <= other.len() && self.found_in(other).all(|found| found)
    }

    /// Whether each tag is in `other`. Galloping makes this quick for equal and for very unequal sizes.
    fn found_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = bool> + 'a {
        let mut rest = other.as_slice();
        self.as_slice().iter().map(move |tag| {
            let mut reach = 1;
            while reach < rest.len() && precedes(&rest[reach - 1], tag) {
                reach *= 2;
            }
            let skipped = rest[..reach.min(rest.len())].partition_point(|candidate| precedes(candidate, tag));
            rest = &rest[skipped..];
            rest.first() == Some(tag)
        })
    }

    /// A collision-resistant hash of the set, computed once for all clones.
    pub fn digest(&self) -> [u8; 32] {
        *self.0.digest.get_or_init(|| blake3::derive_key("shoal swarm tag set v1", self.as_slice().as_flattened()))
    }
}

/// `left < right`, nearly always decided by one comparison of words.
fn precedes(left: &Tag, right: &Tag) -> bool {
    let word = |tag: &Tag| u64::from_be_bytes(std::array::from_fn(|index| tag[index]));
    word(left).cmp(&word(right)).then_with(|| left.cmp(right)).is_lt()
}

impl PartialEq for TagSet {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.as_slice() == other.as_slice()
    }
}

impl Eq for TagSet {}

impl fmt::Debug for TagSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "TagSet({} tags)", self.len())
    }
}

/// Names a bundle by its tags. The order is the one in which overlapping bundles win: the greatest does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId {
    pub count: u32,
    pub mergeable: bool,
    pub digest: [u8; 32],
}

impl PartId {
    pub fn of(bundle: &impl Bundle) -> Self {
        let tags = bundle.tags();
        let count = u32::try_from(tags.len()).unwrap_or(u32::MAX);
        Self { count, mergeable: bundle.is_mergeable(), digest: tags.digest() }
    }
}

// The digest of a single tag would identify it as well as the tag does.
impl fmt::Debug for PartId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "PartId({} tags)", self.count)
    }
}
