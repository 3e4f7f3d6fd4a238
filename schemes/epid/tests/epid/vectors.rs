//! Files that Intel's SDK wrote, with its answers.

use std::fs;
use std::path::PathBuf;

use rand::SeedableRng;
use rand::rngs::StdRng;
use shoal_epid::*;

use crate::fixture::{MESSAGE, verify};

fn vectors() -> Option<PathBuf> {
    shoal_test_material::outside("../shared/vectors/epid")
}

fn samples() -> Option<impl Fn(&str) -> Vec<u8>> {
    vectors().map(|folder| move |name: &str| fs::read(folder.join(format!("sample-{name}.bin"))).unwrap())
}

#[test]
fn every_case_gets_the_answer_of_the_sdk() {
    let Some(folder) = vectors() else { return };
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(cases.len() >= 25);
    for case in cases {
        let read = |name: &str| fs::read(case.join(format!("{name}.bin"))).ok();
        let [ca, group, signature, message] = ["ca", "group", "signature", "message"].map(|name| read(name).unwrap());
        let optional = ["privrl", "sigrl", "grouprl", "verifierrl", "basename"].map(read);
        let [priv_rl, sig_rl, group_rl, verifier_rl, basename] = optional.each_ref().map(Option::as_deref);
        let files = VerifierFiles { ca: &ca, group: &group, hash: None, priv_rl, sig_rl, group_rl, verifier_rl };
        let result = Verifier::new(&files).and_then(|verifier| verifier.verify(&signature, &message, basename));

        let expected: serde_json::Value = serde_json::from_slice(&fs::read(case.join("case.json")).unwrap()).unwrap();
        assert_eq!(Verdict::of(&result).name(), expected["expect"], "{}: {result:?}", case.display());
        let stale = result.is_err_and(|error| error.kind == ErrorKind::OtherSigRlVersion);
        assert_eq!(stale, expected["note"].as_str().unwrap().contains("version mismatch"), "{}", case.display());
    }
}

#[test]
fn the_sample_members_sign_in_their_own_forms() {
    let Some(sample) = samples() else { return };
    for (prefix, form) in [("", Form::Ordinary), ("split-", Form::Split)] {
        let [ca, group, key] = ["ca", "group", "member-key"].map(|name| sample(&format!("{prefix}{name}")));
        let member = Member::read(&Group::read(&ca, &group, None).unwrap(), &key).unwrap();
        assert_eq!(*member.to_file(), key);
        let signature = member.sign(MESSAGE, None, None, &mut StdRng::seed_from_u64(1)).unwrap();
        let files = VerifierFiles { ca: &ca, group: &group, ..Default::default() };
        assert_eq!(verify(files, &signature, None).unwrap().form, form);
    }
}

#[test]
fn the_join_requests_of_the_sdk_are_admitted_for_their_nonce_only() {
    let Some(sample) = samples() else { return };
    let group = Group::read(&sample("split-ca"), &sample("join-group"), None).unwrap();
    let issuer = Issuer::read(&group, &sample("join-issuer-key")).unwrap();
    let rng = &mut StdRng::seed_from_u64(1);
    for request in ["join-request", "join-request-split"].map(&sample) {
        issuer.admit(&sample("join-nonce"), &request, rng).unwrap();
        assert_eq!(issuer.admit(&[0; 32], &request, rng).unwrap_err().kind, ErrorKind::Invalid);
    }

    // The sample key holds the secret behind the ordinary request, so our credential for it must fit that secret.
    let key = sample("join-member-key");
    assert_eq!(Member::read(&group, &key).unwrap().form(), Form::Ordinary);
    let credential = issuer.admit(&sample("join-nonce"), &sample("join-request"), rng).unwrap();
    Member::read(&group, &[&credential, &key[112..]].concat()).unwrap();
}

#[test]
fn a_compressed_key_expands_as_in_the_sdk() {
    let Some(sample) = samples() else { return };
    let group = Group::read(&sample("split-ca"), &sample("join-group"), None).unwrap();
    let member = Member::read(&group, &sample("join-compressed-key")).unwrap();
    assert_eq!(*member.to_file(), sample("join-decompressed-key"));
}

#[test]
fn a_verifier_rl_is_written_back_unchanged() {
    let Some(folder) = vectors() else { return };
    let read = |name: &str| fs::read(folder.join("14-revoked-verifier").join(name)).unwrap();
    let group = Group::read(&read("ca.bin"), &read("group.bin"), None).unwrap();
    assert_eq!(VerifierRl::read(&group, &read("verifierrl.bin")).unwrap().to_file(), read("verifierrl.bin"));
}
