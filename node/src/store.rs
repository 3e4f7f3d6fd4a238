//! What a daemon remembers of the current round, in sled. All of it can be had again, so a failure only costs time.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use prost::Message;
use shoal_attest::format;
use shoal_attest::parcel::Label;
use shoal_proto::store::v1 as proto;

/// sled's default is a gigabyte.
const CACHE_BYTES: u64 = 2 << 20;

const ROUND: &[u8] = b"round";
const REVOCATIONS: &[u8] = b"revocations";
const FETCHED: &[u8] = b"fetched parcels";
const OWN_BUNDLE: &[u8] = b"bundle own";
const OTHER_BUNDLE: &[u8] = b"bundle other ";
const ANY_BUNDLE: &[u8] = b"bundle ";

pub struct Store {
    tree: sled::Db,
}

/// Nothing in it is trusted: the caller verifies it like anything from a neighbour.
#[derive(Default)]
pub struct Remembered {
    pub round: Option<proto::Signed>,
    pub revocations: Option<proto::Revocations>,
    pub own_bundle: Option<Vec<u8>>,
    pub other_bundles: Vec<Vec<u8>>,
    pub fetched: Vec<Label>,
}

impl Store {
    /// A store that cannot be read is set aside, and a new one is begun. The caller holds the state folder's lock.
    pub fn open(state: &Path) -> Result<(Self, Remembered)> {
        let path = state.join(format!("sled-{}", format::VERSION));
        Self::read(&path).or_else(|cause| {
            let aside = path.with_extension("damaged");
            tracing::warn!("setting the store aside as {}, and starting a new one: {cause:#}", aside.display());
            if aside.exists() {
                fs::remove_dir_all(&aside)?;
            }
            fs::rename(&path, &aside).with_context(|| format!("{}: {cause:#}", path.display()))?;
            Self::read(&path).with_context(|| path.display().to_string())
        })
    }

    fn read(path: &Path) -> Result<(Self, Remembered)> {
        let read = || {
            let tree = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?;
            let remembered = Remembered {
                round: tree.get(ROUND)?.map(|bytes| Message::decode(&*bytes)).transpose()?,
                revocations: tree.get(REVOCATIONS)?.map(|bytes| Message::decode(&*bytes)).transpose()?,
                own_bundle: tree.get(OWN_BUNDLE)?.map(|bytes| bytes.to_vec()),
                other_bundles: (tree.scan_prefix(OTHER_BUNDLE).values().map(|bytes| Ok(bytes?.to_vec())))
                    .collect::<Result<_>>()?,
                fetched: tree.get(FETCHED)?.map_or(Vec::new(), |bytes| bytes.as_chunks().0.into()),
            };
            Ok((Self { tree }, remembered))
        };
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("sled cannot read it")))
    }

    /// Forgets the last round's bundles.
    pub fn begin_round(&self, round: &proto::Signed) {
        self.write(|tree| {
            for key in tree.scan_prefix(ANY_BUNDLE).keys() {
                tree.remove(key?)?;
            }
            tree.insert(ROUND, round.encode_to_vec())
        });
    }

    pub fn keep_revocations(&self, revocations: &proto::Revocations) {
        self.write(|tree| tree.insert(REVOCATIONS, revocations.encode_to_vec()));
    }

    pub fn keep_fetched(&self, labels: &[Label]) {
        self.write(|tree| tree.insert(FETCHED, labels.as_flattened()));
    }

    pub fn keep_bundle(&self, own: bool, tags_digest: &[u8; 32], bundle: &[u8]) {
        let key = if own { OWN_BUNDLE.to_vec() } else { [OTHER_BUNDLE, tags_digest].concat() };
        self.write(|tree| tree.insert(key, bundle));
    }

    fn write<T>(&self, change: impl FnOnce(&sled::Db) -> sled::Result<T>) {
        if let Err(cause) = change(&self.tree).and_then(|_| self.tree.flush()) {
            tracing::warn!("cannot write to the store, so a restart would have to prove again: {cause}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_store_is_set_aside_and_begun_again() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join("sled-1");
        fs::create_dir(&path).unwrap();
        fs::write(path.join("conf"), "not what sled wrote here, but long enough to be read").unwrap();
        let (store, remembered) = Store::open(state.path()).unwrap();
        assert!(remembered.round.is_none() && path.with_extension("damaged").join("conf").exists());

        store.keep_bundle(true, &[0; 32], b"old");
        store.begin_round(&proto::Signed::default());
        store.keep_bundle(false, &[1; 32], b"new");
        assert_eq!(store.tree.scan_prefix(ANY_BUNDLE).values().collect::<Result<Vec<_>, _>>().unwrap(), [b"new"]);
    }
}
