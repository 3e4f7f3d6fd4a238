use std::fmt;

use plonky2::field::polynomial::PolynomialCoeffs;
use plonky2::iop::witness::PartialWitness;
use plonky2::plonk::circuit_data::{CircuitData, CommonCircuitData, VerifierCircuitData};

use crate::commitment::Commitment;
use crate::error::contain;
use crate::fft::{Domain, MAX_ROW_BITS, RATE_BITS};
use crate::lanes::{BLOCK, Backend};
use crate::polynomials::Polynomials;
use crate::prove::prove;
use crate::quotient::SelectedGate;
use crate::witness::{Checks, Generators, Witness};
use crate::workspace::Workspace;
use crate::{C, D, Error, F, Lanes, Proof};

/// Keeps a sum over all wires within the limits of the lanes.
pub(crate) const MAX_WIRES: usize = 256;
const MAX_PROOF_OF_WORK_BITS: u32 = 32;

/// A circuit, ready to prove.
pub struct Circuit {
    pub(crate) verifier: VerifierCircuitData<F, C, D>,
    pub(crate) gates: Vec<SelectedGate>,
    pub(crate) generators: Generators,
    /// The commitment to [`Circuit::constants`] and [`Circuit::labels`].
    pub(crate) fixed: Commitment,
    pub(crate) backend: Backend,
}

impl Circuit {
    /// Keeps what proving needs of a circuit that the library has built.
    pub fn new(data: CircuitData<F, C, D>) -> Result<Self, Error> {
        let backend = Backend::selected()?;
        let CircuitData { prover_only: mut prover, verifier_only, common } = data;
        let gates = supported_gates(&common)?;
        let fixed = std::mem::take(&mut prover.constants_sigmas_commitment).polynomials;
        if fixed.len() != common.sigmas_range().end {
            return Err(Error::Unsupported("a circuit that was built without its commitment".into()));
        }
        contain(Error::Internal, || {
            let batch = |polynomials: &[PolynomialCoeffs<F>]| {
                let coefficient = |index: usize, degree: usize| polynomials[index].coeffs[degree];
                Polynomials::from_coefficients(polynomials.len(), common.degree(), coefficient)
            };
            let (constants, labels) = (batch(&fixed[common.constants_range()])?, batch(&fixed[common.sigmas_range()])?);
            let domain = Domain::new(backend, common.degree_bits())?;
            let mut workspace = Workspace::new(&domain, &[constants.count, labels.count])?;
            let fixed = Commitment::new(&domain, &mut workspace, [constants, labels], false)?;
            let generators = Generators::new(prover.generators, &prover.representative_map, prover.public_inputs);
            let verifier = VerifierCircuitData { verifier_only, common };
            Ok(Self { verifier, gates, generators, fixed, backend })
        })
    }

    /// Proves on `lanes` from now on, whatever `SHOAL_LANES` says.
    pub fn set_lanes(&mut self, lanes: Lanes) -> Result<(), Error> {
        self.backend = Backend::new(lanes)?;
        Ok(())
    }

    pub fn verifier_data(&self) -> VerifierCircuitData<F, C, D> {
        self.verifier.clone()
    }

    /// Proves on all cores. The library's verifier has accepted every proof that this returns.
    pub fn prove(&self, inputs: PartialWitness<F>) -> Result<Proof, Error> {
        let proof = self.prove_unverified(inputs)?;
        // A gate that does not hold still gives a quotient, so only verifying shows it.
        let unsatisfied = || Error::Unsatisfied("a gate's constraint does not hold".into());
        contain(Error::Internal, || self.verifier.verify(proof.clone()).map_err(|_| unsatisfied()))?;
        Ok(proof)
    }

    /// For a caller that verifies the proof anyway, natively or within another proof.
    pub fn prove_unverified(&self, inputs: PartialWitness<F>) -> Result<Proof, Error> {
        contain(Error::Internal, || prove(self, || Witness::generate(self, &[], inputs, Checks::Refuse)))
    }

    pub(crate) fn common(&self) -> &CommonCircuitData<F, D> {
        &self.verifier.common
    }

    /// The selectors, then the gates' constants.
    pub(crate) fn constants(&self) -> &Polynomials {
        &self.fixed.batches[0]
    }

    /// For each routed wire, the label of its next copy. The library calls these sigmas.
    pub(crate) fn labels(&self) -> &Polynomials {
        &self.fixed.batches[1]
    }
}

impl fmt::Debug for Circuit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Circuit").field("rows", &self.common().degree()).finish_non_exhaustive()
    }
}

/// The circuit's gates, if the prover supports them and the circuit's parameters.
pub(crate) fn supported_gates(common: &CommonCircuitData<F, D>) -> Result<Vec<SelectedGate>, Error> {
    let (config, fri) = (&common.config, &common.fri_params);
    let unsupported = if !common.luts.is_empty() {
        "lookup tables".into()
    } else if fri.config.rate_bits != RATE_BITS {
        format!("{} rate bits, only {RATE_BITS}", fri.config.rate_bits)
    } else if common.quotient_degree_factor != BLOCK {
        format!("a quotient degree factor of {}, only {BLOCK}", common.quotient_degree_factor)
    } else if !(1..=MAX_ROW_BITS).contains(&common.degree_bits()) {
        format!("2^{} rows, only 2 to 2^{MAX_ROW_BITS}", common.degree_bits())
    } else if config.num_wires > MAX_WIRES {
        format!("{} wires, only up to {MAX_WIRES}", config.num_wires)
    } else if fri.config.proof_of_work_bits > MAX_PROOF_OF_WORK_BITS {
        format!("{} bits of proof of work, only up to {MAX_PROOF_OF_WORK_BITS}", fri.config.proof_of_work_bits)
    } else if fri.degree_bits != common.degree_bits() {
        "FRI on a degree other than the circuit's".into()
    } else if fri.total_arities() + fri.config.cap_height.saturating_sub(RATE_BITS) > fri.degree_bits {
        "FRI layers that fold below one coefficient or below the Merkle cap".into()
    } else {
        return SelectedGate::all(common);
    };
    Err(Error::Unsupported(unsupported))
}
