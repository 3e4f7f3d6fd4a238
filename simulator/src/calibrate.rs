//! Measures what real proofs cost on this machine.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use shoal_attest::backend::{Backend, Work};
use shoal_attest::bundle::{Bundle, UnverifiedBundle};
use shoal_attest::component::Component;
use shoal_attest::component::software::{CONFIG_FILE, SoftwareComponent};
use shoal_attest::folder::{DeviceFolder, Enrolment, FleetFolder};
use shoal_attest::statement::Statement;
use shoal_attest::{Error, Result, Schedule, Tag};

use crate::Profile;

/// This many attestations, and one merge fewer, are averaged.
const DEVICES: usize = 4;

/// Proves with a throwaway fleet, and tells `progress` what comes next. Links keep the paper's bandwidth.
pub fn calibrate(backend: Arc<dyn Backend>, mut progress: impl FnMut(&str)) -> Result<Profile> {
    if !backend.can_merge() {
        return Err(Error::usage("this back end cannot merge on this machine, so a merge cannot be timed"));
    }
    let scratch = tempfile::tempdir().map_err(Error::io(&std::env::temp_dir()))?;
    let schedule = Schedule::new(jiff::Timestamp::now(), Duration::from_secs(3600))?;
    let folder = FleetFolder::init(&scratch.path().join("fleet"), backend, schedule)?;
    let (fleet, release) = (folder.fleet(), folder.release(1)?);
    let statement = Arc::new(Statement::new(fleet, release.round, "")?);
    progress("loading circuits");
    fleet.backend().prepare(Work { attest: true, merge: true })?;

    let (mut attesting, mut merging, mut verifying) = (Meter::default(), Meter::default(), Meter::default());
    let mut all: Option<Bundle> = None;
    for number in 1..=DEVICES {
        progress(&format!("proving for device {number} of {DEVICES}"));
        let (device, mut component) = enrol(&folder, &scratch.path().join(number.to_string()))?;
        let respond = |challenge: &_, version| component.respond(challenge, version).map_err(Error::CannotAttest);
        let own = attesting
            .time(|| device.attest(&statement, &device.witness(&statement, &release.revocations, respond)?))?;
        let merged = match all {
            Some(all) => merging.time(|| all.merge(&own))?,
            None => own,
        };
        let received = UnverifiedBundle { statement: statement.clone(), parts: merged.parts().into() };
        all = Some(verifying.time(|| received.verify())?);
    }
    Ok(Profile {
        attest_seconds: attesting.mean_cpu_seconds(),
        merge_seconds: merging.mean_cpu_seconds(),
        verify_seconds: verifying.mean_cpu_seconds(),
        bundle_bytes: all.map_or(0, |all| all.encode().len() - DEVICES * size_of::<Tag>()) as u64,
        parallel_speedup: rounded((attesting.cpu + merging.cpu).div_duration_f64(attesting.wall + merging.wall)),
        ..Profile::PAPER
    })
}

fn enrol(fleet: &FleetFolder, folder: &Path) -> Result<(DeviceFolder, SoftwareComponent)> {
    let image = folder.with_extension("image");
    fs::write(&image, "firmware").map_err(Error::io(&image))?;
    let enrolment = Enrolment::new(format!("device {}", folder.file_name().unwrap_or_default().display()), image);
    fleet.enroll(&enrolment, folder)?;
    Ok((DeviceFolder::open(folder)?, SoftwareComponent::open(&folder.join(CONFIG_FILE))?))
}

#[derive(Default)]
struct Meter {
    runs: u32,
    cpu: Duration,
    wall: Duration,
}

impl Meter {
    /// Children count, because a back end may prove in one.
    fn time<T>(&mut self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let clock = || own_cpu_clock() + children_cpu_clock();
        let (cpu, wall) = (clock(), Instant::now());
        let outcome = operation();
        (self.runs, self.cpu, self.wall) = (self.runs + 1, self.cpu + (clock() - cpu), self.wall + wall.elapsed());
        outcome
    }

    fn mean_cpu_seconds(&self) -> f64 {
        rounded((self.cpu / self.runs).as_secs_f64())
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

/// The CPU time used so far by all threads of this process.
pub fn own_cpu_clock() -> Duration {
    let now = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The CPU time of all children that have ended, to a clock tick. Zero on a system without `/proc`.
pub fn children_cpu_clock() -> Duration {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let ticks: u64 = after_name.split(' ').skip(13).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
    Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
