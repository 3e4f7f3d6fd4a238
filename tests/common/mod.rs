//! What the integration tests share.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod namespaces;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

pub const SHOAL: &str = env!("CARGO_BIN_EXE_shoal");

/// Only there so that a broken test ends. No test passes or fails by being fast.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// What a `shoal --json` command printed, and its exit code.
#[derive(Debug)]
pub struct Answer {
    pub code: i32,
    pub json: Value,
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.code, 0, "{}", self.json);
        self.json
    }

    /// Checks the exit code, the verdict, and a phrase of the reason.
    #[track_caller]
    pub fn refused(self, code: i32, verdict: &str, phrase: &str) -> Value {
        assert_eq!((self.code, self.json["verdict"].as_str()), (code, Some(verdict)), "{}", self.json);
        assert!(self.json["reason"].as_str().unwrap().contains(phrase), "no {phrase:?} in {}", self.json);
        self.json
    }
}

/// Runs `shoal --json` in `folder`. It must print exactly one JSON object, and not panic.
#[track_caller]
pub fn shoal_with(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Answer {
    answer_of(Command::new(SHOAL).current_dir(folder).args(arguments))
}

#[track_caller]
pub fn answer_of(command: &mut Command) -> Answer {
    let output = command.arg("--json").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!stderr.contains("panicked"), "{stderr}");
    let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|cause| panic!("{cause}; stderr: {stderr}"));
    Answer { code: output.status.code().unwrap(), json }
}

/// The same, for arguments that hold no spaces.
#[track_caller]
pub fn shoal(folder: &Path, line: &str) -> Answer {
    shoal_with(folder, line.split_whitespace())
}

/// Hold this while a multi-process swarm runs, so that only one does at a time.
pub async fn swarm_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    TURN.lock().await
}

/// Polls until `probe` gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// A path in the folder of test vectors beside the repository.
pub fn shared(path: &str) -> Option<PathBuf> {
    shoal_test_material::outside(&format!("../shared/{path}"))
}
