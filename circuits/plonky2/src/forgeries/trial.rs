//! Proves an attempt on a whole or a weakened circuit, and asks the verifier.

use std::sync::OnceLock;

use plonky2::iop::target::Target;
use plonky2::iop::witness::PartialWitness;
use shoal_prover::{Circuit, F, Proof, danger};

use super::weakening::without;
use crate::circuits::{Built, attestation, bundle_config, merge, wrapper};
use crate::curve::Quintic;
use crate::gadgets::{Builder, hints};
use crate::pinned::{PINS, Verifier};
use crate::rules::Rule;

/// All that a dishonest prover chooses. The circuit's generators fill in the rest.
pub struct Attempt {
    stage: Stage,
    pub inputs: PartialWitness<F>,
    /// For the first of the targets that a rule frees when it is left out.
    pub loose: Vec<F>,
    /// By their positions in [`hints::slopes_of`].
    pub slopes: Vec<(usize, Quintic)>,
    pub public_inputs: Vec<F>,
}

impl Attempt {
    pub fn new(stage: Stage, inputs: PartialWitness<F>) -> Self {
        Self { stage, inputs, loose: Vec::new(), slopes: Vec::new(), public_inputs: Vec::new() }
    }

    pub fn with_loose(mut self, loose: impl Into<Vec<F>>) -> Self {
        self.loose = loose.into();
        self
    }

    pub fn with_a_wrong_slope(self) -> Self {
        Self { slopes: vec![(0, Quintic::ONE)], ..self }
    }

    /// The proof of an attempt that breaks no rule.
    #[track_caller]
    pub fn valid_proof(&self) -> Proof {
        let proof = self.stage.whole().prove(self);
        self.stage.pinned().verify(proof.clone()).unwrap();
        proof
    }
}

pub fn assert_only_refused_by(rule: Rule, forgeries: &[Attempt]) {
    let stage = forgeries[0].stage;
    let weakened = stage.without(rule);
    for (index, forgery) in forgeries.iter().enumerate() {
        let refusal = stage.pinned().verify(stage.whole().prove(forgery));
        assert!(refusal.is_err(), "the pinned circuit accepts forgery {index}");
        let acceptance = weakened.circuit.verifier_data().verify(weakened.prove(forgery));
        assert!(acceptance.is_ok(), "forgery {index} breaks more than {rule:?}");
    }
}

#[derive(Clone, Copy)]
pub enum Stage {
    Attestation,
    Wrapper,
    Merge,
}

impl Stage {
    fn pinned(self) -> &'static Verifier {
        &[&PINS.attestation, &PINS.wrapper, &PINS.merge][self as usize].verifier
    }

    fn whole(self) -> &'static Prepared {
        static WHOLE: [OnceLock<Prepared>; 3] = [const { OnceLock::new() }; 3];
        WHOLE[self as usize].get_or_init(|| {
            let built = match self {
                Self::Attestation => attestation::build(),
                Self::Wrapper => wrapper::build(&PINS.attestation.verifier),
                Self::Merge => merge::build(&PINS.wrapper.verifier.common, &PINS.wrapper.verifier.verifier_only),
            };
            // Under any other key every proof would be refused.
            assert!(built.verifier_only == self.pinned().verifier_only, "the circuit is not the pinned one");
            Prepared::new(built)
        })
    }

    /// Has neither blinding nor padding to a shape, which constrain no input.
    fn without(self, rule: Rule) -> Prepared {
        let (attestation, wrapper) = (&PINS.attestation.verifier, &PINS.wrapper.verifier);
        let mut builder = Builder::new(bundle_config());
        let ((), loose) = without(rule, || match self {
            Self::Attestation => attestation::Inputs::allocate(&mut builder).constrain(&mut builder),
            Self::Wrapper => {
                wrapper::Inputs::allocate(&mut builder, &attestation.common).constrain(&mut builder, attestation);
            }
            Self::Merge => {
                let inputs = merge::Inputs::allocate(&mut builder, &wrapper.common);
                inputs.constrain(&mut builder, &wrapper.common, &wrapper.verifier_only);
            }
        });
        Prepared { loose, ..Prepared::new(builder.build()) }
    }
}

/// A circuit, and where the values of an [`Attempt`] go in it.
pub struct Prepared {
    pub circuit: Circuit,
    loose: Vec<Target>,
    slopes: Vec<[Target; 5]>,
    public_inputs: Vec<Target>,
}

impl Prepared {
    pub fn new(built: Built) -> Self {
        let (slopes, public_inputs) = (hints::slopes_of(&built), built.prover_only.public_inputs.clone());
        Self { circuit: Circuit::new(built).unwrap(), loose: Vec::new(), slopes, public_inputs }
    }

    pub fn prove(&self, attempt: &Attempt) -> Proof {
        let slopes = attempt.slopes.iter().flat_map(|(index, slope)| self.slopes[*index].iter().zip(&slope.0));
        let overrides: Vec<(Target, F)> = (self.loose.iter().zip(&attempt.loose))
            .chain(self.public_inputs.iter().zip(&attempt.public_inputs))
            .chain(slopes)
            .map(|(&target, &value)| (target, value))
            .collect();
        danger::prove_unchecked(&self.circuit, attempt.inputs.clone(), &overrides).unwrap()
    }
}
