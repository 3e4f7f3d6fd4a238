//! Every format on both curves, read back from what the library writes.

use ark_bls12_381::Bls12_381;
use ark_bn254::Bn254;
use ark_ff::{AdditiveGroup, Field};
use shoal_groth16::{Engine, Format, PublicInput, VerifyingKey};

use crate::fixture::{FORMATS, Files, Setup, TEXT_2021, TEXT_2023, assert_invalid, assert_malformed};

fn accepts_proofs_and_returns_their_inputs<E: Engine>() {
    for (format, input_count) in FORMATS.into_iter().flat_map(|format| [0, 1, 40].map(|count| (format, count))) {
        let mut setup = Setup::<E>::new(input_count);
        let key = setup.prepare(format).unwrap();
        assert_eq!((key.curve(), key.format(), key.input_count()), (E::CURVE, format, input_count));
        let edges = [-E::Scalar::ONE, E::Scalar::ZERO, E::Scalar::ONE, 256u64.into()];
        for proof in [setup.prove(), setup.prove_inputs(edges.into_iter().cycle().take(input_count).collect())] {
            let expected = proof.inputs.iter().map(|input| input.to_string().parse().unwrap()).collect();
            assert_eq!(Files::new(&proof, format).verify(&key), Ok(expected), "{format}");
        }
    }
}

#[test]
fn every_format_works_on_bn128() {
    accepts_proofs_and_returns_their_inputs::<Bn254>();
}

#[test]
fn every_format_works_on_bls12_381() {
    accepts_proofs_and_returns_their_inputs::<Bls12_381>();
}

#[test]
fn given_inputs_pin_the_statement() {
    for format in FORMATS {
        let mut setup = Setup::<Bn254>::new(2);
        let key = setup.prepare(format).unwrap();
        let proof = setup.prove_inputs(vec![5.into(), 6.into()]).to_bytes(format);
        let verify = |public: &str| Files { proof: proof.clone(), public: Some(public.into()) }.verify(&key);
        assert_eq!(verify(r#"["5", 6]"#), Ok(vec![5.into(), 6.into()]));
        let reason = if format == Format::Snarkjs { "does not hold" } else { "input 1 is 6, but 7 was expected" };
        assert_invalid(verify(r#"["5", "7"]"#), reason);
        assert_malformed(verify(r#"["5"]"#), "public: has 1 inputs, but the key takes 2");
        assert_malformed(verify(r#"["5", "6", "0"]"#), "public: has 3 inputs");
    }
}

#[test]
fn text_files_survive_an_editor() {
    let edits: [fn(&str) -> String; 3] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| format!("\n{}\n\n", text.replace('\n', " \n")),
        |text| text.trim_end().into(),
    ];
    for (format, edit) in
        [Format::Snarkjs, TEXT_2021, TEXT_2023].into_iter().flat_map(|format| edits.map(|edit| (format, edit)))
    {
        let edit = |file: Vec<u8>| edit(str::from_utf8(&file).unwrap()).into_bytes();
        let mut setup = Setup::<Bn254>::new(1);
        let proof = setup.prove_inputs(vec![9.into()]);
        let key = VerifyingKey::from_bytes(&edit(setup.key().to_bytes(format))).unwrap();
        let files = Files { proof: edit(proof.to_bytes(format)), public: Some(edit(proof.public_json())) };
        assert_eq!(files.verify(&key), Ok(vec![9.into()]));
    }
}

#[test]
fn an_input_converts_between_decimal_and_bytes() {
    let input = PublicInput::from_be_bytes(&[1, 0, 0, 0, 0, 0, 0, 0, 2]).unwrap();
    assert_eq!(input.to_string(), "18446744073709551618");
    assert_eq!("18446744073709551618".parse(), Ok(input));
    assert_eq!(PublicInput::from_be_bytes(&input.to_be_bytes()), Ok(input));
    assert_malformed(PublicInput::from_be_bytes(&[1; 33]), "too large");
    assert_malformed("9".repeat(78).parse::<PublicInput>(), "too large");
}
