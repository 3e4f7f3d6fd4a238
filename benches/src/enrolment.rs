//! Enrolment from an inventory, for a year of hourly rounds, and the work on a fleet of 10,000 that follows it.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use crate::command::Shoal;
use crate::figure::Timing;
use crate::table::{Limit, Table};

const LIMIT_FOR_1000: Duration = Duration::from_secs(20);
const FIRMWARE_BYTES: usize = 1 << 20;

/// Needs about 2 GB in the temporary folder.
pub fn run(program: &Shoal, table: &mut Table) -> Result<()> {
    let root = tempfile::tempdir()?;
    let shoal = |line: &str| program.run(root.path(), line).map(|run| run.cpu);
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
    table.timings([
        Timing { limit: Some(LIMIT_FOR_1000), ..timing("Enrol 1,000 devices for a year", thousand) },
        timing("Enrol 10,000 devices for a year", ten_thousand),
        timing("Audit 10,000 devices", shoal("fleet audit fleet-10000 bundle")?),
        timing("Revoke 10,000 devices", shoal("fleet revoke fleet-10000 --inventory 10000.csv")?),
        timing("Amend a policy with 10,000 revoked", shoal("fleet rotate-board-key fleet-10000")?),
    ]);
    table.row("Enrol 10,000 over 1,000", ten_thousand.div_duration_f64(thousand), "x", None, Limit::AtMost(11.0));
    Ok(())
}
