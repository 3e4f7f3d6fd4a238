//! Makes proofs. Each circuit is loaded when first needed, and kept for the life of the process.

use std::sync::LazyLock;
use std::thread;

use plonky2::iop::witness::PartialWitness;
use shoal_attest::backend::Work;
use shoal_attest::witness::Witness;
use shoal_attest::{Digest, Error, Result, Tag};
use shoal_prover::{Circuit, F, Proof};

use crate::circuits::merge::Child;
use crate::circuits::{Built, attestation, attestation_config, bundle_config, merge, wrapper};
use crate::curve::tag_map::Lift;
use crate::gadgets::Builder;
use crate::pinned::{PINS, Pinned};
use crate::{cache, prover_error};

/// A circuit with the positions of its inputs, or why it could not be had.
type Loaded<Inputs> = LazyLock<Result<(Circuit, Inputs), String>>;

static ATTESTATION: Loaded<attestation::Inputs> = LazyLock::new(|| {
    let inputs = attestation::Inputs::allocate(&mut Builder::new(attestation_config()));
    load(&PINS.attestation, attestation::build, inputs)
});

static WRAPPER: Loaded<wrapper::Inputs> = LazyLock::new(|| {
    let inputs = wrapper::Inputs::allocate(&mut Builder::new(bundle_config()), &PINS.attestation.verifier.common);
    load(&PINS.wrapper, || wrapper::build(&PINS.attestation.verifier), inputs)
});

static MERGE: Loaded<merge::Inputs> = LazyLock::new(|| {
    let wrapper = &PINS.wrapper.verifier;
    let inputs = merge::Inputs::allocate(&mut Builder::new(bundle_config()), &wrapper.common);
    load(&PINS.merge, || merge::build(&wrapper.common, &wrapper.verifier_only), inputs)
});

fn load<Inputs>(pinned: &Pinned, build: impl FnOnce() -> Built, inputs: Inputs) -> Result<(Circuit, Inputs), String> {
    match cache::load_or_build(cache::folder().as_deref(), pinned, build) {
        Ok(circuit) => Ok((circuit, inputs)),
        Err(Error::Prover(reason)) => Err(reason),
        Err(other) => Err(other.to_string()),
    }
}

fn loaded<Inputs>(circuit: &'static Loaded<Inputs>) -> Result<&'static (Circuit, Inputs)> {
    circuit.as_ref().map_err(prover_error)
}

pub fn prepare(work: Work) -> Result<()> {
    thread::scope(|scope| {
        if work.attest {
            // Any failure is kept, and reported below.
            scope.spawn(|| LazyLock::force(&ATTESTATION));
            loaded(&WRAPPER)?;
        }
        if work.merge {
            loaded(&MERGE)?;
        }
        if work.attest {
            loaded(&ATTESTATION)?;
        }
        Ok(())
    })
}

#[derive(Clone, Copy)]
pub enum Prover {
    Honest,
    /// Proves whatever it is given, so that tests can show that the verifier refuses the result.
    Dishonest,
}

impl Prover {
    pub fn attestation(self, context: &Digest, witness: &Witness, tag: &Tag) -> Result<Proof> {
        let (circuit, inputs) = loaded(&ATTESTATION)?;
        self.prove(circuit, inputs.assign(context, witness, tag)?)
    }

    pub fn wrapper(self, attestation: &Proof, lift: Lift, merge_key: &[F; 4]) -> Result<Proof> {
        let (circuit, inputs) = loaded(&WRAPPER)?;
        self.prove(circuit, inputs.assign(attestation, lift, merge_key).map_err(prover_error)?)
    }

    pub fn merge(self, children: [Child; 2]) -> Result<Proof> {
        let (circuit, inputs) = loaded(&MERGE)?;
        self.prove(circuit, inputs.assign(children).map_err(prover_error)?)
    }

    pub fn prove(self, circuit: &Circuit, assignment: PartialWitness<F>) -> Result<Proof> {
        let proof = match self {
            // The wrapper verifies an attestation's proof, and a bundle verifies the others as it takes them.
            Self::Honest => circuit.prove_unverified(assignment),
            Self::Dishonest => shoal_prover::danger::prove_unchecked(circuit, assignment, &[]),
        };
        proof.map_err(prover_error)
    }
}
