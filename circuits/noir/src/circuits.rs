//! The compiled circuits, which `npm run compile` writes, and the solving of their witnesses.

use std::io::Read;

use acir::FieldElement;
use acir::circuit::Program;
use acir::native_types::{Witness, WitnessMap};
use acvm::pwg::{ACVM, ACVMStatus};
use bn254_blackbox_solver::Bn254BlackBoxSolver;
use flate2::read::GzDecoder;
use shoal_attest::Result;
use shoal_bn254::Prover;
use shoal_bn254::field::Fr;

pub type Solved = WitnessMap<FieldElement>;

pub struct Circuit {
    /// Gzipped ACIR.
    pub compiled: &'static [u8],
    /// The power of two above its gates, plus one. With fewer reference points, `bb` would start a download.
    pub points: usize,
}

pub const ATTESTATION: Circuit =
    Circuit { compiled: include_bytes!("../compiled/attestation.acir.gz"), points: (1 << 13) + 1 };
pub const MERGE: Circuit = Circuit { compiled: include_bytes!("../compiled/merge.acir.gz"), points: (1 << 21) + 1 };

/// What the pinned `bb` derives from the circuit and the real reference points. Each setup checks that.
pub const ATTESTATION_KEY: &[u8] = include_bytes!("../compiled/attestation.key");

impl Circuit {
    /// `inputs` are the parameters of `main`, flattened in order.
    pub fn solve(&self, inputs: &[Fr], prover: Prover) -> Result<Solved> {
        let program = Program::<FieldElement>::deserialize_program(self.compiled).expect("the circuit is built in");
        let main = &program.functions[0];
        assert_eq!(inputs.len(), main.circuit_arguments().len(), "the circuit has other parameters");
        let mut values = WitnessMap::new();
        for (index, input) in (0..).zip(inputs) {
            values.insert(Witness::new(index), FieldElement::from_repr(*input));
        }
        let mut opcodes = &main.opcodes[..];
        loop {
            let mut machine = ACVM::new(&Bn254BlackBoxSolver, opcodes, values, &program.unconstrained_functions, &[]);
            if machine.solve() == ACVMStatus::Solved {
                return Ok(machine.finalize());
            }
            // The solver's own message may quote the witness.
            prover.unsatisfied()?;
            (opcodes, values) = (&opcodes[machine.instruction_pointer() + 1..], machine.witness_map().clone());
        }
    }
}

/// Only for what this program or its build compressed.
pub fn gunzip(compressed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(compressed).read_to_end(&mut bytes).expect("these are our own bytes");
    bytes
}
