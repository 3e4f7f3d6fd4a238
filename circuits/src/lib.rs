//! Chooses the proving back end that a fleet names.

use std::path::Path;
use std::sync::Arc;

use shoal_attest::backend::{Backend, BackendKind, PROVING_KEY_FILE};
use shoal_attest::{Fleet, FleetInfo, Result};
use shoal_groth16_backend::Groth16;
use shoal_noir::{Noir, Toolchain};
use shoal_plonky2::Plonky2;

/// A back end for a new fleet, with any setup that it needs.
pub fn set_up(kind: BackendKind) -> Result<Arc<dyn Backend>> {
    Ok(match kind {
        BackendKind::Plonky2 => Arc::new(Plonky2::default()),
        BackendKind::Noir => Arc::new(Noir::set_up(Toolchain::of_user()?)?),
        BackendKind::Groth16 => Arc::new(Groth16::set_up()?),
    })
}

/// Reads a `fleet.pub`.
pub fn open_fleet(public_file: &Path) -> Result<Fleet> {
    let info = FleetInfo::read(public_file)?;
    let backend: Arc<dyn Backend> = match info.backend() {
        BackendKind::Plonky2 => Arc::new(Plonky2::default()),
        BackendKind::Noir => Arc::new(open_noir(&info, public_file)?),
        BackendKind::Groth16 => Arc::new(open_groth16(&info, public_file)?),
    };
    Ok(Fleet::new(info, backend))
}

fn open_noir(info: &FleetInfo, public_file: &Path) -> Result<Noir> {
    Noir::open(Toolchain::of_user()?, info.verifying_key()).map_err(|error| error.in_file(public_file))
}

fn open_groth16(info: &FleetInfo, public_file: &Path) -> Result<Groth16> {
    let proving_key = public_file.with_file_name(PROVING_KEY_FILE);
    Groth16::open(info.verifying_key(), proving_key).map_err(|error| error.in_file(public_file))
}

pub mod danger {
    use super::*;

    /// Like [`open_fleet`], with a prover that skips all its checks, for tests of what the verifier refuses.
    pub fn open_fleet_with_dishonest_prover(public_file: &Path) -> Result<Fleet> {
        let info = FleetInfo::read(public_file)?;
        let backend: Arc<dyn Backend> = match info.backend() {
            BackendKind::Plonky2 => Arc::new(shoal_plonky2::danger::dishonest()),
            BackendKind::Noir => Arc::new(shoal_noir::danger::dishonest(open_noir(&info, public_file)?)),
            BackendKind::Groth16 => {
                Arc::new(shoal_groth16_backend::danger::dishonest(open_groth16(&info, public_file)?))
            }
        };
        Ok(Fleet::new(info, backend))
    }
}
