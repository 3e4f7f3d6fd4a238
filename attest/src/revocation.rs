//! The revocation list, and the tree with which a device proves that it is not on it.
//!
//! The tree's leaves are the gaps: for each accepted manufacturer, the runs of serials between its revoked ones. A
//! device shows that its serial lies in a gap, and hides which.

use std::collections::BTreeSet;

use prost::Message;
use shoal_proto::store::v1 as proto;

use crate::backend::Backend;
use crate::credential::DeviceId;
use crate::format::fixed;
use crate::hashing::{Domain, Word, sha256};
use crate::merkle::{Path, Shape, Tree};
use crate::{Digest, Error, PublicKey, Result};

/// The most devices that a list can hold.
pub const MAX_REVOKED: usize = 250_000;

/// Each device brings one key. The rest is room to evict a manufacturer or a board when no more devices fit.
pub const MAX_EVICTED: usize = MAX_REVOKED + 1000;

const _: () = assert!(MAX_REVOKED + Shape::ROSTER.capacity() <= Shape::GAPS.capacity());

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revocations {
    /// Devices that can no longer be counted.
    pub devices: BTreeSet<DeviceId>,
    /// Keys that can no longer join the network, or certify devices.
    pub evicted_keys: BTreeSet<PublicKey>,
}

/// The serials of one manufacturer from `first` to `last` inclusive, none of them revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub manufacturer: u32,
    pub first: u64,
    pub last: u64,
}

impl Revocations {
    pub fn from_proto(list: proto::Revocations) -> Result<Self> {
        let revocations = Self {
            devices: list.devices.into_iter().map(DeviceId::from_proto).collect::<Result<_>>()?,
            evicted_keys: list.evicted_keys.iter().map(|key| fixed(key, "evicted key")).collect::<Result<_>>()?,
        };
        revocations.check_limit()?;
        Ok(revocations)
    }

    pub fn to_proto(&self) -> proto::Revocations {
        proto::Revocations {
            devices: self.devices.iter().copied().map(DeviceId::to_proto).collect(),
            evicted_keys: self.evicted_keys.iter().map(Vec::from).collect(),
        }
    }

    pub fn digest(&self) -> Digest {
        sha256("revocations", &[&self.to_proto().encode_to_vec()])
    }

    pub(crate) fn check_limit(&self) -> Result<()> {
        if self.devices.len() > MAX_REVOKED || self.evicted_keys.len() > MAX_EVICTED {
            return Err(Error::malformed(format!(
                "the revocation list is past its limit of {MAX_REVOKED} devices and {MAX_EVICTED} keys"
            )));
        }
        Ok(())
    }

    fn gaps(&self, manufacturers: &BTreeSet<u32>) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for &manufacturer in manufacturers {
            let serials = DeviceId { manufacturer, serial: 0 }..=DeviceId { manufacturer, serial: u64::MAX };
            let mut first = 0;
            for end in self.devices.range(serials).map(|device| device.serial).chain([DeviceId::SERIAL_LIMIT]) {
                if first < end {
                    gaps.push(Gap { manufacturer, first, last: end - 1 });
                }
                first = end + 1;
            }
        }
        gaps
    }
}

pub struct GapTree {
    gaps: Vec<Gap>,
    tree: Tree,
}

impl GapTree {
    pub fn new(backend: &dyn Backend, manufacturers: &BTreeSet<u32>, revocations: &Revocations) -> Self {
        let gaps = revocations.gaps(manufacturers);
        let words: Vec<Word> =
            gaps.iter().flat_map(|gap| [gap.manufacturer.into(), gap.first, gap.last].map(Word::Number)).collect();
        let tree = Tree::new(backend, Shape::GAPS, backend.hash_each(Domain::GapLeaf, 3, &words));
        Self { gaps, tree }
    }

    pub fn root(&self) -> Digest {
        self.tree.root()
    }

    /// The gap that holds `device`, unless it is revoked.
    pub fn open(&self, device: DeviceId) -> Option<(Gap, Path)> {
        let index =
            self.gaps.partition_point(|gap| (gap.manufacturer, gap.last) < (device.manufacturer, device.serial));
        let gap = *self.gaps.get(index)?;
        (gap.manufacturer == device.manufacturer && gap.first <= device.serial).then(|| (gap, self.tree.path(index)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_full_of_devices_still_takes_an_eviction() {
        let key = |number: usize| sha256("test", &[&number.to_be_bytes()]);
        let mut list = Revocations {
            devices: (0..MAX_REVOKED as u64).map(|serial| DeviceId { manufacturer: 2, serial }).collect(),
            evicted_keys: (0..MAX_EVICTED).map(key).collect(),
        };
        assert!(list.check_limit().is_ok() && list.evicted_keys.len() > list.devices.len());
        list.evicted_keys.insert(key(MAX_EVICTED));
        assert!(list.check_limit().is_err());
        list.evicted_keys.clear();
        list.devices.insert(DeviceId { manufacturer: 1, serial: 0 });
        assert!(Revocations::from_proto(list.to_proto()).is_err());
    }

    #[test]
    fn gaps_leave_out_exactly_the_revoked_serials() {
        let top = DeviceId::SERIAL_LIMIT - 1;
        let revoked = [(1, 0), (1, 5), (1, 6), (1, top), (3, 9)];
        let devices = revoked.into_iter().map(|(manufacturer, serial)| DeviceId { manufacturer, serial }).collect();
        let gaps = Revocations { devices, ..Revocations::default() }.gaps(&[1, 2].into());
        let runs: Vec<_> = gaps.iter().map(|gap| (gap.manufacturer, gap.first, gap.last)).collect();
        assert_eq!(runs, [(1, 1, 4), (1, 7, top - 1), (2, 0, top)]);
    }
}
