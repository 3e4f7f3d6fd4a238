//! Chooses the proving back end that a fleet names.

use std::path::Path;
use std::sync::Arc;

use shoal_attest::backend::{Backend, BackendKind};
use shoal_attest::{Fleet, FleetInfo, Result};
use shoal_plonky2::Plonky2;

pub fn backend(kind: BackendKind) -> Arc<dyn Backend> {
    match kind {
        BackendKind::Plonky2 => Arc::new(Plonky2::default()),
    }
}

/// Reads a `fleet.pub`.
pub fn open_fleet(public_file: &Path) -> Result<Fleet> {
    let info = FleetInfo::read(public_file)?;
    let backend = backend(info.backend());
    Ok(Fleet::new(info, backend))
}
