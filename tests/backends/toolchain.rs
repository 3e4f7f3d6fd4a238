//! The pinned `bb` and the real reference points, set up as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use shoal_test_material::outside;

use crate::common::{SHOAL, shared};

pub struct Sources {
    pub bb: PathBuf,
    pub points: PathBuf,
}

pub static SOURCES: LazyLock<Option<Sources>> = LazyLock::new(|| {
    let (platform, _) = shoal_noir::pinned_build().unwrap();
    let bb = outside(&format!("circuits/noir/node_modules/@aztec/bb.js/build/{platform}/bb"))?;
    Some(Sources { bb, points: shared("crs/bn254_g1.dat")? })
});

/// A folder that is set up to attest.
pub static NOIR_DIR: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let Sources { bb, points } = SOURCES.as_ref()?;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!("noir-", env!("CARGO_CRATE_NAME")));
    let mut setup = Command::new(SHOAL);
    setup.env("SHOAL_NOIR_DIR", &folder).args(["backend", "setup", "--bb"]).arg(bb).arg("--points").arg(points);
    let output = setup.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Some(folder)
});
