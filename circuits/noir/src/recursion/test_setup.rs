//! A reference string whose secret is known, so that anyone can forge proofs under it, and the older build of `bb` that
//! will verify under it. Merging takes more real points than the tests have.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use acir::circuit::opcodes::BlackBoxFuncCall;
use acir::circuit::{Opcode, Program};
use acir::{FieldElement, SerializationFormat};
use ark_bn254::{Fq, G1Projective, G2Projective};
use ark_ec::scalar_mul::BatchMulPreprocessing;
use ark_ec::{CurveGroup, PrimeGroup};
use ark_ff::Field;
use rmpv::Value;
use sha2::{Digest, Sha256};
use shoal_attest::Result;
use shoal_attest::backend::Work;
use shoal_attest::files::{self, Access};
use shoal_bn254::field::{Fr, to_digest};

use crate::barretenberg::{self, ProofSystem, Reply, Request};
use crate::circuits::{ATTESTATION, Circuit, MERGE, Solved, gunzip};
use crate::proof::{Key, Proof, reversed};
use crate::toolchain::pinned_build;

const SECRET: u64 = 0x5eed_5eed_5eed_5eed;

/// Only there so that a broken test ends.
pub const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct TestSetup {
    program: PathBuf,
    cache: PathBuf,
}

/// A build of `bb` from `npm ci`.
pub fn installed(package: &str) -> Option<PathBuf> {
    shoal_test_material::outside(&format!(
        "circuits/noir/node_modules/{package}/build/{}/bb",
        pinned_build().unwrap().0
    ))
}

impl TestSetup {
    pub fn new() -> Option<Self> {
        let cache = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tmp/noir-test-setup");
        let setup = Self { program: installed("bb-test")?, cache };
        fs::create_dir_all(&setup.cache).unwrap();
        static GENERATION: Once = Once::new();
        if !setup.points_path().exists() {
            GENERATION
                .call_once(|| files::replace(&setup.points_path(), &points(MERGE.points), Access::Owner).unwrap());
        }
        Some(setup)
    }

    pub fn points_path(&self) -> PathBuf {
        self.cache.join(format!("{SECRET:x}-{}.points", MERGE.points))
    }

    pub fn key(&self, circuit: &Circuit) -> Key {
        let digest = Sha256::new().chain_update(SECRET.to_le_bytes()).chain_update(circuit.compiled).finalize();
        let path = self.cache.join(format!("{}.key", hex::encode(digest)));
        if !path.exists() {
            let key = self.call(vec![Request::key(older_layout(circuit))]).unwrap().key().unwrap();
            files::replace(&path, &key.encode(), Access::Owner).unwrap();
        }
        Key::decode(&fs::read(path).unwrap()).unwrap()
    }

    /// A circuit with an attestation's parameters that checks nothing of the statement. Each variant has its own key.
    pub fn impostor(&self, variant: usize) -> (Circuit, Key) {
        let mut program = Program::<FieldElement>::deserialize_program(ATTESTATION.compiled).unwrap();
        // It keeps the opening checks that bits are bits, because `bb` wants the last parameter in some constraint.
        let opcodes = &mut program.functions[0].opcodes;
        let is_range = |opcode: &&_| matches!(opcode, Opcode::BlackBoxFuncCall(BlackBoxFuncCall::RANGE { .. }));
        opcodes.truncate(opcodes.iter().take_while(is_range).count());
        opcodes.drain(..variant);
        program.functions[0].assert_messages.clear();
        let compiled = Program::serialize_program_with_format(&program, SerializationFormat::MsgpackCompact).leak();
        let circuit = Circuit { compiled, ..ATTESTATION };
        let key = self.key(&circuit);
        (circuit, key)
    }

    fn call(&self, requests: Vec<Request>) -> Result<Reply> {
        barretenberg::call(Command::new(&self.program), |place| symlink(self.points_path(), place), requests, PATIENCE)
    }
}

impl ProofSystem for TestSetup {
    fn check(&self, _work: Work) -> Result<()> {
        Ok(())
    }

    fn can_merge_under(&self, _key: &Key) -> bool {
        true
    }

    fn prove(&self, circuit: &Circuit, key: &Key, solved: Solved) -> Result<Proof> {
        self.call(vec![Request::prove(older_layout(circuit), key, solved)])?.proof()
    }

    fn verify(&self, key: &Key, public_inputs: &[Fr], proof: &Proof) -> Result<bool> {
        let in_g2 = (G2Projective::generator() * Fr::from(SECRET)).into_affine();
        let in_g2 = big_endian([in_g2.x.c0, in_g2.x.c1, in_g2.y.c0, in_g2.y.c1]);
        let reference = [("points_buf", points(2).into()), ("num_points", 2.into()), ("g2_point", in_g2.into())];
        self.call(vec![Request::new("SrsInitSrs", reference), Request::verify(key, public_inputs, proof)])?.verdict()
    }
}

pub fn points(count: usize) -> Vec<u8> {
    let table = BatchMulPreprocessing::new(G1Projective::generator(), count);
    let powers: Vec<_> =
        std::iter::successors(Some(Fr::ONE), |last| Some(*last * Fr::from(SECRET))).take(count).collect();
    let points = powers.chunks(1 << 16).flat_map(|powers| table.batch_mul(powers));
    big_endian(points.flat_map(|point| [point.x, point.y]))
}

fn big_endian(coordinates: impl IntoIterator<Item = Fq>) -> Vec<u8> {
    coordinates.into_iter().flat_map(|coordinate| reversed(to_digest(coordinate))).collect()
}

/// Every witness that is no parameter is in some constraint, where it is printed as `w` and its index.
fn highest_witness(circuit: &Circuit) -> u32 {
    let text = Program::<FieldElement>::deserialize_program(circuit.compiled).unwrap().functions[0].to_string();
    let words = text.split(|character: char| !character.is_alphanumeric());
    words.filter_map(|word| word.strip_prefix('w')?.parse().ok()).max().unwrap()
}

/// The older build wants the highest index of a witness, as the circuit's second field.
fn older_layout(circuit: &Circuit) -> Vec<u8> {
    fn list(value: &mut Value) -> &mut Vec<Value> {
        let Value::Array(items) = value else { panic!("not a list") };
        items
    }

    let mut bytes = gunzip(circuit.compiled);
    let mut program = rmpv::decode::read_value(&mut &bytes[1..]).unwrap();
    let main = list(&mut list(&mut list(&mut program)[0])[0]);
    main.insert(1, highest_witness(circuit).into());
    bytes.truncate(1);
    rmpv::encode::write_value(&mut bytes, &program).unwrap();
    bytes
}
