//! The prover.

use ark_bn254::Bn254;
use ark_ec::CurveGroup;
use ark_ff::Field;
use ark_poly::EvaluationDomain;
use rayon::prelude::*;
use shoal_attest::{Error, Result};
use shoal_bn254::field::{Fr, random};
use shoal_bn254::multiples::sum_of_multiples;
use shoal_groth16::export::Proof;
use zeroize::Zeroizing;

use crate::circuit::{PUBLIC_VARIABLES, ROWS};
use crate::keys::{PinnedKey, ProvingKey, domain_and_coset};
use crate::system::Assignment;

/// The proof comes without its public inputs.
pub fn prove(pinned: &PinnedKey, key: &ProvingKey, mut assignment: Assignment) -> Result<Proof<Bn254>> {
    let Assignment { variables, columns } = &mut assignment;
    let private = &variables[PUBLIC_VARIABLES..];
    if [key.a_points.len(), key.b_points.len(), key.c_points.len()]
        != [variables.len(), variables.len(), private.len() + ROWS]
    {
        return Err(Error::usage("the fleet's proving key is for the circuit of another release"));
    }
    let c_sum = || {
        let mut scalars = Zeroizing::new(Vec::with_capacity(key.c_points.len()));
        scalars.extend(private.iter().copied().chain(quotient_on_coset(columns)));
        sum_of_multiples(&key.c_points, &scalars)
    };
    let (c, (a, b)) =
        rayon::join(c_sum, || (sum_of_multiples(&key.a_points, variables), sum_of_multiples(&key.b_points, variables)));

    // Blinding afterwards makes A and B uniform, and they fix C, just as in Groth's prover. It spares the sum for B in G1.
    let [scale, shift] = [(); 2].map(|()| random::<Fr>());
    Ok(Proof {
        a: (a * (Fr::ONE / *scale)).into_affine(),
        b: ((b + pinned.delta * *shift) * *scale).into_affine(),
        c: (c + a * *shift).into_affine(),
        inputs: Vec::new(),
    })
}

/// (left * right - product) divided by the polynomial that vanishes on the domain, which is constant on the coset.
fn quotient_on_coset(columns: &mut [Vec<Fr>; 3]) -> impl Iterator<Item = Fr> {
    let [domain, coset] = domain_and_coset();
    columns.par_iter_mut().for_each(|column| {
        domain.ifft_in_place(column);
        coset.fft_in_place(column);
    });
    let factor = Fr::ONE / domain.evaluate_vanishing_polynomial(coset.coset_offset());
    let [left, right, product] = &*columns;
    left.iter().zip(right).zip(product).map(move |((left, right), product)| (left * right - product) * factor)
}
