//! Files that Zenroom wrote, with the answers that it gave.

use std::fs;

use shoal_reflow::{Anchors, Error, Evidence, Fact, Issuers, Verdict, verify};

#[test]
fn every_case_gets_its_answer_and_none_is_valid_unpinned() {
    let Some(folder) = shoal_test_material::outside("../shared/vectors/reflow") else { return };
    let mut count = 0;
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let read = |name: &str| fs::read(path.join(name).with_extension("json")).ok();
        let Some(case) = read("case") else { continue };
        let case: serde_json::Value = serde_json::from_slice(&case).unwrap();
        let [seal, signature, passport, document] = ["seal", "signature", "passport", "document"].map(read);
        let evidence = Evidence {
            seal: seal.as_deref(),
            signature: signature.as_deref(),
            passport: passport.as_deref(),
            documents: document.as_deref().into_iter().collect(),
        };
        let issuers = read("issuer").map(|file| Issuers::from_files(&[file]).unwrap());
        let outcome = verify(&evidence, Anchors { issuers: issuers.as_ref(), ..Anchors::default() });
        let answer = match &outcome {
            Ok(report) => {
                assert_eq!(
                    (report.verdict, &report.kind.to_string().into()),
                    (Verdict::Unauthenticated, &case["kind"])
                );
                let modest = [Fact::DocumentIdentity, Fact::Balances, Fact::FingerprintIsNew, Fact::CredentialProof];
                assert!(report.established.iter().all(|fact| modest.contains(fact)), "{report:?}");
                "valid"
            }
            Err(Error::Invalid(_)) => "invalid",
            Err(Error::Malformed { .. }) => "malformed",
        };
        assert_eq!(case.get("strict_expect").unwrap_or(&case["expect"]), answer, "{}: {outcome:?}", path.display());
        count += 1;
    }
    assert!(count > 0);
}
