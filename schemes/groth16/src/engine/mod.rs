//! What verification needs from a pairing-friendly curve.

mod bls12_381;
mod bn128;

use ark_ec::AffineRepr;
use ark_ec::scalar_mul::glv::GLVConfig;
use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ff::{BigInt, CyclotomicMultSubgroup, Field, One, PrimeField};

use crate::Curve;

/// A point of the curve.
pub type G1<E> = Affine<<E as Engine>::G1Config>;
/// A point of the twist.
pub type G2<E> = Affine<<E as Engine>::G2Config>;

/// A curve that this crate supports: `ark_bn254::Bn254` or `ark_bls12_381::Bls12_381`.
///
/// Its pairing has the same values as those of mcl and snarkjs, so their stored pairings are used as they are.
pub trait Engine: Sized + 'static {
    const CURVE: Curve;

    type Scalar: PrimeField<BigInt = BigInt<4>>;
    type Base: PrimeField;
    type G1Config: GLVConfig<BaseField = Self::Base, ScalarField = Self::Scalar>;
    type G2Config: SWCurveConfig<BaseField: Field<BasePrimeField = Self::Base>, ScalarField = Self::Scalar>;
    type Target: CyclotomicMultSubgroup;
    /// A point of G2 that is ready to be paired once.
    type ProofG2: Send + Sync;
    /// A point of G2 that is ready to be paired many times.
    type KeyG2: Send + Sync;

    /// Readies a finite point of the twist, unless it is outside G2.
    fn check_proof_g2(point: G2<Self>) -> Option<Self::ProofG2>;

    /// Readies a finite point of G2.
    fn prepare_key_g2(point: G2<Self>) -> Self::KeyG2;

    /// The product of the Miller loops of all the pairs.
    fn miller_loop(proof_pairs: &[(G1<Self>, &Self::ProofG2)], key_pairs: &[(G1<Self>, &Self::KeyG2)]) -> Self::Target;

    /// Turns the result of [`Self::miller_loop`] into a pairing.
    fn final_exponentiation(value: Self::Target) -> Self::Target;
}

/// The pairing of a point of G1 and a point of G2.
pub(crate) fn pairing<E: Engine>(left: G1<E>, right: G2<E>) -> E::Target {
    match (!right.is_zero()).then(|| E::check_proof_g2(right)).flatten() {
        Some(right) => E::final_exponentiation(E::miller_loop(&[(left, &right)], &[])),
        None => E::Target::one(),
    }
}
