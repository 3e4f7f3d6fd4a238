//! Which of the enrolled devices a bundle counts.

use super::{DeviceRecord, FleetFolder, Standing};
use crate::Result;
use crate::bundle::Bundle;

/// The enrolled devices' names, sorted, by whether a bundle counts them.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub present: Vec<String>,
    pub missing: Vec<String>,
    /// Those of the missing that the newest policy revokes.
    pub revoked: Vec<String>,
    /// Blind devices, whose tags only they can tell.
    pub unknowable: Vec<String>,
    /// The number of tags that match no tag key in this folder.
    pub unknown: usize,
}

impl FleetFolder {
    /// Names the devices in a bundle, which only the holder of their tag keys can do.
    pub fn audit(&self, bundle: &Bundle) -> Result<Audit> {
        let policy = self.newest_policy_if_operator()?;
        let (blind, known): (Vec<_>, Vec<_>) = self.records()?.into_iter().partition(DeviceRecord::is_blind);
        let tags = bundle.statement().tags(known.iter().filter_map(DeviceRecord::known_tag_key));
        let mut audit = Audit { unknowable: blind.into_iter().map(|record| record.name).collect(), ..Audit::default() };
        for (record, tag) in known.into_iter().zip(tags) {
            if bundle.tags().binary_search(&tag).is_ok() {
                audit.present.push(record.name);
                continue;
            }
            if record.standing(policy.as_ref()) == Standing::Revoked {
                audit.revoked.push(record.name.clone());
            }
            audit.missing.push(record.name);
        }
        audit.unknown = bundle.devices().saturating_sub(audit.present.len());
        Ok(audit)
    }
}
