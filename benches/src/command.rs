//! Runs the `shoal` command, and measures it from outside.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use shoal_simulator::calibrate::children_cpu_clock;

pub struct Shoal(pub PathBuf);

pub struct Run {
    pub json: Value,
    /// Of the command and all that it started, to a clock tick.
    pub cpu: Duration,
    pub wall: Duration,
    /// As last seen while it ran.
    pub peak_megabytes: f64,
}

impl Shoal {
    pub fn beside_this_program() -> Result<Self> {
        let path = std::env::current_exe()?.with_file_name("shoal");
        ensure!(path.exists(), "{} is not built: run scripts/bench", path.display());
        Ok(Self(path))
    }

    pub fn run(&self, folder: &Path, line: &str) -> Result<Run> {
        self.run_with(folder, line, &[])
    }

    pub fn run_with(&self, folder: &Path, line: &str, environment: &[(&str, &str)]) -> Result<Run> {
        let mut command = Command::new(&self.0);
        command.current_dir(folder).args(line.split(' ')).arg("--json").envs(environment.iter().copied());
        let (cpu_before, started) = (children_cpu_clock(), Instant::now());
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let process = child.id();
        let watcher = std::thread::spawn(move || {
            let samples = std::iter::from_fn(|| peak_megabytes(process).ok());
            samples.inspect(|_| std::thread::sleep(Duration::from_millis(10))).last().unwrap_or(0.0)
        });
        let output = child.wait_with_output()?;
        let (wall, cpu) = (started.elapsed(), children_cpu_clock() - cpu_before);
        ensure!(output.status.success(), "shoal {line}: {}", String::from_utf8_lossy(&output.stdout));
        let peak_megabytes = watcher.join().expect("the watcher does not panic");
        Ok(Run { json: serde_json::from_slice(&output.stdout)?, cpu, wall, peak_megabytes })
    }
}

/// The most memory that a running process has had resident.
pub fn peak_megabytes(process: u32) -> Result<f64> {
    megabytes(process, "VmHWM:")
}

pub fn resident_megabytes(process: u32) -> Result<f64> {
    megabytes(process, "VmRSS:")
}

fn megabytes(process: u32, key: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(key)).context("the process has ended")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
