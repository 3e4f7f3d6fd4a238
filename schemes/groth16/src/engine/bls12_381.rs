//! BLS12-381: arkworks' types, and blst's pairing, which is about twice as fast.
//!
//! Both libraries keep a field element as six limbs in the same Montgomery form, so conversion is a copy.

use ark_bls12_381::{Bls12_381, Fq, Fq2, Fq6, Fq12, Fr, G1Affine, G2Affine, g1, g2};
use ark_ec::AffineRepr;
use ark_ff::{BigInt, One};
use blst::{blst_fp, blst_fp2, blst_fp6, blst_fp12, blst_p1_affine, blst_p2_affine};

use super::Engine;
use crate::Curve;

impl Engine for Bls12_381 {
    const CURVE: Curve = Curve::Bls12_381;

    type Scalar = Fr;
    type Base = Fq;
    type G1Config = g1::Config;
    type G2Config = g2::Config;
    type Target = Fq12;
    type ProofG2 = blst_p2_affine;
    type KeyG2 = blst_p2_affine;

    fn check_proof_g2(point: G2Affine) -> Option<blst_p2_affine> {
        let point = Self::prepare_key_g2(point);
        // blst offers its subgroup check to safe code only through its signature types.
        blst::min_pk::Signature::from(point).subgroup_check().then_some(point)
    }

    fn prepare_key_g2(point: G2Affine) -> blst_p2_affine {
        blst_p2_affine { x: fp2_to_blst(point.x), y: fp2_to_blst(point.y) }
    }

    fn miller_loop(proof_pairs: &[(G1Affine, &blst_p2_affine)], key_pairs: &[(G1Affine, &blst_p2_affine)]) -> Fq12 {
        let mut pairs = proof_pairs.iter().chain(key_pairs).filter(|(left, _)| !left.is_zero()).peekable();
        if pairs.peek().is_none() {
            return Fq12::one();
        }
        let mut product = blst::Pairing::new(false, &[]);
        for (left, right) in pairs {
            product.raw_aggregate(right, &blst_p1_affine { x: fp_to_blst(left.x), y: fp_to_blst(left.y) });
        }
        fp12_from_blst(product.as_fp12())
    }

    fn final_exponentiation(value: Fq12) -> Fq12 {
        let fp6 = [value.c0, value.c1].map(|half| blst_fp6 { fp2: [half.c0, half.c1, half.c2].map(fp2_to_blst) });
        fp12_from_blst(blst_fp12 { fp6 }.final_exp())
    }
}

fn fp_to_blst(value: Fq) -> blst_fp {
    blst_fp { l: value.0.0 }
}

fn fp2_to_blst(value: Fq2) -> blst_fp2 {
    blst_fp2 { fp: [value.c0, value.c1].map(fp_to_blst) }
}

fn fp12_from_blst(value: blst_fp12) -> Fq12 {
    let [c0, c1] = value.fp6.map(|half| {
        let [c0, c1, c2] = half.fp2.map(|pair| {
            let [c0, c1] = pair.fp.map(|limbs| Fq::new_unchecked(BigInt(limbs.l)));
            Fq2::new(c0, c1)
        });
        Fq6::new(c0, c1, c2)
    });
    Fq12::new(c0, c1)
}
