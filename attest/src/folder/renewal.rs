//! Credentials after enrolment: for new firmware, for more rounds, and in answer to a blind device's request.
//!
//! Each is for the device's one serial and one tag key, so a device that holds several still counts once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use shoal_proto::store::v1 as proto;

use super::issuing::{Firmware, Issuer, Issuers, Measurement, Progress, for_each_device};
use super::records::TagKey;
use super::{DeviceRecord, FleetFolder, Issue, Standing, file_stem};
use crate::format::{self, fixed, required};
use crate::parcel::{self, ParcelKey};
use crate::signing::{self, Purpose};
use crate::{Error, PublicKey, Result, files};

pub enum Selection {
    Named(Vec<String>),
    /// The active devices that the command can apply to.
    All {
        manufacturer: Option<u32>,
    },
}

pub enum Change {
    /// A credential for a new firmware version.
    Update { firmware_version: u32, firmware: Firmware },
    /// New credentials for the firmware versions that a device has, from the higher of `from_version` and the policy's
    /// minimum. With `within`, only those that end so soon or are under an earlier key of the manufacturer.
    Renewal { from_version: u32, within: Option<Duration> },
}

/// One device's parcels, or why it gets none.
pub struct Reissued {
    /// The device's name, or the file of a request that names none.
    pub name: String,
    pub parcels: Result<Vec<PathBuf>>,
}

/// What is to be signed for one device.
type Job = Result<(DeviceRecord, Arc<Issuer>, Vec<Issue>)>;

impl FleetFolder {
    /// Writes parcels into the folder `out`. After an interruption the same call finishes the job.
    pub fn reissue(
        &self,
        selection: &Selection,
        change: &Change,
        rounds: Option<u64>,
        out: &Path,
        progress: Progress,
    ) -> Result<Vec<Reissued>> {
        let _lock = self.lock_records()?;
        let (mut issuers, policy) = (Issuers::new(self)?, self.newest_policy_if_operator()?);
        let (update, from_version, within) = match change {
            Change::Update { firmware_version, firmware } => (Some((*firmware_version, firmware.measure()?)), 0, None),
            Change::Renewal { from_version, within } => (None, *from_version, *within),
        };
        let horizon = within.map(|span| self.fleet.schedule().rounds_in(span));
        let records = match selection {
            Selection::Named(names) => self.named_records(names)?,
            Selection::All { manufacturer } => {
                let mut records = self.records()?;
                records.retain(|record| {
                    manufacturer.is_none_or(|id| id == record.device.manufacturer)
                        && record.standing(policy.as_ref()) == Standing::Active
                        && update.is_none_or(|(_, measurement)| record.can_measure(measurement))
                });
                records
            }
        };
        let mut plan = |record: DeviceRecord| -> Job {
            record.standing(policy.as_ref()).check_is(Standing::Active)?;
            let issuer = issuers.get(record.device.manufacturer, rounds)?;
            let minimum =
                policy.as_ref().and_then(|full| full.policy.terms().minimum_firmware(record.device.manufacturer));
            let minimum = minimum.unwrap_or(0).max(from_version);
            let mut issues = match update {
                Some((version, measurement)) => {
                    check_update(&record, version, measurement)?;
                    vec![issuer.issue(version, measurement)]
                }
                None => renewals(&record, &issuer),
            };
            issues.retain(|issue| issue.firmware_version >= minimum);
            if issues.is_empty() {
                return Err(Error::usage(format!("its firmware would be below version {minimum}: give it an update")));
            }
            issues.retain(|issue| horizon.is_none_or(|horizon| record.is_due(issue, horizon)));
            Ok((record, issuer, issues))
        };
        let jobs = records.into_iter().map(|record| (record.name.clone(), plan(record)));
        self.send(
            jobs.filter(|(_, job)| !job.as_ref().is_ok_and(|(.., issues)| issues.is_empty())).collect(),
            out,
            progress,
        )
    }

