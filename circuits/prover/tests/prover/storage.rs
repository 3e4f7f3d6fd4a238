use plonky2::util::serialization::DefaultGeneratorSerializer;
use shoal_prover::{C, Circuit, D, Error};

use crate::{Sample, hiding, plain};

const SERIALIZER: DefaultGeneratorSerializer<C, D> = DefaultGeneratorSerializer { _phantom: std::marker::PhantomData };

#[test]
fn stored_circuits_are_deterministic_and_prove_again() {
    for config in [plain(), hiding()] {
        let sample = Sample::new(config.clone());
        let bytes = sample.circuit.to_bytes(&SERIALIZER).unwrap();
        assert!(Sample::new(config).circuit.to_bytes(&SERIALIZER).unwrap() == bytes);
        let loaded = Circuit::from_bytes(&bytes, &SERIALIZER).unwrap();
        assert!(loaded.to_bytes(&SERIALIZER).unwrap() == bytes);
        sample.circuit.verifier_data().verify(loaded.prove(sample.honest_inputs()).unwrap()).unwrap();
    }
}

/// Users pin digests, so the bytes may not depend on the run, the lanes or the processor.
#[test]
fn the_stored_bytes_are_the_same_everywhere() {
    let bytes = Sample::new(hiding()).circuit.to_bytes(&SERIALIZER).unwrap();
    assert_eq!(
        blake3::hash(&bytes).to_hex().as_str(),
        "545097d348c519020a21ad8f69feaf98e1c3b55ffd9960eb1ca326bb552cb0f3"
    );
}

#[test]
fn truncated_lengthened_and_foreign_bytes_are_errors() {
    let bytes = Sample::new(plain()).circuit.to_bytes(&SERIALIZER).unwrap();
    let damage = |bytes: &[u8]| match Circuit::from_bytes(bytes, &SERIALIZER) {
        Err(Error::Damaged(cause)) => cause,
        other => panic!("{other:?}"),
    };
    for length in (0..bytes.len()).step_by(97).chain([bytes.len() - 1]) {
        assert_eq!(damage(&bytes[..length]), "it ends early");
    }
    assert_eq!(damage(&[&bytes[..], &[0]].concat()), "it goes on after its end");
    assert!(damage(&bytes[1..]).contains("another version"));
    assert_eq!(damage(&[&bytes[..16], &[0xff; 8]].concat()), "it ends early");
    assert_eq!(damage(&[&bytes[..16], &[0; 8]].concat()), "it does not decode");
}
