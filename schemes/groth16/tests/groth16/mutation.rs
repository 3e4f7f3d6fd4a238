//! Damaged files never cause a panic, and never prove another statement.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ark_bls12_381::Bls12_381;
use ark_bn254::Bn254;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use shoal_groth16::{Engine, VerifyingKey};

use crate::fixture::{FORMATS, Files, Setup};

fn mutate(file: &mut Vec<u8>, random: &mut StdRng) {
    let start = random.random_range(0..file.len());
    let end = file.len().min(start + random.random_range(1..100));
    match random.random_range(0..6) {
        0 => file[start] ^= 1 << random.random_range(0..8),
        1 => file[start..end].fill(*[0, 0xff, b'0', b'9'].choose(random).unwrap()),
        2 => file.insert(start, *b"\n -0\"[]{,".choose(random).unwrap()),
        3 => drop(file.drain(start..end)),
        4 => file.extend_from_within(start..end),
        _ => file.truncate(start),
    }
}

fn survives_mutation<E: Engine>() {
    for format in FORMATS {
        let mut setup = Setup::<E>::new(2);
        let (key_file, key) = (setup.key().to_bytes(format), setup.prepare(format).unwrap());
        let files = Files::new(&setup.prove(), format);
        let proved = files.verify(&key).unwrap();
        for seed in 0..600 {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let (random, mut key_file, mut files) =
                    (&mut StdRng::seed_from_u64(seed), key_file.clone(), files.clone());
                match (seed % 3, &mut files.public) {
                    (0, _) => {
                        mutate(&mut key_file, random);
                        return VerifyingKey::from_bytes(&key_file)?.verify(files.submission());
                    }
                    (1, Some(public)) => mutate(public, random),
                    _ => mutate(&mut files.proof, random),
                }
                files.verify(&key)
            }));
            let is_sound = outcome.is_ok_and(|verdict| verdict.ok().is_none_or(|inputs| inputs == proved));
            assert!(is_sound, "{format}, seed {seed}");
        }
    }
}

#[test]
fn bn128_files_survive_mutation() {
    survives_mutation::<Bn254>();
}

#[test]
fn bls12_381_files_survive_mutation() {
    survives_mutation::<Bls12_381>();
}
