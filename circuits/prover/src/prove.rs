//! The rounds of the protocol, in the order that the library's verifier replays them.

use plonky2::field::types::Field;
use plonky2::fri::FriParamsObserve;
use plonky2::hash::poseidon::PoseidonHash;
use plonky2::plonk::config::Hasher;
use plonky2::plonk::proof::{self, OpeningSet};

use crate::commitment::Commitment;
use crate::copies::{Repetition, running_products};
use crate::fft::Domain;
use crate::polynomials::{Polynomials, combine};
use crate::quotient::{NEXT_PRODUCTS, Quotient};
use crate::witness::Witness;
use crate::workspace::Workspace;
use crate::{Circuit, D, Error, Extension, F, Proof, Transcript, fri};

pub(crate) fn prove<'a>(
    circuit: &Circuit,
    generate: impl FnOnce() -> Result<Witness<'a>, Error> + Send,
) -> Result<Proof, Error> {
    let common = circuit.common();
    let repeats = common.config.num_challenges;
    let (constants, labels) = (circuit.constants(), circuit.labels());
    let product_count = common.partial_products_range().end;
    let counts = [constants.count, labels.count, common.config.num_wires, product_count, NEXT_PRODUCTS + repeats];
    // The library's generators run on one core, so another sets up the memory meanwhile.
    let (witness, prepared) = rayon::join(generate, || {
        let domain = Domain::new(circuit.backend, common.degree_bits())?;
        let wires = Polynomials::zero(common.config.num_wires, domain.rows)?;
        wires.groups.fault_in();
        Ok::<_, Error>((Workspace::new(&domain, &counts)?, wires, domain))
    });
    let (witness, (mut workspace, mut wires, domain)) = (witness?, prepared?);
    let domain = &domain;
    let commit = |polynomials, workspace: &mut Workspace, transcript: &mut Transcript| {
        let commitment = Commitment::new(domain, workspace, [polynomials], common.config.zero_knowledge)?;
        let cap = commitment.tree.cap(common.config.fri_config.cap_height);
        transcript.observe_cap(&cap);
        Ok::<_, Error>((commitment, cap))
    };

    let public_inputs = witness.public_inputs();
    let public_inputs_hash = PoseidonHash::hash_no_pad(&public_inputs);
    let transcript = &mut Transcript::new();
    common.fri_params.observe(transcript);
    transcript.observe_elements(&circuit.verifier.verifier_only.circuit_digest.elements);
    transcript.observe_elements(&public_inputs_hash.elements);

    wires.set_values(domain, |wire, row| witness.wire(wire, row))?;
    let ((), committed) = rayon::join(|| drop(witness), || commit(wires, &mut workspace, transcript));
    let (wires_commitment, wires_cap) = committed?;
    let wires = &wires_commitment.batches[0];

    let (betas, gammas) = (transcript.get_n_challenges(repeats), transcript.get_n_challenges(repeats));
    let repetitions: &Vec<_> =
        &betas.into_iter().zip(gammas).map(|(beta, gamma)| Repetition::new(beta, gamma, &common.k_is)).collect();
    let products = running_products(domain, &mut workspace, wires, labels, repetitions)?;
    let (products_commitment, plonk_zs_partial_products_cap) = commit(products, &mut workspace, transcript)?;
    let products = &products_commitment.batches[0];

    let quotient = Quotient { circuit, wires, products, repetitions, public_inputs_hash };
    let quotient = quotient.polynomials(domain, &mut workspace, &transcript.get_n_challenges(repeats))?;
    let (quotient_commitment, quotient_polys_cap) = commit(quotient, &mut workspace, transcript)?;

    let batches = [constants, labels, wires, products, &quotient_commitment.batches[0]];
    let (openings, opening_quotient) = open(domain, batches, repeats, transcript)?;
    let commitments = [&circuit.fixed, &wires_commitment, &products_commitment, &quotient_commitment];
    let opening_proof = fri::prove(&common.fri_params, domain, workspace, &commitments, opening_quotient, transcript)?;

    let proof = proof::Proof { wires_cap, plonk_zs_partial_products_cap, quotient_polys_cap, openings, opening_proof };
    Ok(Proof { proof, public_inputs })
}

/// Opens every polynomial at a random point, and the running products one row on as well.
///
/// Also returns the coefficients of the polynomial that has low degree only if those openings are right.
fn open(
    domain: &Domain,
    batches: [&Polynomials; 5],
    repeats: usize,
    transcript: &mut Transcript,
) -> Result<(OpeningSet<F, D>, Vec<Extension>), Error> {
    let row_bits = domain.rows.ilog2() as usize;
    let point = transcript.get_extension_challenge::<D>();
    // An opening on a row would show the witness.
    if point.exp_power_of_2(row_bits) == Extension::ONE {
        return Err(Error::UnluckyChallenge);
    }
    let next_point = point * Extension::primitive_root_of_unity(row_bits);
    let [_, _, _, products, _] = batches;

    let values = batches.map(|batch| batch.evaluate_at(domain.backend, point));
    let mut plonk_zs_next = products.evaluate_at(domain.backend, next_point);
    plonk_zs_next.truncate(repeats);
    for values in values.iter().chain([&plonk_zs_next]) {
        transcript.observe_extension_elements::<D>(values);
    }

    let challenge = transcript.get_extension_challenge::<D>();
    let here = divide(combine(domain, &batches.map(|batch| (batch, batch.count)), challenge), point);
    let next = divide(combine(domain, &[(products, repeats)], challenge), next_point);
    let shift = challenge.exp_u64(repeats as u64);
    let opening_quotient = here.into_iter().zip(next).map(|(here, next)| here * shift + next).collect();

    let [constants, plonk_sigmas, wires, mut plonk_zs, quotient_polys] = values;
    let partial_products = plonk_zs.split_off(repeats);
    let openings = OpeningSet {
        constants,
        plonk_sigmas,
        wires,
        plonk_zs,
        plonk_zs_next,
        partial_products,
        quotient_polys,
        lookup_zs: Vec::new(),
        lookup_zs_next: Vec::new(),
    };
    Ok((openings, opening_quotient))
}

/// Divides by X − `point`, drops the remainder and keeps the length.
fn divide(mut coefficients: Vec<Extension>, point: Extension) -> Vec<Extension> {
    let mut carried = Extension::ZERO;
    for coefficient in coefficients.iter_mut().rev() {
        (*coefficient, carried) = (carried, carried * point + *coefficient);
    }
    coefficients
}
