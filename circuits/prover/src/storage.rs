//! A circuit as bytes, which are the same on every machine.
//!
//! After the header comes the number of sections, then each behind its length: the verifier's data, the public inputs,
//! the copy classes, and the generators in batches that decode side by side. The coefficients and Merkle tree of the
//! fixed polynomials follow as they lie in memory. Every number is little-endian and every field element canonical.

use plonky2::iop::generator::WitnessGeneratorRef;
use plonky2::plonk::circuit_data::{CommonCircuitData, VerifierCircuitData};
use plonky2::util::serialization::{
    Buffer, DefaultGateSerializer, IoResult, Read as _, Remaining as _, WitnessGeneratorSerializer, Write as _,
};
use rayon::prelude::*;

use crate::circuit::supported_gates;
use crate::commitment::Commitment;
use crate::error::contain;
use crate::lanes::Backend;
use crate::matrix::Matrix;
use crate::merkle::Tree;
use crate::polynomials::Polynomials;
use crate::witness::Generators;
use crate::{Circuit, D, Error, F};

const HEADER: &[u8] = b"shoal circuit 1\n";
const GENERATORS_PER_SECTION: usize = 8192;
const UNDECODABLE: Error = Error::Damaged("it does not decode");
const TRUNCATED: Error = Error::Damaged("it ends early");

type Serializer<'a> = &'a (dyn WitnessGeneratorSerializer<F, D> + Sync);
type Common = CommonCircuitData<F, D>;

impl Circuit {
    /// The bytes for [`Circuit::from_bytes`]. `serializer` must know each of the circuit's witness generators.
    pub fn to_bytes(&self, serializer: Serializer) -> Result<Vec<u8>, Error> {
        let sections = self.sections(serializer).map_err(|_| Error::NotSerializable)?;
        let mut bytes = [HEADER, &(sections.len() as u64).to_le_bytes()].concat();
        for section in sections {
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

    /// The bytes are trusted: an altered circuit could put the witness into its proofs. Check their digest.
    pub fn from_bytes(bytes: &[u8], serializer: Serializer) -> Result<Self, Error> {
        let backend = Backend::selected()?;
        contain(UNDECODABLE, || decode(bytes, serializer, backend))
    }

    fn sections(&self, serializer: Serializer) -> IoResult<Vec<Vec<u8>>> {
        let mut public_inputs = Vec::new();
        public_inputs.write_target_vec(&self.generators.public_inputs)?;
        let verifier = self.verifier.to_bytes(&DefaultGateSerializer)?;
        let mut sections = vec![verifier, public_inputs, encode_classes(&self.generators.classes)];
        for batch in self.generators.list.chunks(GENERATORS_PER_SECTION) {
            let mut bytes = Vec::new();
            batch.iter().try_for_each(|generator| serializer.write_generator(&mut bytes, generator, self.common()))?;
            sections.push(bytes);
        }
        Ok(sections)
    }
}

fn decode(mut bytes: &[u8], serializer: Serializer, backend: Backend) -> Result<Circuit, Error> {
    if take(&mut bytes, HEADER.len())? != HEADER {
        return Err(Error::Damaged("it is not a circuit, or is one of another version"));
    }
    let sections = (0..take_length(&mut bytes)?).map(|_| {
        let length = take_length(&mut bytes)?;
        take(&mut bytes, length)
    });
    let sections = sections.collect::<Result<Vec<_>, _>>()?;
    let [verifier, public_inputs, classes, batches @ ..] = &sections[..] else { return Err(UNDECODABLE) };
    let verifier =
        VerifierCircuitData::from_bytes(verifier.to_vec(), &DefaultGateSerializer).map_err(|_| UNDECODABLE)?;
    let common = &verifier.common;
    let gates = supported_gates(common)?;
    let public_inputs = Buffer::new(public_inputs).read_target_vec().map_err(|_| UNDECODABLE)?;

    let decode_list = || -> IoResult<Vec<_>> {
        batches.par_iter().map(|batch| decode_generators(batch, serializer, common)).collect()
    };
    let (classes, (fixed, list)) =
        rayon::join(|| decode_classes(classes), || rayon::join(|| decode_fixed(bytes, common), decode_list));
    let (classes, class_count) = classes.ok_or(UNDECODABLE)?;
    let list = list.map_err(|_| UNDECODABLE)?.into_iter().flatten().collect();
    let generators = Generators { list, classes, class_count, public_inputs };
    Ok(Circuit { verifier, gates, generators, fixed: fixed?, backend })
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Error> {
    bytes.split_off(..length).ok_or(TRUNCATED)
}

fn take_length(bytes: &mut &[u8]) -> Result<usize, Error> {
    Ok(u64::from_le_bytes(take(bytes, size_of::<u64>())?.as_chunks().0[0]) as usize)
}

fn decode_fixed(mut bytes: &[u8], common: &Common) -> Result<Commitment, Error> {
    let mut constants = Polynomials::zero(common.num_constants, common.degree())?;
    let mut labels = Polynomials::zero(common.config.num_routed_wires, common.degree())?;
    let mut tree = Tree::blank(common.degree())?;
    for matrix in [&mut constants.groups, &mut labels.groups, &mut tree.nodes] {
        fill_matrix(&mut bytes, matrix)?;
    }
    if !bytes.is_empty() {
        return Err(Error::Damaged("it goes on after its end"));
    }
    Ok(Commitment { batches: vec![constants, labels], tree, salts: None })
}

fn fill_matrix(bytes: &mut &[u8], matrix: &mut Matrix) -> Result<(), Error> {
    for column in 0..matrix.width() {
        let words = matrix.column_mut(column).as_flattened_mut();
        let stored = take(bytes, size_of_val(words))?.as_chunks().0;
        words.iter_mut().zip(stored).for_each(|(word, &stored)| *word = u64::from_le_bytes(stored));
    }
    Ok(())
}

fn decode_generators(
    bytes: &[u8],
    serializer: Serializer,
    common: &Common,
) -> IoResult<Vec<WitnessGeneratorRef<F, D>>> {
    let mut buffer = Buffer::new(bytes);
    std::iter::from_fn(|| (!buffer.is_empty()).then(|| serializer.read_generator(&mut buffer, common))).collect()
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
