//! A few small records in sled, which is kept to what version 0.34.7 does safely.
//!
//! - Nothing large goes in. sled moves a page above 128 KiB to a side file, which it deletes only hundreds of writes
//!   later. If the disk is too full for that file, every later flush waits for ever.
//! - No tag goes in, because sled logs every value at the level `trace`.
//! - After one failed write sled refuses all others, so the database is then begun again from memory.
//! - It is also begun again when it has grown, and at each start. So it needs no collector thread, and what sled
//!   has to recover is always one short log.
//! - sled may panic or hang on damaged files, so each use has its own thread and a time limit.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};

/// sled's default is a gigabyte.
const CACHE_BYTES: u64 = 2 << 20;

/// About a hundred rounds' messages.
const MAX_LOG_BYTES: u64 = 64 << 10;

const TIME_LIMIT: Duration = Duration::from_secs(10);

type Values = BTreeMap<Vec<u8>, Vec<u8>>;

/// All values together must stay well below 128 KiB.
pub struct Records {
    path: PathBuf,
    values: Values,
    /// Holds exactly `values`.
    database: Option<sled::Db>,
}

impl Records {
    /// A database that cannot be read is set aside.
    pub fn open(path: PathBuf) -> Self {
        // It is moved first, so that the next start does not meet it again even if it takes this process down.
        let (previous, aside) = (path.with_extension("previous"), path.with_extension("damaged"));
        let _ = fs::remove_dir_all(&previous);
        let read = fs::rename(&path, &previous).is_ok().then(|| read(previous.clone())).transpose();
        let values = read.unwrap_or_else(|cause| {
            tracing::warn!("setting the store aside as {}, and starting a new one: {cause}", aside.display());
            let _ = fs::remove_dir_all(&aside);
            let _ = fs::rename(&previous, &aside);
            None
        });
        let _ = fs::remove_dir_all(&previous);
        let mut records = Self { path, values: values.unwrap_or_default(), database: None };
        records.rewrite();
        records
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.values.get(key).map(Vec::as_slice)
    }

    /// If the disk fails, the value is written with the next one.
    pub fn set(&mut self, key: &'static [u8], value: Vec<u8>) {
        self.values.insert(key.into(), value.clone());
        let append = |database: sled::Db| {
            guarded(move || {
                database.insert(key, value)?;
                database.flush()?;
                Ok((database.size_on_disk()? <= MAX_LOG_BYTES).then_some(database))
            })
        };
        self.database = self.database.take().and_then(|database| append(database).ok()?);
        if self.database.is_none() {
            self.rewrite();
        }
    }

    fn rewrite(&mut self) {
        let (path, values) = (self.path.clone(), self.values.clone());
        let written = guarded(move || {
            let _ = fs::remove_dir_all(&path);
            let database = config(&path).create_new(true).open()?;
            values.into_iter().try_for_each(|(key, value)| database.insert(key, value).map(drop))?;
            database.flush().map(|_| database)
        });
        self.database = written.inspect_err(|cause| super::warn_of_failed_write(cause)).ok();
    }
}

fn read(path: PathBuf) -> Result<Values> {
    let copy = |(key, value): (sled::IVec, sled::IVec)| (key.to_vec(), value.to_vec());
    guarded(move || config(&path).open()?.iter().map(|record| record.map(copy)).collect())
}

fn config(path: &Path) -> sled::Config {
    sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None)
}

fn guarded<T: Send + 'static>(work: impl FnOnce() -> sled::Result<T> + Send + 'static) -> Result<T> {
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().name("sled".to_owned()).spawn(move || drop(sender.send(work())))?;
    match outcome.recv_timeout(TIME_LIMIT) {
        Ok(outcome) => Ok(outcome?),
        Err(RecvTimeoutError::Timeout) => bail!("sled did not finish within {TIME_LIMIT:?}"),
        Err(RecvTimeoutError::Disconnected) => bail!("sled failed"),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn files_in(folder: &Path) -> Vec<PathBuf> {
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.is_file());
        paths.sort();
        paths
    }

    #[test]
    fn damage_costs_at_most_what_was_written_before_it() {
        let mut set_aside = 0;
        for seed in 0..200 {
            let (state, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
            let (path, size) = (state.path().join("sled"), random.random_range(1..20_000));
            let mut records = Records::open(path.clone());
            (0..random.random_range(1..15)).for_each(|value| records.set(b"key", vec![value; size]));
            let files = files_in(&path);
            let victim = &files[random.random_range(0..files.len())];
            let mut bytes = fs::read(victim).unwrap();
            let within = if random.random() { bytes.len() } else { bytes.len().min(200) };
            let position = random.random_range(0..within);
            if random.random() {
                bytes.truncate(position);
            } else {
                bytes[position] ^= 1 << random.random_range(0..8);
            }
            fs::write(victim, bytes).unwrap();
            if random.random() {
                records.set(b"key", vec![99; size]);
            }
            drop(records);

            let mut records = Records::open(path.clone());
            assert!(records.get(b"key").is_none_or(|value| value == vec![value[0]; size]), "seed {seed}");
            records.set(b"key", b"after".into());
            drop(records);
            assert_eq!(Records::open(path.clone()).get(b"key").unwrap(), b"after", "seed {seed}");
            set_aside += u32::from(path.with_extension("damaged").exists());
        }
        assert!(set_aside > 0);
    }

    #[test]
    fn the_largest_records_make_no_side_file_and_nothing_grows() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join("sled");
        let mut records = Records::open(path.clone());
        records.set(b"labels", vec![1; 16 << 10]);
        for round in 0..=255 {
            records.set(b"round", vec![round; if round < 50 { 33 << 10 } else { 500 }]);
            assert!(records.database.as_ref().unwrap().size_on_disk().unwrap() <= 2 * MAX_LOG_BYTES);
            assert!(files_in(&path.join("blobs")).is_empty());
        }
        let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
        assert!((1..=2).contains(&targets.filter(|target| target.starts_with(&path)).count()));
        drop(records);
        assert_eq!(Records::open(path).get(b"round").unwrap(), [255; 500]);
    }

    #[test]
    fn a_panic_in_sled_is_an_error() {
        assert!(guarded::<()>(|| panic!("as on a damaged page")).is_err());
    }
}