    /// Answers blind devices' requests with parcels in the folder `out`. A device's first request fixes its commitment.
    pub fn answer(&self, requests: &[PathBuf], out: &Path, progress: Progress) -> Result<Vec<Reissued>> {
        let _lock = self.lock_records()?;
        let (mut issuers, policy) = (Issuers::new(self)?, self.newest_policy_if_operator()?);
        let blind = self.records()?.into_iter().filter(DeviceRecord::is_blind);
        let names: HashMap<PublicKey, String> = blind.map(|record| (record.network_key(), record.name)).collect();
        let open = |request: proto::BlindRequest| {
            let key = fixed(&request.network_key, "network key")?;
            let name =
                names.get(&key).ok_or_else(|| Error::invalid("no device that was enrolled blind here made it"))?;
            let signed = required(request.commitment.as_ref(), "commitment")?;
            let body: proto::Commitment = signing::open(&key, Purpose::Commitment, self.fleet.id(), signed)?;
            Ok((name.clone(), fixed(&body.tag_key_commitment, "commitment")?))
        };
        let mut plan = |name: &str, commitment| -> Job {
            let mut record = self.record(name)?;
            if let TagKey::Committed(known) = record.tag_key {
                record.standing(policy.as_ref()).check_is(Standing::Active)?;
                if known != commitment {
                    return Err(Error::invalid(
                        "it has asked before with another tag key, and a device has one for life",
                    ));
                }
            } else {
                record.standing(policy.as_ref()).check_is(Standing::Awaited)?;
                // Stored before anything is signed, so that no crash can lead to a second tag key.
                record.tag_key = TagKey::Committed(commitment);
                self.store_record(&record)?;
            }
            let rounds = record.issues.last().map(|issue| issue.rounds.end - issue.rounds.start);
            let issuer = issuers.get(record.device.manufacturer, rounds)?;
            let issues = renewals(&record, &issuer);
            Ok((record, issuer, issues))
        };
        let job = |path: &PathBuf| match format::read(path).and_then(open) {
            Ok((name, commitment)) => (name.clone(), plan(&name, commitment)),
            Err(cause) => (path.display().to_string(), Err(cause)),
        };
        self.send(requests.iter().map(job).collect(), out, progress)
    }

    fn send(&self, jobs: Vec<(String, Job)>, out: &Path, progress: Progress) -> Result<Vec<Reissued>> {
        files::create_folder(out)?;
        let send = |job: Job| {
            let (mut record, issuer, issues) = job?;
            let (key, mut paths) = (ParcelKey::new(&self.fleet, &record.network_secret()), Vec::new());
            for issue in issues {
                let delivery = issuer.deliver(&record, &issue)?.expect("an active device has a commitment");
                let (stem, version, last) = (file_stem(&record.name), issue.firmware_version, issue.rounds.end - 1);
                let path = out.join(format!("{stem}.firmware-{version}.to-round-{last}.{}", parcel::EXTENSION));
                key.seal(delivery).write(&path)?;
                paths.push(path);
                record.note(issue);
            }
            // The record comes last, so that it never shows a renewal whose parcel was lost.
            self.store_record(&record).map(|()| paths)
        };
        Ok(for_each_device(jobs, progress, |(name, job)| Reissued { name, parcels: send(job) }))
    }
}

fn renewals(record: &DeviceRecord, issuer: &Issuer) -> Vec<Issue> {
    record.issues.iter().map(|known| issuer.issue(known.firmware_version, known.measurement)).collect()
}

/// Versions and images must pair one to one, or a minimum version would not shut out an old image.
fn check_update(record: &DeviceRecord, version: u32, measurement: Measurement) -> Result<()> {
    if !record.can_measure(measurement) {
        return Err(Error::usage("a device with a TPM takes PCR values, and any other an image"));
    }
    let clashes = |known: &&Issue| (known.firmware_version == version) != (known.measurement == measurement);
    match record.issues.iter().find(clashes).map(|known| known.firmware_version) {
        Some(known) if known == version => Err(Error::usage(format!("its version {version} is other firmware"))),
        Some(known) => Err(Error::usage(format!("it already has this firmware as version {known}"))),
        None => Ok(()),
    }
}

impl DeviceRecord {
    fn can_measure(&self, measurement: Measurement) -> bool {
        self.tpm_key.is_some() == (measurement.pcr_selection != 0)
    }

    /// Whether what `renewal` would replace ends within `horizon` rounds, or is under an earlier key.
    fn is_due(&self, renewal: &Issue, horizon: u64) -> bool {
        self.issues.iter().filter(|known| known.firmware_version == renewal.firmware_version).all(|known| {
            known.rounds.end <= renewal.rounds.start.saturating_add(horizon).saturating_add(1)
                || known.key_generation < renewal.key_generation
        })
    }

    /// Keeps, for each firmware version, the credential under the newest key that reaches furthest.
    fn note(&mut self, issue: Issue) {
        let rank = |issue: &Issue| (issue.key_generation, issue.rounds.end);
        match self.issues.binary_search_by_key(&issue.firmware_version, |known| known.firmware_version) {
            Ok(known) if rank(&self.issues[known]) >= rank(&issue) => {}
            Ok(known) => self.issues[known] = issue,
            Err(position) => self.issues.insert(position, issue),
        }
    }
}
