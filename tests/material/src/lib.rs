//! What tests need from outside the repository. Where it is absent a test is skipped, but with `CI=true` it fails.

use std::io::Write;
use std::path::{Path, PathBuf};

pub fn available(what: &str, is_present: bool) -> bool {
    if !is_present {
        assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "CI needs {what}");
        // The test harness would swallow `eprintln!`.
        writeln!(std::io::stderr(), "skipped: a test needs {what}").expect("stderr is open");
    }
    is_present
}

/// A path from the repository's root, to something that is not committed.
pub fn outside(path: &str) -> Option<PathBuf> {
    let found = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path).canonicalize().ok();
    available(path, found.is_some());
    found
}
