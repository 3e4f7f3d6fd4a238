//! Runs a circuit as a forger would: with hints of their own.

use acir::FieldElement;
use acir::circuit::brillig::BrilligOutputs;
use acir::circuit::opcodes::{BlackBoxFuncCall, FunctionInput};
use acir::circuit::{Opcode, Program};
use acir::native_types::{Witness, WitnessMap};
use acvm::pwg::{ACVM, ACVMStatus, input_to_value};
use bn254_blackbox_solver::Bn254BlackBoxSolver;
use shoal_bn254::field::{Fr, to_digest};

use super::forgeries::Hint;
use crate::barretenberg::ProofSystem;
use crate::proof::{Fields, Key, reversed};
use crate::recursion::test_setup::TestSetup;

#[derive(Clone)]
pub struct Attempt {
    pub parameters: Vec<Fr>,
    pub hint: Hint,
}

pub fn accepts(compiled: &[u8], Attempt { parameters, hint }: &Attempt, setup: &TestSetup) -> bool {
    let program = Program::deserialize_program(compiled).unwrap();
    run(&program, parameters, |outputs, values| forged_outputs(outputs, hint, values), setup)
}

/// How many values the circuit takes from hints. It must refuse another value for any one of them.
pub fn count_bound_hints(compiled: &[u8], parameters: &[Fr], setup: &TestSetup) -> usize {
    let (program, mut hinted) = (Program::deserialize_program(compiled).unwrap(), Vec::new());
    let record = |outputs: &[BrilligOutputs], _: &_| {
        for output in outputs {
            match output {
                BrilligOutputs::Simple(witness) => hinted.push(*witness),
                BrilligOutputs::Array(witnesses) => hinted.extend(witnesses),
            }
        }
        Vec::new()
    };
    assert!(run(&program, parameters, record, setup));
    for witness in &hinted {
        let mut is_changed = false;
        // One less the value, so that a bit stays a bit.
        let change = |_: &[_], values: &WitnessMap<FieldElement>| {
            let value = values.get(witness).filter(|_| !std::mem::replace(&mut is_changed, true));
            value.map(|value| (*witness, Fr::from(1) - value.into_repr())).into_iter().collect()
        };
        assert!(!run(&program, parameters, change, setup), "{witness:?} is free");
    }
    hinted.len()
}

/// The solver skips inner verifications. Here `bb` makes them natively, on the wires that the circuit hands them.
fn run(
    program: &Program<FieldElement>,
    parameters: &[Fr],
    mut after_hint: impl FnMut(&[BrilligOutputs], &WitnessMap<FieldElement>) -> Vec<(Witness, Fr)>,
    setup: &TestSetup,
) -> bool {
    let (main, mut values) = (&program.functions[0], WitnessMap::new());
    assert_eq!(parameters.len(), main.circuit_arguments().len());
    for (index, parameter) in (0..).zip(parameters) {
        values.insert(Witness::new(index), FieldElement::from_repr(*parameter));
    }
    let mut machine = ACVM::new(&Bn254BlackBoxSolver, &main.opcodes, values, &program.unconstrained_functions, &[]);
    for opcode in &main.opcodes {
        if let ACVMStatus::Failure(cause) = machine.solve_opcode() {
            assert!(!matches!(opcode, Opcode::BrilligCall { .. }), "a hint that fails refuses nothing: {cause}");
            return false;
        }
        match opcode {
            Opcode::BrilligCall { outputs, .. } => {
                for (witness, value) in after_hint(outputs, machine.witness_map()) {
                    machine.overwrite_witness(witness, FieldElement::from_repr(value));
                }
            }
            Opcode::BlackBoxFuncCall(call) if !inner_proof_holds(call, machine.witness_map(), setup) => return false,
            _ => {}
        }
    }
    true
}

fn forged_outputs(outputs: &[BrilligOutputs], hint: &Hint, values: &WitnessMap<FieldElement>) -> Vec<(Witness, Fr)> {
    match (outputs, hint) {
        ([BrilligOutputs::Simple(output)], Hint::Value { honest, forged }) if values[output].into_repr() == *honest => {
            vec![(*output, *forged)]
        }
        // No other hint has as many outputs as one of the trees has levels.
        ([BrilligOutputs::Array(outputs)], Hint::IndexBits { bits, .. }) if outputs.len() == bits.len() => {
            outputs.iter().copied().zip(bits.iter().copied()).collect()
        }
        _ => Vec::new(),
    }
}

/// True of any other call.
fn inner_proof_holds(
    call: &BlackBoxFuncCall<FieldElement>,
    values: &WitnessMap<FieldElement>,
    setup: &TestSetup,
) -> bool {
    let BlackBoxFuncCall::RecursiveAggregation { verification_key, proof, public_inputs, key_hash, predicate, .. } =
        call
    else {
        return true;
    };
    let value = |input: &FunctionInput<FieldElement>| input_to_value(values, *input).unwrap().into_repr();
    let bytes = |inputs: &[_]| inputs.iter().flat_map(|input| reversed(to_digest(value(input)))).collect::<Vec<_>>();
    assert_eq!(value(predicate), Fr::from(1), "an inner verification is switched off");
    let (key, proof) = (Key::decode(&bytes(verification_key)).unwrap(), Fields::decode(&bytes(proof)).unwrap());
    let public_inputs: Vec<_> = public_inputs.iter().map(value).collect();
    key.hash() == value(key_hash) && setup.verify(&key, &public_inputs, &proof).unwrap()
}
