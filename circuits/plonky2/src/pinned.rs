//! What this release pins: the circuits' verifying keys, and the digests of their built forms.
//!
//! `cargo run --release -p shoal-plonky2 --example pin` writes the files from the circuits' source, and a test checks that
//! they are current.

use std::sync::LazyLock;

use plonky2::plonk::circuit_data::VerifierCircuitData;
use plonky2::util::serialization::{Buffer, DefaultGateSerializer, IoResult, Read, Write};
use shoal_prover::{C, Circuit, D, F};

use crate::circuits::{attestation, merge, wrapper};
use crate::gadgets::hints::GeneratorSerializer;

const KEYS_FILE: &[u8] = include_bytes!("../pinned/verifying-keys.bin");
const DIGESTS_FILE: &str = include_str!("../pinned/built-circuits.blake3");

pub type Verifier = VerifierCircuitData<F, C, D>;

pub struct Pinned {
    pub name: &'static str,
    pub verifier: Verifier,
    /// The BLAKE3 digest of the built circuit's bytes, in hex.
    pub digest: &'static str,
}

pub struct Pins {
    pub attestation: Pinned,
    pub wrapper: Pinned,
    pub merge: Pinned,
    pub merge_key: [F; 4],
}

const NAMES: [&str; 3] = ["attestation", "wrapper", "merge"];

pub static PINS: LazyLock<Pins> = LazyLock::new(|| {
    let (mut keys, mut digests) = (Buffer::new(KEYS_FILE), DIGESTS_FILE.split_whitespace().step_by(2));
    let [attestation, wrapper, merge] = NAMES.map(|name| Pinned {
        name,
        verifier: keys.read_verifier_circuit_data(&DefaultGateSerializer).expect("the pinned keys decode"),
        digest: digests.next().expect("each circuit has a pinned digest"),
    });
    Pins { merge_key: merge::key_digest(&merge.verifier.verifier_only), attestation, wrapper, merge }
});

/// Builds all circuits, and returns the name and contents of each file in `pinned/`.
pub fn generate() -> anyhow::Result<[(&'static str, Vec<u8>); 2]> {
    let attestation = attestation::build();
    let wrapper = wrapper::build(&attestation.verifier_data());
    let merge = merge::build(&wrapper.common, &wrapper.verifier_only);
    let (mut keys, mut digests) = (Vec::new(), String::new());
    for (name, built) in NAMES.into_iter().zip([attestation, wrapper, merge]) {
        let written: IoResult<()> = keys.write_verifier_circuit_data(&built.verifier_data(), &DefaultGateSerializer);
        written.map_err(anyhow::Error::msg)?;
        let bytes = Circuit::new(built)?.to_bytes(&GeneratorSerializer::default())?;
        digests += &format!("{}  {name}\n", blake3::hash(&bytes));
    }
    Ok([("verifying-keys.bin", keys), ("built-circuits.blake3", digests.into())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pinned_files_match_the_circuits() {
        let [(_, keys), (_, digests)] = generate().unwrap();
        assert!(keys == KEYS_FILE, "the circuits have changed, and bundles of earlier releases would not verify");
        assert_eq!(str::from_utf8(&digests).unwrap(), DIGESTS_FILE, "run the `pin` example");
    }

    #[test]
    fn fri_and_the_copy_constraints_each_have_100_bits() {
        for pinned in [&PINS.attestation, &PINS.wrapper, &PINS.merge] {
            let config = &pinned.verifier.common.config;
            let fri = &config.fri_config;
            assert!(fri.num_query_rounds * fri.rate_bits + fri.proof_of_work_bits as usize >= 100);
            // One challenge fails if it makes the factor of any routed cell zero.
            let cells = (config.num_routed_wires * pinned.verifier.common.degree()) as f64;
            assert!(config.num_challenges as f64 * (64.0 - cells.log2()) >= 100.0);
        }
        assert!(PINS.attestation.verifier.common.fri_params.leaf_hiding);
    }
}
