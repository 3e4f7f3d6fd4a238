//! Chooses the proving back end that a fleet names.

use std::path::Path;
use std::sync::Arc;

use shoal_attest::backend::{Backend, BackendKind};
use shoal_attest::{Error, Fleet, FleetInfo, Result};
use shoal_plonky2::Plonky2;

/// A back end for a new fleet, with any setup that it needs.
pub fn set_up(kind: BackendKind) -> Result<Arc<dyn Backend>> {
    match kind {
        BackendKind::Plonky2 => Ok(Arc::new(Plonky2::default())),
        other => Err(Error::usage(format!("this build has no {} back end", other.name()))),
    }
}

/// Reads a `fleet.pub`.
pub fn open_fleet(public_file: &Path) -> Result<Fleet> {
    let info = FleetInfo::read(public_file)?;
    let backend = set_up(info.backend())?;
    Ok(Fleet::new(info, backend))
}

pub mod danger {
    use super::*;

    /// Like [`open_fleet`], with a prover that skips all its checks, for tests of what the verifier refuses.
    pub fn open_fleet_with_dishonest_prover(public_file: &Path) -> Result<Fleet> {
        Ok(Fleet::new(FleetInfo::read(public_file)?, Arc::new(shoal_plonky2::danger::dishonest())))
    }
}
