//! The curve ecGFp5 (Pornin, ePrint 2022/274), outside the circuit.
//!
//! It is y² = x(x² + 2x + 263z) over GF(p⁵), here shifted to the short form y² = x³ + Ax + B, whose additions take fewer
//! constraints. It has 2n points for a prime n of 319 bits. Signatures and aggregated tags lie in the subgroup of order n.

#[cfg(test)]
mod model;
mod point;
mod quintic;
pub mod schnorr;
pub mod tag_map;
#[cfg(test)]
mod tests;

pub use point::{COEFFICIENTS, Point, Projective};
pub use quintic::Quintic;
