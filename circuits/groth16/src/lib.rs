//! The Groth16 back end, on BN128, with a setup for each fleet.
//!
//! There is no recursion: a part's proof is its devices' proofs in the order of their tags, verified in a batch.
//! `docs/backends.md` gives the argument for its soundness.

mod circuit;
pub mod export;
mod keys;
mod proving;
mod system;

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use ark_serialize::CanonicalDeserialize;
use shoal_attest::backend::{Backend, BackendKind, Part, Work};
use shoal_attest::witness::Witness;
use shoal_attest::{Digest, Error, Result, Tag, files};
use shoal_bn254::Prover;
use shoal_bn254::field::{decode_tag, reduce, to_digest};
use shoal_bn254::inputs::Inputs;
use shoal_groth16::{Format, MAX_BATCH, Submission, VerifyingKey, ZpieLayout};

use crate::keys::{PinnedKey, ProvingKey};
use crate::system::Assignment;

/// Three compressed points, as ZPiE's current layout has them after the public inputs.
const PROOF_BYTES: usize = 128;
const LAYOUT: Format = Format::Zpie(ZpieLayout::Binary);

const MAX_PROVING_KEY_BYTES: usize = 16 << 20;

pub struct Groth16 {
    pinned: PinnedKey,
    verifier: VerifyingKey,
    source: Source,
    proving_key: OnceLock<ProvingKey>,
    /// Held while the key is read, so that two threads do not both do that.
    loading: Mutex<()>,
    prover: Prover,
}

/// Where the proving key's bytes are.
enum Source {
    Setup(Vec<u8>),
    File(PathBuf),
}

impl Groth16 {
    /// Runs the setup for a new fleet, from fresh randomness.
    pub fn set_up() -> Result<Self> {
        let (pinned, file) = keys::set_up();
        Self::new(pinned, Source::Setup(file))
    }

    /// The proving key is read when it is first needed, so a verifier need not have it.
    pub fn open(fleet_verifying_key: &[u8], proving_key: PathBuf) -> Result<Self> {
        Self::new(PinnedKey::decode(fleet_verifying_key)?, Source::File(proving_key))
    }

    fn new(pinned: PinnedKey, source: Source) -> Result<Self> {
        let verifier = VerifyingKey::from_bytes(&pinned.for_export().to_bytes(LAYOUT)).map_err(refusal)?;
        Ok(Self {
            pinned,
            verifier,
            source,
            proving_key: OnceLock::new(),
            loading: Mutex::default(),
            prover: Prover::Honest,
        })
    }

    fn proving_key_bytes(&self) -> Result<Vec<u8>> {
        let path = match &self.source {
            Source::Setup(bytes) => return Ok(bytes.clone()),
            Source::File(path) => path,
        };
        let bytes = files::read(path, MAX_PROVING_KEY_BYTES)?;
        if !self.pinned.is_for(&bytes) {
            let advice = "copy it again from the fleet's folder";
            return Err(Error::usage(format!("{} is not the key that fleet.pub pins: {advice}", path.display())));
        }
        Ok(bytes)
    }

    fn proving_key(&self) -> Result<&ProvingKey> {
        let _turn = self.loading.lock();
        if let Some(key) = self.proving_key.get() {
            return Ok(key);
        }
        // The pinned digest vouches for the points.
        let key = ProvingKey::deserialize_uncompressed_unchecked(&*self.proving_key_bytes()?)
            .map_err(|cause| Error::Prover(format!("the proving key does not decode: {cause}")))?;
        Ok(self.proving_key.get_or_init(|| key))
    }
}

pub mod danger {
    /// A back end whose prover skips all its checks, for tests of what the verifier refuses. Its verifier is the usual one.
    pub fn dishonest(backend: super::Groth16) -> super::Groth16 {
        super::Groth16 { prover: super::Prover::Dishonest, ..backend }
    }
}

impl Backend for Groth16 {
    shoal_bn254::hash_and_signature_methods!();

    fn kind(&self) -> BackendKind {
        BackendKind::Groth16
    }

    fn fleet_verifying_key(&self) -> Vec<u8> {
        self.pinned.encode()
    }

    fn fleet_proving_key(&self) -> Result<Option<Vec<u8>>> {
        self.proving_key_bytes().map(Some)
    }

    fn prepare(&self, work: Work) -> Result<()> {
        if work.attest {
            self.proving_key()?;
        }
        Ok(())
    }

    fn attest(&self, context: &Digest, witness: &Witness, tag: &Tag) -> Result<Vec<u8>> {
        let mut assignment = Assignment::with_capacity(2 * circuit::ROWS);
        circuit::build(&mut assignment, reduce(context), reduce(tag), &Inputs::new(witness)?);
        if !assignment.is_satisfied() {
            self.prover.unsatisfied()?;
        }
        Ok(proving::prove(&self.pinned, self.proving_key()?, assignment)?.to_bytes(LAYOUT))
    }

    fn merge(&self, _context: &Digest, left: &Part, right: &Part) -> Result<Vec<u8>> {
        let mut both = [attestations(left)?, attestations(right)?].concat();
        both.sort();
        Ok(both.into_iter().flat_map(|(_, proof)| *proof).collect())
    }

    fn verify(&self, context: &Digest, part: &Part) -> Result<()> {
        let context = to_digest(reduce(context));
        for batch in attestations(part)?.chunks(MAX_BATCH) {
            let file = |&(tag, proof): &Attestation| decode_tag(tag).map(|_| [&context[..], tag, proof].concat());
            let files = batch.iter().map(file).collect::<Result<Vec<_>>>()?;
            let submissions: Vec<_> = files.iter().map(|proof| Submission { proof, public: None }).collect();
            for verdict in self.verifier.verify_batch(&submissions).map_err(refusal)? {
                verdict.map_err(refusal)?;
            }
        }
        Ok(())
    }
}

type Attestation<'a> = (&'a Tag, &'a [u8; PROOF_BYTES]);

fn attestations(part: &Part) -> Result<Vec<Attestation<'_>>> {
    match part.proof.as_chunks() {
        (proofs, []) if !proofs.is_empty() && proofs.len() == part.tags.len() => {
            Ok(part.tags.iter().zip(proofs).collect())
        }
        _ => Err(Error::invalid("the bundle does not hold exactly one proof for each tag")),
    }
}

fn refusal(cause: shoal_groth16::Error) -> Error {
    match cause {
        shoal_groth16::Error::Invalid(reason) => Error::Invalid(reason),
        malformed => Error::malformed(malformed.to_string()),
    }
}
