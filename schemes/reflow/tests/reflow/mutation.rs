//! Damaged files of every kind never cause a panic, and never pass as something else.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use shoal_reflow::{Anchors, Document, Error, Identities, Issuers, Keyring, Participants, PublicKey, SealKey};

use crate::fixture::*;

const FRAGMENTS: [&str; 14] =
    ["", "A", "/", "=", "\"", "\\u0000", "\\ud800", "[", "{}", "null", "1e99", "-0.", "\":{\"", "f38="];

/// Replaces a short run of the file with a fragment of JSON or base64.
fn damage(file: &str, seed: u64) -> String {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut bytes, fragment) = (file.as_bytes().to_vec(), FRAGMENTS.choose(&mut random).unwrap());
    let start = random.random_range(0..bytes.len());
    let length = *[fragment.len(), fragment.len(), 0, 4, 68].choose(&mut random).unwrap();
    bytes.splice(start..file.len().min(start + length), fragment.bytes());
    String::from_utf8_lossy(&bytes).into()
}

/// With `is_authenticated`, `read` may accept a damaged file only if its JSON is unchanged.
fn survives<T>(file: &str, is_authenticated: bool, read: impl Fn(&str) -> Result<T, Error>) {
    assert!(read(file).is_ok(), "{file}");
    for seed in 0..400 {
        let damaged = damage(file, seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| read(&damaged).is_ok()));
        let is_sound = outcome.is_ok_and(|passed| !(passed && is_authenticated) || get(&damaged, "") == get(file, ""));
        assert!(is_sound, "seed {seed}: {damaged}");
    }
}

#[test]
fn evidence_survives_mutation() {
    let world = World::new();
    let passport = world.passport(&[identity("ore")]).unwrap();
    let signer = PublicKey::from_json(world.members[0].public_key.as_bytes()).unwrap();
    let pinned = Anchors { signer: Some(&signer), ..world.anchors() };
    // A seal's fingerprints are optional and not covered, so their name can change unnoticed.
    survives(&world.seal_signed_by(&[0, 1]), false, |file| verify_seal(file, Anchors::default()));
    survives(&world.signature(0), true, |file| verify_signature(file, &world.opened, pinned));
    survives(&world.signature(0), true, |file| world.collector(&world.opened).add(file.as_bytes()));
    survives(&passport, true, |file| verify_passport(file, DOCUMENT, world.anchors()));
    survives(&passport, false, |file| Identities::from_files(&[file]).and(SealKey::from_json(file.as_bytes())));
    survives(r#"{"a b": [1, -2.5e3, 1700000001, null, true], "é": {"k": "v"}}"#, false, |file| {
        Document::from_json(file.as_bytes())
    });
}

#[test]
fn keys_and_credentials_survive_mutation() {
    let world = World::new();
    let Member { keyring, public_key, credentials } = &world.members[0];
    let request = keyring.request_credential().unwrap();
    let [first, second] = world.issuer_keyrings.each_ref().map(|issuer| issuer.issue(request.as_bytes()).unwrap());
    survives(&request, true, |file| world.issuer_keyrings[0].issue(file.as_bytes()));
    survives(&first, true, |file| keyring.unblind(&[file, &second], &world.issuers));
    survives(credentials, true, |file| {
        keyring.sign(world.opened.as_bytes(), &document(DOCUMENT), file.as_bytes(), &world.issuers)
    });
    survives(&world.issuer_files[0], false, |file| Issuers::from_files(&[file]));
    survives(public_key, false, |file| Participants::from_files(&[file]).and(PublicKey::from_json(file.as_bytes())));
    survives(&keyring.to_json(), false, |file| Keyring::from_json(file.as_bytes())?.request_credential());
}
