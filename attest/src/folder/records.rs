//! The manufacturer's record of each device, and what it allows: revocation by name, and the audit.

use std::ops::Range;
use std::path::PathBuf;

use rayon::prelude::*;
use shoal_proto::store::v1 as proto;

use super::FleetFolder;
use super::fleet::DEVICES;
use crate::bundle::Bundle;
use crate::credential::DeviceId;
use crate::format::{self, fixed, required};
use crate::hashing::sha256;
use crate::policy::Policy;
use crate::{Digest, Error, Result, Secret, files, signing};

pub struct DeviceRecord {
    pub name: String,
    pub device: DeviceId,
    pub(super) device_key: Secret,
    pub(super) tag_key: Secret,
    pub issues: Vec<Issue>,
    /// False until the device's folder is in place.
    pub(super) delivered: bool,
}

/// One credential that was issued to a device.
#[derive(Clone)]
pub struct Issue {
    pub firmware_version: u32,
    pub measurement: Digest,
    pub rounds: Range<u64>,
}

/// The enrolled devices' names, sorted, by whether a bundle counts them.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub present: Vec<String>,
    pub missing: Vec<String>,
    /// The number of tags that match no record in this folder.
    pub unknown: usize,
}

impl DeviceRecord {
    /// Derived, so that the record need not hold it. The device key cannot be worked out from it.
    pub(super) fn network_secret(&self) -> Secret {
        self.device_key.prf("shoal v1 network key").evaluate(&[]).into()
    }

    fn from_proto(record: proto::DeviceRecord) -> Result<Self> {
        let issue = |issue: proto::Issue| {
            Ok(Issue {
                firmware_version: issue.firmware_version,
                measurement: fixed(&issue.measurement, "measurement")?,
                rounds: issue.first_round..issue.first_round.saturating_add(issue.rounds),
            })
        };
        Ok(Self {
            name: record.name,
            device: DeviceId::from_proto(required(record.device, "serial")?)?,
            device_key: Secret::from_field(record.device_key, "device key")?,
            tag_key: Secret::from_field(record.tag_key, "tag key")?,
            issues: record.issues.into_iter().map(issue).collect::<Result<_>>()?,
            delivered: record.delivered,
        })
    }

    fn to_proto(&self) -> proto::DeviceRecord {
        let issue = |issue: &Issue| proto::Issue {
            firmware_version: issue.firmware_version,
            measurement: issue.measurement.into(),
            first_round: issue.rounds.start,
            rounds: issue.rounds.end - issue.rounds.start,
        };
        proto::DeviceRecord {
            name: self.name.clone(),
            device: Some(self.device.to_proto()),
            device_key: self.device_key.expose().into(),
            tag_key: self.tag_key.expose().into(),
            issues: self.issues.iter().map(issue).collect(),
            delivered: self.delivered,
        }
    }
}

impl FleetFolder {
    pub fn record(&self, name: &str) -> Result<DeviceRecord> {
        self.find_record(name)?.ok_or_else(|| Error::usage(format!("no device named {name:?} is enrolled")))
    }

    /// All records, sorted by name.
    pub fn records(&self) -> Result<Vec<DeviceRecord>> {
        let paths = files::list(&self.path.join(DEVICES), "device")?;
        let mut records: Vec<DeviceRecord> =
            paths.par_iter().map(|path| format::read_as(path, DeviceRecord::from_proto)).collect::<Result<_>>()?;
        records.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(records)
    }

    /// Shuts a device out of the count and the network. Its tag key stays secret, so its past rounds stay anonymous.
    pub fn revoke(&self, name: &str, from_round: Option<u64>) -> Result<Policy> {
        let record = self.record(name)?;
        self.amend_policy(from_round, |_, revocations| {
            if !revocations.devices.insert(record.device) {
                return Err(Error::usage(format!("{name:?} is already revoked")));
            }
            revocations.evicted_keys.insert(signing::public_key(&record.network_secret()));
            Ok(())
        })
    }

    /// Names the devices in a bundle, which only the holder of their tag keys can do.
    pub fn audit(&self, bundle: &Bundle) -> Result<Audit> {
        let records = self.records()?;
        let tags = bundle.statement().tags(records.iter().map(|record| &record.tag_key));
        let mut audit = Audit::default();
        for (record, tag) in records.into_iter().zip(tags) {
            let list = if bundle.tags().binary_search(&tag).is_ok() { &mut audit.present } else { &mut audit.missing };
            list.push(record.name);
        }
        audit.unknown = bundle.devices().saturating_sub(audit.present.len());
        Ok(audit)
    }

    pub(super) fn find_record(&self, name: &str) -> Result<Option<DeviceRecord>> {
        let path = self.record_path(name);
        path.exists().then(|| format::read_as(&path, DeviceRecord::from_proto)).transpose()
    }

    pub(super) fn store_record(&self, record: &DeviceRecord) -> Result<()> {
        format::replace(&self.record_path(&record.name), &record.to_proto())
    }

    /// A name can be any text, so the file is named by its hash.
    fn record_path(&self, name: &str) -> PathBuf {
        let hash = sha256("device name", &[name.as_bytes()]);
        self.path.join(DEVICES).join(format!("{}.device", hex::encode(&hash[..16])))
    }
}
