//! The public inputs of a proof.

use ark_ec::{AffineRepr, CurveGroup};
use rayon::prelude::*;
use shoal_attest::hashing::Domain;
use shoal_attest::{Error, Result, Tag};
use shoal_bn254::field::{Fr, decode_tag};
use shoal_bn254::poseidon::hash;
use shoal_bn254::schnorr::{Point, Projective};

use crate::proof::Key;

/// `Claim` in `shared/src/lib.nr`.
pub struct Claim {
    pub context: Fr,
    pub aggregated_tag: Point,
    pub count: Fr,
    pub keys: Fr,
}

impl Claim {
    pub fn public_inputs(&self) -> [Fr; 5] {
        [self.context, self.aggregated_tag.x, self.aggregated_tag.y, self.count, self.keys]
    }
}

pub fn aggregate(tags: &[Tag]) -> Result<Point> {
    let points = tags.par_iter().with_min_len(64).map(|tag| Ok(lift(decode_tag(tag)?).1.into_group()));
    let sum = points.sum::<Result<Projective>>()?.into_affine();
    if sum.is_zero() { Err(Error::invalid("the list of tags is empty")) } else { Ok(sum) }
}

/// Stands for the two circuits whose proofs a merge takes.
pub fn keys(attestation: &Key, merge: &Key) -> Fr {
    hash(Domain::VerifyingKey, &[attestation.hash(), merge.hash()])
}

/// Hashes a tag to Grumpkin: the first counter whose hash is an x of the curve, and the point with the smaller y.
pub fn lift(tag: Fr) -> (Fr, Point) {
    let point =
        |counter| Some((counter, Point::get_point_from_x_unchecked(hash(Domain::TagToGroup, &[tag, counter]), false)?));
    (0..u64::MAX).map(Fr::from).find_map(point).expect("half of all hashes are on the curve")
}
