use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use shoal_swarm::{PartId, RepeatedTag, Tag, TagSet};

use crate::harness::proof;

#[test]
fn set_operations_match_the_standard_library() {
    for seed in 0..2000 {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        // Tags that differ only in their first or last byte exercise both halves of the comparison.
        let [one, other]: [BTreeSet<Tag>; 2] = std::array::from_fn(|_| {
            let size = 1 << random.random_range(0..9);
            let tag = |_| std::array::from_fn(|index| if index % 31 == 0 { random.random_range(0..12) } else { 7 });
            (1..size).map(tag).collect()
        });
        let [left, right] = [&one, &other].map(|tags| TagSet::new(tags.iter().rev().copied()).unwrap());
        assert_eq!(left.overlaps(&right), !one.is_disjoint(&other), "seed {seed}");
        assert_eq!(left.is_subset(&right), one.is_subset(&other), "seed {seed}");
        assert_eq!(left.digest() == right.digest(), one == other, "seed {seed}");
        assert!(one.iter().all(|tag| right.contains(tag) == other.contains(tag)), "seed {seed}");
        let union = one.is_disjoint(&other).then(|| one.union(&other).copied().collect::<Vec<_>>());
        assert_eq!(left.union(&right).ok().map(|union| union.as_slice().to_vec()), union, "seed {seed}");
    }
}

#[test]
fn a_repeated_tag_is_refused() {
    assert_eq!(TagSet::new([[1; 32], [2; 32], [1; 32]]), Err(RepeatedTag));
}

#[test]
fn debug_output_shows_no_tag() {
    let bundle = proof([171, 205]);
    assert_eq!(format!("{:?} {:?}", bundle.tags, PartId::of(&bundle)), "TagSet(2 tags) PartId(2 tags)");
}
