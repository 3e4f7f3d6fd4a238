//! Enrolment of one device (the paper's device setup, III-B).

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{ConfigFile, DeviceFolder, DeviceRecord, FleetFolder, Issue};
use crate::component::measure;
use crate::component::software::{SoftwareComponent, responder};
use crate::credential::{DeviceId, MAX_ROUNDS};
use crate::files::{self, NewFolder};
use crate::hashing::tag_key_commitment;
use crate::membership::Membership;
use crate::{Error, Result, Secret, signing};

const MAX_NAME_BYTES: usize = 256;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// A year of short rounds would be many megabytes, so the default stops here.
const MAX_DEFAULT_ROUNDS: u64 = 65_536;

pub struct Enrolment {
    pub name: String,
    pub manufacturer: u32,
    pub firmware_version: u32,
    /// The approved image, as the factory has it.
    pub image: Vec<PathBuf>,
    /// Where the device has each of those paths; empty for the same places.
    pub device_paths: Vec<PathBuf>,
    /// How many rounds to precompute, from the current one. The default is a year's.
    pub rounds: Option<u64>,
    pub config: ConfigFile,
}

pub struct Enrolled {
    pub rounds: Range<u64>,
}

impl FleetFolder {
    /// Writes a device's folder at `out`, and keeps a record of it.
    ///
    /// After an interruption the same call finishes the job, with the same keys and serial.
    pub fn enroll(&self, enrolment: &Enrolment, out: &Path) -> Result<Enrolled> {
        let name = &enrolment.name;
        check_name(name)?;
        let device_paths = enrolment.absolute_device_paths()?;
        let manufacturer = self.manufacturer(enrolment.manufacturer)?;
        let issue = Issue {
            firmware_version: enrolment.firmware_version,
            rounds: self.credential_rounds(enrolment.rounds)?,
            measurement: measure(&enrolment.image)?,
        };

        let _lock = files::lock(&self.path)?;
        let mut record = match self.find_record(name)? {
            Some(record) if record.delivered || record.device.manufacturer != manufacturer.id() => {
                return Err(Error::usage(format!("a device named {name:?} is already enrolled")));
            }
            Some(record) => record,
            None => DeviceRecord {
                name: name.clone(),
                device: DeviceId::random(manufacturer.id()),
                device_key: Secret::random(),
                tag_key: Secret::random(),
                issues: Vec::new(),
                delivered: false,
            },
        };
        if !is_folder_of(&record, out) {
            let folder = NewFolder::begin(out)?;
            let credential = manufacturer.issue(
                record.device,
                issue.firmware_version,
                tag_key_commitment(self.fleet.backend(), &record.tag_key),
                &manufacturer.window(issue.rounds.clone()),
                responder(&record.device_key, issue.measurement),
            );
            self.fleet.write_with_proving_key_into(folder.path())?;
            manufacturer.membership.admit_device(&self.fleet, record.network_secret()).write_into(folder.path())?;
            DeviceFolder::install(folder.path(), &record.tag_key, &credential)?;
            SoftwareComponent::install(folder.path(), &record.device_key, &device_paths)?;
            enrolment.config.write_into(folder.path())?;
            // The record comes first: a device without one could never be revoked.
            record.issues = vec![issue.clone()];
            self.store_record(&record)?;
            folder.commit()?;
        }
        record.delivered = true;
        self.store_record(&record)?;
        Ok(Enrolled { rounds: record.issues.pop().unwrap_or(issue).rounds })
    }

    fn credential_rounds(&self, count: Option<u64>) -> Result<Range<u64>> {
        let count = count.unwrap_or(self.fleet.schedule().rounds_in(YEAR).min(MAX_DEFAULT_ROUNDS));
        if !(1..=MAX_ROUNDS).contains(&count) {
            return Err(Error::usage(format!("a credential covers 1 to {MAX_ROUNDS} rounds, not {count}")));
        }
        let first = self.current_round()?;
        Ok(first..first + count)
    }
}

impl Enrolment {
    fn absolute_device_paths(&self) -> Result<Vec<PathBuf>> {
        let paths = if self.device_paths.is_empty() { &self.image } else { &self.device_paths };
        if self.image.is_empty() || paths.len() != self.image.len() {
            return Err(Error::usage("give at least one path to measure, and a device path for each or for none"));
        }
        paths.iter().map(|path| std::path::absolute(path).map_err(Error::io(path))).collect()
    }
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.trim() != name || name.contains(char::is_control) {
        return Err(Error::usage(format!(
            "a device's name has 1 to {MAX_NAME_BYTES} bytes, no control characters and no space at either end"
        )));
    }
    Ok(())
}

/// Whether an interrupted enrolment already put this device's folder at `out`.
fn is_folder_of(record: &DeviceRecord, out: &Path) -> bool {
    let key = signing::public_key(&record.network_secret());
    Membership::read(&out.join(Membership::FILE)).is_ok_and(|membership| membership.public_key() == key)
}
