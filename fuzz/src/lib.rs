//! Fuzz targets for Shoal's parsers. `docs/fuzzing.md` says how to run them.
//!
//! A [`Target`] is a list of [`Parser`]s, and the first byte of an input picks one. A parser's check panics when a
//! property does not hold.

mod bundles;
mod credentials;
mod edges;
mod epid;
mod groth16;
mod plugin;
mod reflow;
mod site;
mod text;
mod wire;
mod workshop;

use std::path::Path;
use std::rc::Rc;

use crate::workshop::Workshop;

type Build = fn(&Rc<Workshop>) -> Vec<Parser>;

const TARGETS: [(&str, Build); 9] = [
    ("wire", wire::parsers),
    ("bundles", bundles::parsers),
    ("credentials", credentials::parsers),
    ("plugin", plugin::parsers),
    ("groth16", groth16::parsers),
    ("epid", epid::parsers),
    ("reflow", reflow::parsers),
    ("edges", edges::parsers),
    ("text", text::parsers),
];

/// Returns whether the input was accepted.
type Check = Box<dyn Fn(&[u8]) -> bool>;

pub struct Parser {
    pub name: String,
    pub runs: u64,
    pub accepted: u64,
    seeds: Vec<Vec<u8>>,
    check: Check,
}

impl Parser {
    /// Every seed must be accepted, or the fuzzer would never get past the outer checks.
    fn new(
        name: impl Into<String>,
        seeds: impl IntoIterator<Item = impl AsRef<[u8]>>,
        check: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        let (name, seeds) = (name.into(), Vec::from_iter(seeds.into_iter().map(|seed| seed.as_ref().to_vec())));
        for (index, seed) in seeds.iter().enumerate() {
            assert!(check(seed), "{name} refuses its seed {index}; if a format has changed, delete target/fuzz");
        }
        Self { name, runs: 0, accepted: 0, seeds, check: Box::new(check) }
    }
}

pub struct Target {
    pub parsers: Vec<Parser>,
    _workshop: Rc<Workshop>,
}

impl Target {
    pub fn names() -> [&'static str; TARGETS.len()] {
        TARGETS.map(|(name, _)| name)
    }

    /// Random keys, and what was made with them, stay in the folder `kept`, so that an input means the same next time.
    pub fn new(name: &str, kept: &Path) -> Option<Self> {
        let (_, build) = TARGETS.iter().find(|(known, _)| *known == name)?;
        let workshop = Rc::new(Workshop::new(kept));
        Some(Self { parsers: build(&workshop), _workshop: workshop })
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let numbered = self.parsers.iter().zip(0u8..);
        numbered
            .flat_map(|(parser, number)| parser.seeds.iter().map(move |seed| [&[number], &seed[..]].concat()))
            .collect()
    }

    pub fn run(&mut self, input: &[u8]) {
        if let [number, input @ ..] = input
            && let Some(parser) = self.parsers.get_mut(usize::from(*number))
        {
            parser.runs += 1;
            parser.accepted += u64::from((parser.check)(input));
        }
    }
}

/// Runs `property` on what was accepted, and returns whether anything was.
fn if_accepted<T, E>(outcome: Result<T, E>, property: impl FnOnce(T)) -> bool {
    outcome.map(property).is_ok()
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const MUTATIONS: u64 = 60;

    fn mutate(input: &mut Vec<u8>, random: &mut StdRng) {
        let start = random.random_range(1..input.len());
        let end = input.len().min(start + [1, 4, 32, 100].choose(random).unwrap());
        match random.random_range(0..7) {
            0 => input.truncate(start),
            1 => drop(input.drain(start..end)),
            2 => input.extend_from_within(start..end),
            3 => input[start..end].fill(*[0, 0xff, b'0', b'9', b'A'].choose(random).unwrap()),
            4 => input.insert(start, *b"\n -0\"[]{,=\\".choose(random).unwrap()),
            _ => input[start] ^= 1 << random.random_range(0..8),
        }
    }

    #[test]
    fn every_target_survives_mutations_of_its_seeds() {
        let kept = tempfile::tempdir().unwrap();
        for name in Target::names() {
            let mut target = Target::new(name, kept.path()).unwrap();
            for (number, intact) in target.seeds().iter().enumerate() {
                for seed in 0..MUTATIONS {
                    let mut input = intact.clone();
                    mutate(&mut input, &mut StdRng::seed_from_u64(seed));
                    let outcome = catch_unwind(AssertUnwindSafe(|| target.run(&input)));
                    assert!(outcome.is_ok(), "{name}, input {number}, seed {seed}: {}", input.escape_ascii());
                }
            }
            for Parser { name: parser, runs, accepted, .. } in &target.parsers {
                assert!(accepted < runs, "{name}: {parser} refused nothing");
            }
        }
    }
}
