//! Writing keys and proofs in the files of snarkjs and ZPiE.

use ark_ec::AffineRepr;
use ark_ec::short_weierstrass::{Affine, SWCurveConfig};
use ark_ff::{AdditiveGroup, BigInteger, Field, PrimeField};
use serde_json::{Value, json};

use crate::engine::{Engine, G1, G2, pairing};
use crate::zpie::{CONSTANT_COUNT, ODD_FLAG, is_odd};
use crate::{Curve, Format, ZpieLayout};

/// A verifying key, with the same parts as that of `ark-groth16`.
#[derive(Clone)]
pub struct Key<E: Engine> {
    pub alpha: G1<E>,
    pub beta: G2<E>,
    pub gamma: G2<E>,
    pub delta: G2<E>,
    /// The point for the constant 1, then one for each public input.
    pub input_points: Vec<G1<E>>,
}

/// A proof and the public inputs that it proves.
#[derive(Clone)]
pub struct Proof<E: Engine> {
    pub a: G1<E>,
    pub b: G2<E>,
    pub c: G1<E>,
    pub inputs: Vec<E::Scalar>,
}

impl<E: Engine> Key<E> {
    /// The key file.
    pub fn to_bytes(&self, format: Format) -> Vec<u8> {
        let alpha_beta_pairing = pairing::<E>(self.alpha, self.beta);
        let Format::Zpie(layout) = format else {
            let coefficients = decimals(alpha_beta_pairing);
            let pairs: Vec<_> = coefficients.chunks(2).collect();
            return json_file(json!({
                "protocol": "groth16",
                "curve": snarkjs_name(E::CURVE),
                "nPublic": self.input_points.len().saturating_sub(1),
                "vk_alpha_1": json_point(self.alpha),
                "vk_beta_2": json_point(self.beta),
                "vk_gamma_2": json_point(self.gamma),
                "vk_delta_2": json_point(self.delta),
                "vk_alphabeta_12": pairs.chunks(3).collect::<Vec<_>>(),
                "IC": self.input_points.iter().copied().map(json_point).collect::<Vec<_>>(),
            }));
        };
        let mut file = ZpieFile { bytes: Vec::new(), layout };
        let mut points = self.input_points.clone();
        if layout != ZpieLayout::Text2021 {
            // Only the constant 1 is used. The others are paired with infinity, and have the value 0 after −1.
            file.scalar(E::Scalar::ONE);
            file.scalar(-E::Scalar::ONE);
            (2..CONSTANT_COUNT).for_each(|_| file.scalar(E::Scalar::ZERO));
            let after_one = points.len().min(1);
            points.splice(after_one..after_one, [Affine::identity(); CONSTANT_COUNT - 1]);
        }
        file.element(alpha_beta_pairing);
        file.point(self.gamma);
        file.point(self.delta);
        points.into_iter().for_each(|point| file.point(point));
        file.bytes
    }
}

impl<E: Engine> Proof<E> {
    /// The proof file. With snarkjs it goes together with [`Self::public_json`].
    pub fn to_bytes(&self, format: Format) -> Vec<u8> {
        let Format::Zpie(layout) = format else {
            return json_file(json!({
                "protocol": "groth16",
                "curve": snarkjs_name(E::CURVE),
                "pi_a": json_point(self.a),
                "pi_b": json_point(self.b),
                "pi_c": json_point(self.c),
            }));
        };
        let mut file = ZpieFile { bytes: Vec::new(), layout };
        if layout == ZpieLayout::Text2021 {
            file.scalar(E::Scalar::ONE);
        }
        self.inputs.iter().for_each(|&input| file.scalar(input));
        file.point(self.a);
        file.point(self.b);
        file.point(self.c);
        file.bytes
    }

    /// The file of public inputs.
    pub fn public_json(&self) -> Vec<u8> {
        json_file(self.inputs.iter().copied().flat_map(decimals).collect())
    }
}

fn decimals<F: Field>(value: F) -> Vec<String> {
    value.to_base_prime_field_elements().map(|coefficient| coefficient.into_bigint().to_string()).collect()
}

fn snarkjs_name(curve: Curve) -> &'static str {
    match curve {
        Curve::Bn128 => "bn128",
        Curve::Bls12_381 => "bls12381",
    }
}

fn json_file(value: Value) -> Vec<u8> {
    format!("{value:#}\n").into_bytes()
}

fn json_point<P: SWCurveConfig>(point: Affine<P>) -> Value {
    let (zero, one) = (P::BaseField::ZERO, P::BaseField::ONE);
    let coordinates = point.xy().map_or([zero, one, zero], |(x, y)| [x, y, one]);
    Value::from_iter(coordinates.map(|coordinate| match &decimals(coordinate)[..] {
        [number] => json!(number),
        numbers => json!(numbers),
    }))
}

struct ZpieFile {
    bytes: Vec<u8>,
    layout: ZpieLayout,
}

impl ZpieFile {
    fn scalar<Scalar: PrimeField>(&mut self, value: Scalar) {
        // The layouts of 2023 are recognised by their signed −1.
        let is_minus_one = value == -Scalar::ONE;
        match self.layout {
            ZpieLayout::Text2023 if is_minus_one => self.line(&["-1".into()]),
            ZpieLayout::Gmp2023 if is_minus_one => self.bytes.extend((-1i32).to_be_bytes().into_iter().chain([1])),
            ZpieLayout::Gmp2023 => {
                let (integer, length) = (value.into_bigint(), value.into_bigint().num_bits().div_ceil(8));
                self.bytes.extend(length.to_be_bytes());
                self.bytes.extend(integer.to_bytes_le()[..length as usize].iter().rev());
            }
            _ => self.element(value),
        }
    }

    fn element<F: Field>(&mut self, value: F) {
        if self.layout.is_text() {
            return self.line(&decimals(value));
        }
        self.bytes.extend(value.to_base_prime_field_elements().flat_map(|part| part.into_bigint().to_bytes_le()));
    }

    fn point<P: SWCurveConfig>(&mut self, point: Affine<P>) {
        match point.xy() {
            None if self.layout.is_text() => self.line(&["0".into()]),
            None => self.element(P::BaseField::ZERO),
            Some((x, y)) if self.layout.is_text() => self.line(&[vec!["1".into()], decimals(x), decimals(y)].concat()),
            Some((x, y)) => {
                self.element(x);
                if is_odd(y) {
                    *self.bytes.last_mut().expect("x was just written") |= ODD_FLAG;
                }
            }
        }
    }

    fn line(&mut self, numbers: &[String]) {
        self.bytes.extend(numbers.join(" ").bytes().chain([b'\n']));
    }
}
