//! Reading ZPiE's key and proof files, in all four layouts.
//!
//! The files have no header. They are a sequence of items, whose meaning follows from their position.

mod items;
mod square_root;

use ark_bls12_381::Bls12_381;
use ark_bn254::Bn254;
use ark_ec::CurveGroup;
use ark_ff::{BigInteger, Field, One, PrimeField};

use self::items::Items;
pub(crate) use self::items::{ODD_FLAG, is_odd};
use crate::decode::{DecodedKey, DecodedProof, Flaw, in_subgroup};
use crate::engine::{Engine, G1, G2};
use crate::error::InField;
use crate::multiples::sum_of_multiples;
use crate::{Curve, Error, MAX_INPUTS, ZpieLayout};

/// Every key since 2023 starts with this many scalars: 1, −1 and the round constants of MiMC-7.
pub(crate) const CONSTANT_COUNT: usize = 93;

/// The part of a key that comes before its input points.
struct KeyHead<E: Engine> {
    constants: Vec<E::Scalar>,
    alpha_beta_pairing: E::Target,
    gamma: G2<E>,
    delta: G2<E>,
}

/// No layout names its curve, so it is the one under which the key's first values decode.
pub(crate) fn curve_of_key(file: &[u8], layout: ZpieLayout) -> Result<Curve, Error> {
    if layout == ZpieLayout::Binary {
        return match file.get(32..64) {
            Some(constant) if is_minus_one::<Bn254>(constant) => Ok(Curve::Bn128),
            Some(constant) if is_minus_one::<Bls12_381>(constant) => Ok(Curve::Bls12_381),
            _ => Err(Error::malformed("key.constants[1]", "is not -1 on BN128 or on BLS12-381")),
        };
    }
    // BLS12-381 goes first: the zeros in its longer values could read as BN128's points at infinity.
    let Err(as_bls) = read_head::<Bls12_381>(&mut Items::new(file, layout)) else { return Ok(Curve::Bls12_381) };
    let Err(as_bn128) = read_head::<Bn254>(&mut Items::new(file, layout)) else { return Ok(Curve::Bn128) };
    if as_bn128 == as_bls {
        return Err(as_bls);
    }
    Err(Error::malformed("key", format_args!("fits neither curve. On BN128, {as_bn128}. On BLS12-381, {as_bls}")))
}

fn is_minus_one<E: Engine>(bytes: &[u8]) -> bool {
    (-E::Scalar::one()).into_bigint().to_bytes_le() == bytes
}

fn read_head<E: Engine>(items: &mut Items) -> Result<KeyHead<E>, Error> {
    let constants = match items.layout() {
        ZpieLayout::Text2021 => vec![E::Scalar::one()],
        _ => (0..CONSTANT_COUNT)
            .map(|index| items.scalar().in_field(format_args!("key.constants[{index}]")))
            .collect::<Result<_, _>>()?,
    };
    Ok(KeyHead {
        constants,
        alpha_beta_pairing: items.element().in_field("key.alpha_beta")?,
        gamma: items.point().and_then(in_subgroup).in_field("key.gamma")?,
        delta: items.point().and_then(in_subgroup).in_field("key.delta")?,
    })
}

pub(crate) fn read_key<E: Engine>(file: &[u8], layout: ZpieLayout) -> Result<DecodedKey<E>, Error> {
    let mut items = Items::new(file, layout);
    let KeyHead::<E> { constants, alpha_beta_pairing, gamma, delta } = read_head(&mut items)?;
    if !alpha_beta_pairing.pow(E::Scalar::MODULUS).is_one() {
        return Err(Error::malformed("key.alpha_beta", Flaw::OutsideSubgroup));
    }
    if items.has_more_points_than::<E::Base>(constants.len() + MAX_INPUTS) {
        return Err(Error::malformed("key", format_args!("has more public inputs than the limit of {MAX_INPUTS}")));
    }
    let mut points: Vec<G1<E>> = Vec::new();
    while points.len() < constants.len() || !items.is_finished() {
        points.push(items.point().and_then(in_subgroup).in_field(format_args!("key.IC[{}]", points.len()))?);
    }
    let input_points = points.split_off(constants.len());
    let constant_term = sum_of_multiples(points.into_iter().zip(constants)).into_affine();
    Ok(DecodedKey { alpha_and_beta: None, alpha_beta_pairing, gamma, delta, constant_term, input_points })
}

/// Reads a proof and the `input_count` public inputs that it carries.
pub(crate) fn read_proof<E: Engine>(
    file: &[u8],
    layout: ZpieLayout,
    input_count: usize,
) -> Result<(DecodedProof<E>, Vec<E::Scalar>), Error> {
    let mut items = Items::new(file, layout);
    let has_leading_one = layout == ZpieLayout::Text2021;
    items.check_proof_length::<E::Base>(input_count + usize::from(has_leading_one)).in_field("proof")?;
    let leading = if has_leading_one { items.scalar().in_field("proof.constant")? } else { E::Scalar::one() };
    let inputs = (0..input_count)
        .map(|index| items.scalar().in_field(format_args!("proof.inputs[{index}]")))
        .collect::<Result<_, _>>()?;
    let names = ["proof.A", "proof.B", "proof.C"];
    let (a, b, c) =
        (items.point().in_field(names[0])?, items.point().in_field(names[1])?, items.point().in_field(names[2])?);
    if !items.is_finished() {
        return Err(Error::malformed("proof", "goes on after its last point"));
    }
    let proof = DecodedProof::new(a, b, c, names)?;
    if !leading.is_one() {
        return Err(Error::Invalid("the proof's first value must be the constant 1".into()));
    }
    Ok((proof, inputs))
}
