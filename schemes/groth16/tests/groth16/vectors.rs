//! Files that ZPiE and snarkjs wrote, with the answers that they gave.

use std::fs;

use serde_json::Value;
use shoal_groth16::{Error, VerifyingKey};

use crate::fixture::Files;

#[test]
fn every_case_gets_its_tools_answer() {
    let Some(folder) = shoal_test_material::outside("../shared/vectors/groth16") else { return };
    let cases = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|path| path.is_dir()).collect();
    assert!(!cases.is_empty());
    for path in cases {
        let read = |name| fs::read(path.join(name));
        let case: Value = serde_json::from_slice(&read("case.json").unwrap()).unwrap();
        let files = Files { proof: read("proof").unwrap(), public: read("public").ok() };
        let verdict = VerifyingKey::from_bytes(&read("key").unwrap()).and_then(|key| {
            assert!(key.format().to_string().starts_with(case["format"].as_str().unwrap()));
            files.verify(&key)
        });
        let answer = match &verdict {
            Ok(_) => "valid",
            Err(Error::Invalid(_)) => "invalid",
            Err(Error::Malformed { cause, .. }) if cause.contains("forge") => "weak",
            Err(Error::Malformed { .. }) => "malformed",
        };
        let expected = match case["note"].as_str().unwrap() {
            note if note.starts_with("[weak key]") => vec!["weak"],
            note if note.starts_with("[any rejection]") => vec!["invalid", "malformed"],
            _ => vec![case["expect"].as_str().unwrap()],
        };
        assert!(expected.contains(&answer), "{}: {verdict:?}", path.display());
    }
}
