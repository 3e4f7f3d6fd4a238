//! Built circuits on disk. A changed circuit could leak the witness, so a file is used only if its digest is pinned.

use std::path::{Path, PathBuf};

use directories::ProjectDirs;
use shoal_attest::files::{self, Access};
use shoal_attest::{Error, Result};
use shoal_prover::Circuit;

use crate::circuits::Built;
use crate::gadgets::hints::GeneratorSerializer;
use crate::pinned::Pinned;
use crate::prover_error;

const MAX_FILE_BYTES: usize = 256 << 20;

/// `SHOAL_CACHE_DIR`, or the user's cache folder.
pub fn folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("SHOAL_CACHE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    chosen.or_else(|| Some(ProjectDirs::from("", "", "shoal")?.cache_dir().to_owned()))
}

/// A missing or damaged file is built again. A cache that cannot be written only costs time.
pub fn load_or_build(folder: Option<&Path>, pinned: &Pinned, build: impl FnOnce() -> Built) -> Result<Circuit> {
    let Some(folder) = folder else { return prepare(pinned, build()) };
    let path = folder.join(format!("plonky2-{}-{:.16}.circuit", pinned.name, pinned.digest));
    if let Ok(circuit) = load(&path, pinned) {
        return Ok(circuit);
    }
    // Of many processes that start together, one builds and the others then load.
    let _lock = files::create_folder(folder).and_then(|()| files::lock(folder));
    match load(&path, pinned) {
        Ok(circuit) => return Ok(circuit),
        Err(cause) if path.exists() => tracing::warn!("building the {} circuit again: {cause}", pinned.name),
        Err(_) => tracing::info!("building the {} circuit, once for this machine", pinned.name),
    }
    let circuit = prepare(pinned, build())?;
    if let Err(cause) = store(&path, pinned, &circuit) {
        tracing::warn!("the {} circuit is not cached; SHOAL_CACHE_DIR names another folder: {cause}", pinned.name);
    }
    Ok(circuit)
}

fn prepare(pinned: &Pinned, built: Built) -> Result<Circuit> {
    if built.verifier_only != pinned.verifier.verifier_only {
        return Err(Error::Prover(format!("the {} circuit does not have its pinned verifying key", pinned.name)));
    }
    Circuit::new(built).map_err(prover_error)
}

fn load(path: &Path, pinned: &Pinned) -> Result<Circuit> {
    let bytes = files::read(path, MAX_FILE_BYTES)?;
    check_digest(&bytes, pinned).map_err(|error| error.in_file(path))?;
    Circuit::from_bytes(&bytes, &GeneratorSerializer::default()).map_err(prover_error)
}

fn store(path: &Path, pinned: &Pinned, circuit: &Circuit) -> Result<()> {
    let bytes = circuit.to_bytes(&GeneratorSerializer::default()).map_err(prover_error)?;
    check_digest(&bytes, pinned)?;
    files::replace(path, &bytes, Access::Everyone)
}

fn check_digest(bytes: &[u8], pinned: &Pinned) -> Result<()> {
    if blake3::hash(bytes).to_hex().as_str() != pinned.digest {
        return Err(Error::invalid("the circuit's digest is not the pinned one"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;

    use super::*;
    use crate::circuits::attestation;
    use crate::pinned::PINS;

    #[test]
    fn a_circuit_is_built_once_and_again_only_if_its_file_changes() {
        let (folder, builds) = (tempfile::tempdir().unwrap(), Cell::new(0));
        let open = || {
            let build = || {
                builds.set(builds.get() + 1);
                attestation::build()
            };
            load_or_build(Some(folder.path()), &PINS.attestation, build).unwrap();
            builds.get()
        };
        assert_eq!((open(), open()), (1, 1));
        let path = &files::list(folder.path(), "circuit").unwrap()[0];
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
        assert_eq!((open(), open()), (2, 2));
    }

    #[test]
    fn a_circuit_with_another_key_is_refused() {
        let error = load_or_build(None, &PINS.wrapper, attestation::build).err().unwrap();
        assert!(error.to_string().contains("pinned verifying key"));
    }
}
