//! npm's snarkjs makes a fresh setup and proof for us to verify, and verifies what we write.

use std::fs;
use std::process::Command;

use ark_bls12_381::Bls12_381;
use ark_bn254::Bn254;
use ark_ff::{BigInteger, Field, PrimeField};
use shoal_groth16::{Engine, Format, VerifyingKey};

use crate::fixture::{Files, Setup, assert_invalid, assert_malformed};

/// iden3's container, which circuits and witnesses share: numbered sections, the first starting with the field.
fn container<Scalar: PrimeField>(magic: &[u8], version: u32, mut sections: Vec<Vec<u8>>) -> Vec<u8> {
    sections[0].splice(..0, [words(&[32]), Scalar::MODULUS.to_bytes_le()].concat());
    let mut file = [magic, &words(&[version, sections.len() as u32])].concat();
    for (number, section) in (1..).zip(sections) {
        file.extend([words(&[number, section.len() as u32, 0]), section].concat());
    }
    file
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// The circuit `output = input * secret`, on the wires 1, output, input and secret.
fn circuit<Scalar: PrimeField>() -> Vec<u8> {
    let wire = |index| [words(&[1, index]), Scalar::ONE.into_bigint().to_bytes_le()].concat();
    let (header, labels) = (words(&[4, 1, 1, 1, 4, 0, 1]), words(&[0, 0, 1, 0, 2, 0, 3, 0]));
    container::<Scalar>(b"r1cs", 1, vec![header, [2, 3, 1].map(wire).concat(), labels])
}

fn witness<Scalar: PrimeField>(wires: [Scalar; 4]) -> Vec<u8> {
    container::<Scalar>(b"wtns", 2, vec![words(&[4]), wires.map(|wire| wire.into_bigint().to_bytes_le()).concat()])
}

fn agrees_with_snarkjs<E: Engine>(curve: &str) {
    let Some(program) = shoal_test_material::outside("tests/peers/node_modules/.bin/snarkjs") else { return };
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    let write = |name: &str, bytes: Vec<u8>| fs::write(folder.path().join(name), bytes).unwrap();
    let run = |arguments: &str| {
        let output = Command::new(&program).args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "snarkjs {arguments}: {output:?}");
    };

    let (input, secret) = (E::Scalar::from(7u64), -E::Scalar::from(6u64));
    write("circuit", circuit::<E::Scalar>());
    write("witness", witness([E::Scalar::ONE, input * secret, input, secret]));
    run(&format!("powersoftau new {curve} 2 blank"));
    run("powersoftau contribute blank contributed -e=first");
    run("powersoftau prepare phase2 contributed powers");
    run("groth16 setup circuit powers unfinished");
    run("zkey contribute unfinished finished -e=second");
    run("zkey export verificationkey unfinished weak-key");
    run("zkey export verificationkey finished key");
    run("groth16 prove finished witness proof public");

    let key = VerifyingKey::from_bytes(&read("key")).unwrap();
    let files = Files { proof: read("proof"), public: Some(read("public")) };
    assert_eq!(files.verify(&key), Ok(vec![(input * secret).to_string().parse().unwrap(), 7.into()]));
    assert_invalid(Files { public: Some(br#"["42", "7"]"#.into()), ..files }.verify(&key), "does not hold");
    assert_malformed(VerifyingKey::from_bytes(&read("weak-key")), "no phase-2 contribution");
    assert_malformed(VerifyingKey::from_bytes(&read("finished")), "is a proving key");

    let mut setup = Setup::<E>::new(3);
    let proof = setup.prove();
    write("key", setup.key().to_bytes(Format::Snarkjs));
    write("proof", proof.to_bytes(Format::Snarkjs));
    write("public", proof.public_json());
    run("groth16 verify key public proof");
}

#[test]
fn snarkjs_agrees_on_bn128() {
    agrees_with_snarkjs::<Bn254>("bn128");
}

#[test]
fn snarkjs_agrees_on_bls12_381() {
    agrees_with_snarkjs::<Bls12_381>("bls12381");
}
