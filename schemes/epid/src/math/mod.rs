//! The Barreto-Naehrig curve of EPID 2.0 and its pairing.
//!
//! One implementation serves signers and verifiers. Its field arithmetic is constant-time, and its
//! formulas have no special cases, so nothing branches on a value. The exceptions are decoding, which is told what to
//! refuse, and the table look-ups that a caller marks as [`Public`].

mod field;
mod fq;
mod multiply;
mod pairing;
mod point;
mod tower;

pub(crate) use field::{Encoding, Field, Scalar, random_scalar, reduce_digest};
pub(crate) use fq::Fq;
pub(crate) use multiply::{FixedBase, Lookup, Multiples, Public, Secret, linear_combination};
pub(crate) use pairing::{PreparedG2, pair_with_generator_and};
pub(crate) use point::{G1, G2, PointBytes};
