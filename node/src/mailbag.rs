//! The parcels that a board holds for devices to fetch. It cannot read them, or tell whose they are.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use shoal_attest::parcel::{self, Label, MAX_LISTED, Parcel};
use shoal_attest::{Error, Result, files};

/// A credential for about 260,000 rounds. Larger ones travel as files.
pub const MAX_PARCEL_BYTES: usize = 4 << 20;

/// The most parcels that a notice lists, each for a year of hourly rounds.
const MAX_BYTES: u64 = 16 << 30;

/// No board learns that a parcel has arrived, so each waits this long for a device that is away.
const SHELF_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);

/// A parcel that cannot be read this often is left out of notices, until it is sent again or the board restarts.
const MAX_FAILED_READS: u8 = 3;

pub struct Mailbag {
    folder: PathBuf,
    /// The size of each parcel's file, and when it was stored.
    held: BTreeMap<Label, (u64, SystemTime)>,
    bytes: u64,
    failed_reads: BTreeMap<Label, u8>,
    /// Counts the changes to what is held.
    edition: u64,
}

impl Mailbag {
    pub fn open(state: &Path) -> Result<Self> {
        let folder = state.join("parcels");
        files::create_folder(&folder)?;
        let describe = |path: &PathBuf| {
            let (label, metadata) = (hex::decode(path.file_stem()?.to_str()?).ok()?, path.metadata().ok()?);
            Some((label.try_into().ok()?, (metadata.len(), metadata.modified().ok()?)))
        };
        let held: BTreeMap<Label, (u64, SystemTime)> =
            files::list(&folder, parcel::EXTENSION)?.iter().filter_map(describe).collect();
        Ok(Self {
            folder,
            bytes: held.values().map(|(size, _)| size).sum(),
            held,
            failed_reads: BTreeMap::new(),
            edition: 0,
        })
    }

    pub fn add(&mut self, parcel: &Parcel) -> Result<()> {
        check_size(parcel)?;
        let label = parcel.label();
        if !self.held.contains_key(&label)
            && (self.held.len() >= MAX_LISTED || self.bytes + parcel.size() as u64 > MAX_BYTES)
        {
            let gibibytes = MAX_BYTES >> 30;
            return Err(Error::usage(format!(
                "the board is full: it holds at most {MAX_LISTED} parcels and {gibibytes} GiB"
            )));
        }
        parcel.write(&self.path(&label))?;
        let replaced = self.held.insert(label, (parcel.size() as u64, SystemTime::now()));
        self.bytes = self.bytes + parcel.size() as u64 - replaced.map_or(0, |(size, _)| size);
        self.edition += u64::from(replaced.is_none());
        Ok(())
    }

    /// A parcel that is damaged or gone is dropped, so that devices stop asking for it.
    pub fn get(&mut self, label: &Label) -> Option<Parcel> {
        self.held.get(label)?;
        let failure = match Parcel::read(&self.path(label)) {
            Ok(parcel) => return Some(parcel),
            Err(failure) => failure,
        };
        // A lack of descriptors or memory passes, and says nothing about the parcel.
        if matches!(&failure, Error::Io { cause, .. } if cause.kind() != ErrorKind::NotFound) {
            tracing::warn!("cannot read a parcel: {failure}");
            // A request has no refusal: only a new notice makes relays give it up, and its device ask again.
            self.edition += 1;
            if *self.failed_reads.entry(*label).and_modify(|count| *count += 1).or_insert(1) == MAX_FAILED_READS {
                self.forget(label);
            }
        } else {
            tracing::warn!("dropping a parcel: {failure}");
            self.remove(label);
        }
        None
    }

    pub fn expire(&mut self, now: SystemTime) {
        let expired = self.held.iter().filter(|(_, (_, stored))| *stored + SHELF_LIFE < now).map(|(label, _)| *label);
        expired.collect::<Vec<_>>().iter().for_each(|label| self.remove(label));
    }

    /// In ascending order.
    pub fn labels(&self) -> Vec<Label> {
        self.held.keys().copied().collect()
    }

    pub fn edition(&self) -> u64 {
        self.edition
    }

    fn forget(&mut self, label: &Label) {
        self.bytes -= self.held.remove(label).map_or(0, |(size, _)| size);
        self.failed_reads.remove(label);
        self.edition += 1;
    }

    fn remove(&mut self, label: &Label) {
        self.forget(label);
        // A file that stays is found again at the next start.
        let _ = fs::remove_file(self.path(label));
    }

    fn path(&self, label: &Label) -> PathBuf {
        self.folder.join(hex::encode(label)).with_extension(parcel::EXTENSION)
    }
}

pub fn check_size(parcel: &Parcel) -> Result<()> {
    if parcel.size() > MAX_PARCEL_BYTES {
        return Err(Error::usage(format!(
            "the swarm carries parcels of at most {MAX_PARCEL_BYTES} bytes: install this one as a file"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use shoal_proto::store::v1 as proto;

    use super::*;

    fn parcel(size: usize) -> Parcel {
        Parcel::from_proto(proto::Parcel { nonce: vec![0; 12], ciphertext: vec![1; size], hint: vec![0; 4] }).unwrap()
    }

    #[test]
    fn parcels_outlast_a_restart_within_their_limits() {
        let state = tempfile::tempdir().unwrap();
        let mut bag = Mailbag::open(state.path()).unwrap();
        [10, 10, 20].into_iter().for_each(|size| bag.add(&parcel(size)).unwrap());
        assert!(bag.add(&parcel(MAX_PARCEL_BYTES + 1)).unwrap_err().to_string().contains("as a file"));
        bag.bytes = MAX_BYTES;
        assert!(bag.add(&parcel(30)).unwrap_err().to_string().contains("full"));

        let mut bag = Mailbag::open(state.path()).unwrap();
        bag.expire(SystemTime::now());
        assert_eq!((bag.labels().len(), bag.get(&parcel(20).label()).unwrap().size()), (2, 20));
        bag.expire(SystemTime::now() + 2 * SHELF_LIFE);
        assert!(bag.bytes == 0 && Mailbag::open(state.path()).unwrap().labels().is_empty());
    }

    #[test]
    fn a_parcel_is_dropped_when_it_is_damaged_but_not_when_reading_fails() {
        let state = tempfile::tempdir().unwrap();
        let (mut bag, label) = (Mailbag::open(state.path()).unwrap(), parcel(10).label());
        bag.add(&parcel(10)).unwrap();
        let (path, aside) = (bag.path(&label), state.path().join("aside"));
        fs::rename(&path, &aside).unwrap();
        fs::create_dir(&path).unwrap();
        for attempt in 1..=MAX_FAILED_READS {
            let edition = bag.edition();
            assert!(bag.get(&label).is_none() && bag.edition() > edition);
            assert_eq!(bag.labels().is_empty(), attempt == MAX_FAILED_READS);
        }
        fs::remove_dir(&path).unwrap();
        fs::rename(&aside, &path).unwrap();
        let mut bag = Mailbag::open(state.path()).unwrap();
        assert!(bag.get(&label).is_some());
        fs::write(&path, "damaged").unwrap();
        assert!(bag.get(&label).is_none() && bag.labels().is_empty() && !path.exists());
    }
}
