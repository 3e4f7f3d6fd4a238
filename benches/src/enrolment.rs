//! Enrolment from an inventory, for a year of hourly rounds, and the work on a fleet of 10,000 that follows it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::figure::Timing;

const LIMIT_FOR_1000: Duration = Duration::from_secs(20);
const FIRMWARE_BYTES: usize = 1 << 20;

/// Takes about three minutes, and 2 GB in the temporary folder.
pub fn timings(shoal_executable: &Path) -> Result<Vec<Timing>> {
    let program = std::path::absolute(shoal_executable)?;
    let root = tempfile::tempdir()?;
    let shoal = |line: &str| cpu_time(Command::new(&program).args(line.split(' ')).current_dir(&root)).context(line.to_owned());
    fs::write(root.path().join("image"), vec![7; FIRMWARE_BYTES])?;
    let enroll = |devices: usize| {
        let rows: String = (0..devices).map(|index| format!("device-{index}\n")).collect();
        fs::write(root.path().join(format!("{devices}.csv")), format!("name\n{rows}"))?;
        shoal(&format!("fleet init fleet-{devices}"))?;
        shoal(&format!("fleet enroll fleet-{devices} --inventory {devices}.csv --measure image --out out-{devices}"))
    };
    let (thousand, ten_thousand) = (enroll(1000)?, enroll(10_000)?);

    shoal("fleet release fleet-10000 --out round")?;
    shoal("attest out-10000/device-0 --round round --out bundle")?;
    let timing = |name, measured| Timing { name, measured, peer: None, limit: None };
    Ok(vec![
        Timing { limit: Some(LIMIT_FOR_1000), ..timing("Enrol 1,000 devices for a year", thousand) },
        Timing { limit: Some(11 * LIMIT_FOR_1000), ..timing("Enrol 10,000 devices for a year", ten_thousand) },
        timing("Audit 10,000 devices", shoal("fleet audit fleet-10000 bundle")?),
        timing("Revoke 10,000 devices", shoal("fleet revoke fleet-10000 --inventory 10000.csv")?),
        timing("Amend a policy with 10,000 revoked", shoal("fleet rotate-board-key fleet-10000")?),
    ])
}

fn cpu_time(command: &mut Command) -> Result<Duration> {
    let before = children_cpu_time()?;
    let output = command.stdout(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(children_cpu_time()? - before)
}

/// The user and system time of the children that this process has waited for, which Linux counts in hundredths.
fn children_cpu_time() -> Result<Duration> {
    const FIELDS_AFTER_THE_NAME: usize = 13;
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').context("/proc/self/stat has no name")?.1.split_whitespace();
    let ticks: u64 = fields.skip(FIELDS_AFTER_THE_NAME).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(Duration::from_millis(10 * ticks))
}
