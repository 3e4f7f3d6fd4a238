//! The map from tags to the prime-order group (the paper's H, IV-B).
//!
//! A tag and a counter hash to a whole x. The first counter whose x is on the curve is taken, with the y whose norm is even,
//! and that point is doubled. Nobody knows a relation between the images of two tags, so no other list has the same sum.

use plonky2::field::types::Field;
use rayon::prelude::*;
use shoal_attest::hashing::Domain;
use shoal_prover::F;

use super::{Point, Projective, Quintic};
use crate::sponge;

const BATCH: usize = 64;

/// A tag's point before it is doubled, and the counter that gave it.
#[derive(Clone, Copy)]
pub struct Lift {
    pub counter: F,
    pub point: Projective,
}

/// Lifts each input at its first counter from `first_counter` on. The results are in no particular order.
pub fn lift_each(domain: Domain, inputs: &[[F; 4]], first_counter: F) -> Vec<Lift> {
    let (mut pending, mut lifts, mut counter) = (inputs.to_vec(), Vec::with_capacity(inputs.len()), first_counter);
    while !pending.is_empty() {
        let elements: Vec<F> = pending.iter().flat_map(|&[a, b, c, d]| [a, b, c, d, counter]).collect();
        let mut states = sponge::absorb_each(domain, 5, &elements).into_iter();
        pending.retain(|_| {
            let x = Quintic(*states.next().expect("one state for each input").first_chunk().expect("twelve elements"));
            let Some((y, z)) = Point::y_squared(x).square_root() else { return true };
            lifts.push(Lift { counter, point: Projective { x: x * z, y, z } });
            false
        });
        counter += F::ONE;
    }
    lifts
}

pub fn lift(tag: [F; 4]) -> Lift {
    lift_each(Domain::TagToGroup, &[tag], F::ZERO)[0]
}

/// The aggregated tag of a list. An empty list has none.
pub fn aggregate(tags: &[[F; 4]]) -> Option<Point> {
    let sum_batch = |tags: &[[F; 4]]| {
        lift_each(Domain::TagToGroup, tags, F::ZERO).iter().fold(Projective::INFINITY, |sum, lift| sum + lift.point)
    };
    let sum = if tags.len() <= BATCH {
        sum_batch(tags)
    } else {
        tags.par_chunks(BATCH).map(sum_batch).reduce(|| Projective::INFINITY, |left, right| left + right)
    };
    sum.double().to_affine()
}
