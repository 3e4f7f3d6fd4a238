//! Rewrites the files in `pinned/` after a change to a circuit or to the prover's stored form.

use std::path::Path;

fn main() -> anyhow::Result<()> {
    for (name, contents) in shoal_plonky2::generate_pinned_files()? {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join("pinned").join(name), contents)?;
    }
    Ok(())
}
