//! What proofs cost.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::scenario::BANDWIDTH_MBIT;
use crate::{Error, check_range, printable, read_text};

/// The costs on one kind of device. Times are CPU time, summed over all threads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Profile {
    /// Of the file format: [`Profile::VERSION`].
    #[serde(default = "current_version")]
    pub version: u32,
    /// For an attestation that is ready to be merged.
    pub attest_seconds: f64,
    pub merge_seconds: f64,
    /// On one thread.
    pub verify_seconds: f64,
    /// Without the tags, which add 32 bytes each.
    pub bundle_bytes: u64,
    /// A proof's CPU time over its wall-clock time, on an idle device.
    #[serde(default = "no_speedup")]
    pub parallel_speedup: f64,
    /// Of each link, unless the scenario or an edge file says otherwise.
    #[serde(default = "paper_bandwidth")]
    pub bandwidth_mbit: f64,
}

fn current_version() -> u32 {
    Profile::VERSION
}

fn no_speedup() -> f64 {
    1.0
}

fn paper_bandwidth() -> f64 {
    Profile::PAPER.bandwidth_mbit
}

impl Profile {
    pub const VERSION: u32 = 1;

    /// The paper's Plonky2 figures, and its Bluetooth 3.0 links (V-D).
    pub const PAPER: Self = Self {
        version: Self::VERSION,
        attest_seconds: 2.0,
        merge_seconds: 0.356,
        verify_seconds: 0.0,
        bundle_bytes: 130_000,
        parallel_speedup: 1.0,
        bandwidth_mbit: 24.0,
    };

    /// `paper`, or else the path of a TOML file.
    pub fn named(name: &Path) -> Result<Self, Error> {
        if name == Path::new("paper") {
            return Ok(Self::PAPER);
        }
        let parsed = toml::from_str::<Self>(&read_text(name, 1 << 16)?).map_err(|error| {
            // The error quotes the line.
            error.to_string().lines().map(printable).collect::<Vec<_>>().join("\n")
        });
        parsed
            .and_then(|profile| profile.check().map(|()| profile))
            .map_err(|problem| Error::File { path: name.into(), problem: problem.trim_end().into() })
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        self.check().map_err(Error::Invalid)?;
        let text = toml::to_string(self).map_err(|error| Error::Invalid(error.to_string()))?;
        std::fs::write(path, text).map_err(|cause| Error::Io { action: "write", path: path.into(), cause })
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.version != Self::VERSION {
            return Err(format!("the profile has version {}, and this program reads {}", self.version, Self::VERSION));
        }
        check_range("attest-seconds", self.attest_seconds, 0.0..=86_400.0)?;
        check_range("merge-seconds", self.merge_seconds, 0.0..=86_400.0)?;
        check_range("verify-seconds", self.verify_seconds, 0.0..=86_400.0)?;
        check_range("bundle-bytes", self.bundle_bytes as f64, 1.0..=1e8)?;
        check_range("parallel-speedup", self.parallel_speedup, 0.01..=1024.0)?;
        check_range("bandwidth-mbit", self.bandwidth_mbit, BANDWIDTH_MBIT).map(drop)
    }
}
