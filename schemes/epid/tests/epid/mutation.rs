//! Seeded damage to every kind of file. Nothing may panic, and what is authenticated must be refused.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_epid::*;

use crate::fixture::*;
use crate::lists::lists_of_others;

const SEEDS: u64 = 120;

fn mutate(file: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut file = file.to_vec();
    // Most fields start at a multiple of four.
    let start = rng.random_range(0..file.len()) & !3;
    let field = start..file.len().min(start + [4, 32, 64, 128][rng.random_range(0..4)]);
    match rng.random_range(0..8) {
        0 => file.truncate(start),
        1 => drop(file.drain(field)),
        2 => file.extend_from_within(field),
        3 => file[field].fill(0),
        4 => file[field].fill(0xff),
        5 => rng.fill(&mut file[field]),
        _ => file[rng.random_range(field)] ^= 1 << rng.random_range(0..8),
    }
    file
}

/// Returns the seed and the bytes of each mutation that was accepted.
fn survivors<T>(kind: &str, file: &[u8], mut using: impl FnMut(&[u8]) -> Result<T, Error>) -> Vec<(u64, Vec<u8>)> {
    assert_eq!(using(file).err(), None, "the intact {kind}");
    let mutations = (0..SEEDS).map(|seed| (seed, mutate(file, &mut StdRng::seed_from_u64(seed))));
    let survives = |(seed, mutated): &(u64, Vec<u8>)| {
        let outcome = catch_unwind(AssertUnwindSafe(|| using(mutated).is_ok()));
        outcome.unwrap_or_else(|_| panic!("{kind} panicked at seed {seed}")) && mutated != file
    };
    mutations.filter(survives).collect()
}

fn assert_all_refused<T>(kind: &str, file: &[u8], using: impl FnMut(&[u8]) -> Result<T, Error>) {
    let seeds: Vec<_> = survivors(kind, file, using).into_iter().map(|(seed, _)| seed).collect();
    assert!(seeds.is_empty(), "a changed {kind} was accepted at seeds {seeds:?}");
}

#[test]
fn the_files_of_a_verifier() {
    let mut world = World::new(50);
    let (member, [keys, signatures, groups, pseudonyms]) = (world.join(Form::Ordinary), lists_of_others(&mut world));
    let list = SigRl::read(&world.group, &signatures).unwrap();
    let signature = world.sign(&member, BASENAME, Some(&list));
    let check = |files: VerifierFiles| verify(files, &signature, BASENAME);
    let plain = world.files();

    for (seed, ca) in survivors("certificate", &world.ca, |ca| check(VerifierFiles { ca, ..plain })) {
        assert_eq!(ca[..260], world.ca[..260], "seed {seed}: only the root's signature may change");
    }
    let unsigned = |file: &[u8]| check(VerifierFiles { verifier_rl: Some(file), ..plain });
    for (seed, file) in survivors("VerifierRL", &pseudonyms, unsigned) {
        assert_eq!((&file[..80], &file[84..88]), (&pseudonyms[..80], &pseudonyms[84..88]), "seed {seed}");
    }
    let signed = |kind: &str, file: &[u8], using: &dyn Fn(&[u8]) -> Result<Verified, Error>| {
        assert_all_refused(kind, file, using);
        // With the CA's signature renewed, the damage reaches the code behind that check.
        for (seed, mutated) in survivors(kind, file, |file| using(&world.signed_again(file))) {
            assert_eq!(mutated[..4], file[..4], "{kind}, seed {seed}");
        }
    };
    signed("group key", &world.created.group, &|group| check(VerifierFiles { group, ..plain }));
    signed("PrivRL", &keys, &|file| check(VerifierFiles { priv_rl: Some(file), ..plain }));
    signed("SigRL", &signatures, &|file| check(VerifierFiles { sig_rl: Some(file), ..plain }));
    signed("GroupRL", &groups, &|file| check(VerifierFiles { group_rl: Some(file), ..plain }));
}

#[test]
fn signatures_and_the_files_of_a_join() {
    let mut world = World::new(51);
    let list = world.sig_rl(2);
    let list_file = list.sign(&world.ca_key).unwrap();
    let verifier = Verifier::new(&VerifierFiles { sig_rl: Some(&list_file), ..world.files() }).unwrap();
    for form in Form::ALL {
        let (nonce, join, credential) = world.start_join(form);
        let World { group, issuer, rng, .. } = &mut world;
        assert_all_refused("nonce", &nonce, |nonce| issuer.admit(nonce, &join.request, rng));
        assert_all_refused("join request", &join.request, |request| issuer.admit(&nonce, request, rng));
        assert_all_refused("join secret", &join.secret, |secret| complete_join(group, secret, &credential));
        assert_all_refused("credential", &credential, |credential| complete_join(group, &join.secret, credential));

        let member = world.join(form);
        assert_all_refused("signature", &world.sign(&member, None, Some(&list)), |signature| {
            Pseudonym::of(signature).and(verifier.verify(signature, MESSAGE, None))
        });
    }
}

#[test]
fn secret_files() {
    let mut world = World::new(52);
    let member = world.join(Form::Ordinary);
    let World { group, issuer, rng, ca_key, created, .. } = &mut world;
    assert_all_refused("CA key", &ca_key.to_file(), |key| SigRl::new(group).sign(&CaKey::read(key)?));
    assert_all_refused("issuer key", &created.issuer_key, |key| Issuer::read(group, key));
    assert_all_refused("member key", &member.to_file(), |key| Member::read(group, key));
    assert_all_refused("compressed key", &issuer.issue_compressed_key(rng), |key| Member::read(group, key));
    assert_all_refused("presignature", &member.precompute(None, rng).unwrap().into_file(), |file| {
        member.sign_precomputed(Presignature::read(file)?, MESSAGE, None, None, rng)
    });
}
