//! Values that are cheaper to check than to compute in a circuit. A hint proves nothing: its user must constrain it.

use plonky2::field::types::Field;
use plonky2::iop::generator::{GeneratedValues, SimpleGenerator, WitnessGeneratorRef};
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartitionWitness, Witness, WitnessWrite};
use plonky2::plonk::circuit_data::CommonCircuitData;
use plonky2::util::serialization::{
    Buffer, DefaultGeneratorSerializer, IoError, IoResult, Read, WitnessGeneratorSerializer, Write,
};
use shoal_prover::{C, D, F};

use super::Builder;
use super::quintic::QuinticTarget;
use crate::curve::Quintic;

const ID: &str = "ShoalHint";

#[derive(Clone, Copy, Debug)]
enum Kind {
    Slope = 0,
    NonzeroWeights = 1,
}

#[derive(Debug)]
struct Hint {
    kind: Kind,
    inputs: Vec<Target>,
    output: [Target; 5],
}

/// (to − from) / run, or zero if run is.
pub fn slope(builder: &mut Builder, from: QuinticTarget, to: QuinticTarget, run: QuinticTarget) -> QuinticTarget {
    QuinticTarget(add_hint(builder, Kind::Slope, [from.0, to.0, run.0].concat()))
}

/// Weights under which the coefficients of `value` sum to one, if it is not zero.
pub fn nonzero_weights(builder: &mut Builder, value: QuinticTarget) -> [Target; 5] {
    add_hint(builder, Kind::NonzeroWeights, value.0.to_vec())
}

fn add_hint(builder: &mut Builder, kind: Kind, inputs: Vec<Target>) -> [Target; 5] {
    let output = builder.add_virtual_target_arr();
    builder.add_simple_generator(Hint { kind, inputs, output });
    output
}

impl SimpleGenerator<F, D> for Hint {
    fn id(&self) -> String {
        ID.to_owned()
    }

    fn dependencies(&self) -> Vec<Target> {
        self.inputs.clone()
    }

    fn run_once(&self, witness: &PartitionWitness<F>, generated: &mut GeneratedValues<F>) -> anyhow::Result<()> {
        let input = |index: usize| Quintic(std::array::from_fn(|i| witness.get_target(self.inputs[5 * index + i])));
        let output = match self.kind {
            Kind::Slope => ((input(1) - input(0)) * input(2).inverse()).0,
            Kind::NonzeroWeights => {
                let (coefficients, mut weights) = (input(0).0, [F::ZERO; 5]);
                if let Some(index) = coefficients.iter().position(F::is_nonzero) {
                    weights[index] = coefficients[index].inverse();
                }
                weights
            }
        };
        generated.set_target_arr(&self.output, &output)
    }

    fn serialize(&self, bytes: &mut Vec<u8>, _: &CommonCircuitData<F, D>) -> IoResult<()> {
        bytes.write_u8(self.kind as u8)?;
        bytes.write_target_vec(&self.inputs)?;
        bytes.write_target_array(&self.output)
    }

    fn deserialize(bytes: &mut Buffer, _: &CommonCircuitData<F, D>) -> IoResult<Self> {
        let kind = *[Kind::Slope, Kind::NonzeroWeights].get(usize::from(bytes.read_u8()?)).ok_or(IoError)?;
        Ok(Self { kind, inputs: bytes.read_target_vec()?, output: bytes.read_target_array()? })
    }
}

/// Where a circuit holds its slopes, in the order in which it asked for them.
#[cfg(test)]
pub fn slopes_of(built: &crate::circuits::Built) -> Vec<[Target; 5]> {
    let hints = built.prover_only.generators.iter().filter(|generator| generator.0.id() == ID).map(|generator| {
        let mut bytes = Vec::new();
        generator.0.serialize(&mut bytes, &built.common).unwrap();
        Hint::deserialize(&mut Buffer::new(&bytes), &built.common).unwrap()
    });
    hints.filter(|hint| matches!(hint.kind, Kind::Slope)).map(|hint| hint.output).collect()
}

/// Stores our hints beside the library's generators.
#[derive(Default)]
pub struct GeneratorSerializer(DefaultGeneratorSerializer<C, D>);

impl WitnessGeneratorSerializer<F, D> for GeneratorSerializer {
    fn read_generator(
        &self,
        bytes: &mut Buffer,
        common: &CommonCircuitData<F, D>,
    ) -> IoResult<WitnessGeneratorRef<F, D>> {
        if bytes.read_bool()? {
            Ok(WitnessGeneratorRef::new(Hint::deserialize(bytes, common)?.adapter()))
        } else {
            self.0.read_generator(bytes, common)
        }
    }

    fn write_generator(
        &self,
        bytes: &mut Vec<u8>,
        generator: &WitnessGeneratorRef<F, D>,
        common: &CommonCircuitData<F, D>,
    ) -> IoResult<()> {
        let is_hint = generator.0.id() == ID;
        bytes.write_bool(is_hint)?;
        if is_hint { generator.0.serialize(bytes, common) } else { self.0.write_generator(bytes, generator, common) }
    }
}
