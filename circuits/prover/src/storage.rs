//! A circuit as bytes, which are the same on every machine.
//!
//! After the header come three sections, each behind its length: the verifier's data, the public inputs with the
//! generators, and the copy classes. The coefficients and Merkle tree of the fixed polynomials follow as they lie in
//! memory. Every number is little-endian and every field element canonical.

use std::io::{self, Read};

use plonky2::plonk::circuit_data::{CommonCircuitData, VerifierCircuitData};
use plonky2::util::serialization::{
    Buffer, DefaultGateSerializer, IoResult, Read as _, WitnessGeneratorSerializer, Write as _,
};

use crate::circuit::supported_gates;
use crate::commitment::Commitment;
use crate::error::contain;
use crate::lanes::Backend;
use crate::matrix::Matrix;
use crate::merkle::Tree;
use crate::polynomials::Polynomials;
use crate::witness::Generators;
use crate::{Circuit, D, Error, F};

const HEADER: &[u8; 16] = b"shoal circuit 1\n";
const UNDECODABLE: Error = Error::Damaged("it does not decode");
const TRUNCATED: Error = Error::Damaged("it ends early");

impl Circuit {
    /// The bytes for [`Circuit::read`]. `serializer` must know each of the circuit's witness generators.
    pub fn to_bytes(&self, serializer: &dyn WitnessGeneratorSerializer<F, D>) -> Result<Vec<u8>, Error> {
        let mut bytes = HEADER.to_vec();
        for section in [
            self.verifier.to_bytes(&DefaultGateSerializer),
            encode_generators(&self.generators, serializer, self.common()),
            Ok(encode_classes(&self.generators.classes)),
        ] {
            let section = section.map_err(|_| Error::NotSerializable)?;
            bytes.extend((section.len() as u64).to_le_bytes());
            bytes.extend(section);
        }
        for matrix in [&self.constants().groups, &self.labels().groups, &self.fixed.tree.nodes] {
            for column in matrix.columns() {
                bytes.extend(column.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
            }
        }
        Ok(bytes)
    }

    /// Reads what [`Circuit::to_bytes`] wrote, in a few large reads.
    ///
    /// The bytes are trusted: an altered circuit could put the witness into its proofs. Check their digest.
    pub fn read(mut source: impl Read, serializer: &dyn WitnessGeneratorSerializer<F, D>) -> Result<Self, Error> {
        let backend = Backend::selected()?;
        contain(UNDECODABLE, || read(&mut source, serializer, backend))
    }
}

fn read(
    source: &mut dyn Read,
    serializer: &dyn WitnessGeneratorSerializer<F, D>,
    backend: Backend,
) -> Result<Circuit, Error> {
    if &read_array(source)? != HEADER {
        return Err(Error::Damaged("it is not a circuit, or is one of another version"));
    }
    let verifier =
        VerifierCircuitData::from_bytes(read_section(source)?, &DefaultGateSerializer).map_err(|_| UNDECODABLE)?;
    let common = &verifier.common;
    let gates = supported_gates(common)?;
    let mut generators = decode_generators(&read_section(source)?, serializer, common).map_err(|_| UNDECODABLE)?;
    (generators.classes, generators.class_count) = decode_classes(&read_section(source)?).ok_or(UNDECODABLE)?;

    let mut constants = Polynomials::zero(common.num_constants, common.degree())?;
    let mut labels = Polynomials::zero(common.config.num_routed_wires, common.degree())?;
    let mut tree = Tree::blank(common.degree())?;
    for matrix in [&mut constants.groups, &mut labels.groups, &mut tree.nodes] {
        read_matrix(source, matrix)?;
    }
    if source.take(1).read_to_end(&mut Vec::new()).map_err(Error::Io)? > 0 {
        return Err(Error::Damaged("it goes on after its end"));
    }
    let fixed = Commitment { batches: vec![constants, labels], tree, salts: None };
    Ok(Circuit { verifier, gates, generators, fixed, backend })
}

fn fill(source: &mut dyn Read, bytes: &mut [u8]) -> Result<(), Error> {
    let classify =
        |error: io::Error| if error.kind() == io::ErrorKind::UnexpectedEof { TRUNCATED } else { Error::Io(error) };
    source.read_exact(bytes).map_err(classify)
}

fn read_array<const LENGTH: usize>(source: &mut dyn Read) -> Result<[u8; LENGTH], Error> {
    let mut bytes = [0; LENGTH];
    fill(source, &mut bytes).map(|()| bytes)
}

fn read_section(source: &mut dyn Read) -> Result<Vec<u8>, Error> {
    const LONGEST: u64 = 1 << 28;

    let length = u64::from_le_bytes(read_array(source)?);
    if length > LONGEST {
        return Err(Error::Damaged("a section is too long"));
    }
    let mut bytes = vec![0; length as usize];
    fill(source, &mut bytes).map(|()| bytes)
}

fn read_matrix(source: &mut dyn Read, matrix: &mut Matrix) -> Result<(), Error> {
    for column in 0..matrix.width() {
        let words = matrix.column_mut(column).as_flattened_mut();
        fill(source, bytemuck::cast_slice_mut(words))?;
        words.iter_mut().for_each(|word| *word = u64::from_le(*word));
    }
    Ok(())
}

fn encode_generators(
    generators: &Generators,
    serializer: &dyn WitnessGeneratorSerializer<F, D>,
    common: &CommonCircuitData<F, D>,
) -> IoResult<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.write_target_vec(&generators.public_inputs)?;
    bytes.write_usize(generators.list.len())?;
    for generator in &generators.list {
        serializer.write_generator(&mut bytes, generator, common)?;
    }
    Ok(bytes)
}

/// Leaves the classes empty.
fn decode_generators(
    bytes: &[u8],
    serializer: &dyn WitnessGeneratorSerializer<F, D>,
    common: &CommonCircuitData<F, D>,
) -> IoResult<Generators> {
    let mut buffer = Buffer::new(bytes);
    let public_inputs = buffer.read_target_vec()?;
    let count = buffer.read_usize()?;
    let mut list = Vec::with_capacity(count.min(bytes.len()));
    for _ in 0..count {
        list.push(serializer.read_generator(&mut buffer, common)?);
    }
    Ok(Generators::new(list, &[], public_inputs))
}

/// Most targets begin a new class. So each entry is a run of those, then the class of the one target that ends the run.
fn encode_classes(classes: &[usize]) -> Vec<u8> {
    let mut words = vec![classes.len() as u32];
    let (mut seen, mut run) = (0, 0);
    for &class in classes {
        if class == seen {
            (seen, run) = (seen + 1, run + 1);
        } else {
            words.extend([std::mem::take(&mut run), class as u32]);
        }
    }
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

/// The class of each target, and the number of classes.
fn decode_classes(bytes: &[u8]) -> Option<(Vec<usize>, usize)> {
    const MOST_TARGETS: usize = 1 << 26;

    let mut words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize);
    let targets = words.next().filter(|&targets| targets <= MOST_TARGETS)?;
    let mut classes = Vec::with_capacity(targets);
    let mut seen = 0;
    while let Some(run) = words.next() {
        if run >= targets - classes.len() {
            return None;
        }
        classes.extend(seen..seen + run);
        seen += run;
        classes.push(words.next().filter(|&class| class < seen)?);
    }
    let class_count = seen + targets - classes.len();
    classes.extend(seen..class_count);
    Some((classes, class_count))
}
