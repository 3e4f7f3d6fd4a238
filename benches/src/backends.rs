//! The Noir and Groth16 back ends, as whole `shoal` commands for devices with a year's credential.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::command::{Shoal, median};
use crate::figure::Timing;

const RUNS: usize = 5;
const GROTH16_MEGABYTES: f64 = 64.0;

pub fn timings(shoal_executable: &Path) -> Result<Vec<Timing>> {
    let shoal = Shoal(shoal_executable.to_owned());
    Ok(groth16(&shoal)?.into_iter().chain(noir(&shoal)?).collect())
}

fn groth16(shoal: &Shoal) -> Result<Vec<Timing>> {
    let fleet = Fleet::new(shoal, "groth16")?;
    let megabytes = fleet.run(&attest("a"))?.peak_megabytes;
    eprintln!("a Groth16 attestation took {megabytes:.0} MB of memory");
    ensure!(megabytes <= GROTH16_MEGABYTES, "that is past the limit of {GROTH16_MEGABYTES} MB");
    Ok(vec![
        against("Groth16 back end, attesting", fleet.cpu_time(RUNS, &attest("a"))?, 2700, 600),
        Timing { name: "Groth16 back end, verifying", measured: fleet.verifying_time()?, peer: None, limit: None },
    ])
}

fn noir(shoal: &Shoal) -> Result<Vec<Timing>> {
    let fleet = Fleet::new(shoal, "noir")?;
    match fleet.run(&attest("b")) {
        Err(cause) if cause.to_string().contains("shoal backend setup") => {
            eprintln!("skipped Noir: it needs `shoal backend setup`");
            return Ok(Vec::new());
        }
        other => other?,
    };
    let mut timings = vec![
        against("Noir back end, attesting", fleet.cpu_time(RUNS, &attest("a"))?, 1100, 500),
        Timing { name: "Noir back end, verifying", measured: fleet.verifying_time()?, peer: None, limit: None },
    ];
    if shoal_circuits::open_fleet(&fleet.folder.path().join("fleet/fleet.pub"))?.backend().can_merge() {
        let merge = "aggregate a.bundle b.bundle --fleet fleet/fleet.pub --out both.bundle";
        timings.push(against("Noir back end, merging", fleet.cpu_time(1, merge)?, 29_000, 35_000));
    } else {
        eprintln!("skipped Noir's merge: it needs `shoal backend setup --for merge`");
    }
    Ok(timings)
}

fn against(name: &'static str, measured: Duration, paper_millis: u64, limit_millis: u64) -> Timing {
    let [peer, limit] = [paper_millis, limit_millis].map(|millis| Some(Duration::from_millis(millis)));
    Timing { name, measured, peer, limit }
}

fn attest(device: &str) -> String {
    format!("attest {device} --round round --out {device}.bundle")
}

/// With the devices `a` and `b`, and a released round.
struct Fleet<'a> {
    shoal: &'a Shoal,
    folder: tempfile::TempDir,
}

impl<'a> Fleet<'a> {
    fn new(shoal: &'a Shoal, backend: &str) -> Result<Self> {
        let fleet = Self { shoal, folder: tempfile::tempdir()? };
        std::fs::write(fleet.folder.path().join("image"), "firmware").context("cannot write the firmware image")?;
        fleet.run(&format!("fleet init fleet --backend {backend}"))?;
        for name in ["a", "b"] {
            fleet.run(&format!("fleet enroll fleet --name {name} --measure image --out {name}"))?;
        }
        fleet.run("fleet release fleet --out round")?;
        Ok(fleet)
    }

    fn run(&self, line: &str) -> Result<crate::command::Run> {
        self.shoal.run(self.folder.path(), line)
    }

    fn cpu_time(&self, runs: usize, line: &str) -> Result<Duration> {
        let seconds = (0..runs).map(|_| Ok(self.run(line)?.cpu.as_secs_f64())).collect::<Result<Vec<_>>>()?;
        Ok(Duration::from_secs_f64(median(seconds)))
    }

    /// The mean of many, because one takes less than a tick of the children's clock.
    fn verifying_time(&self) -> Result<Duration> {
        const MANY: u32 = 50;
        let times = (0..MANY).map(|_| Ok(self.run("verify swarm a.bundle --fleet fleet/fleet.pub")?.cpu));
        Ok(times.sum::<Result<Duration>>()? / MANY)
    }
}
