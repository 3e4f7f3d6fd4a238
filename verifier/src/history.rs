//! The best result of each recent round, one file each. Nothing can make these again, so they are kept out of sled.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use shoal_attest::bundle::{Bundle, UnverifiedBundle};
use shoal_attest::round::Round;
use shoal_attest::{Error, Fleet, Result, Schedule, files, format};
use shoal_proto::store::v1 as proto;
use tokio::sync::watch;

use crate::appraisal::Facts;

const EXTENSION: &str = "result";
const DAMAGED_EXTENSION: &str = "damaged";
/// How the name of a file starts while it is being written.
const UNFINISHED_PREFIX: &str = ".tmp";
/// A day of hourly rounds, about 3 MB.
const MAX_UNWRITTEN_ROUNDS: usize = 24;

/// As many as the status page draws.
pub(crate) const SUMMARISED_ROUNDS: usize = 48;

pub struct Entry {
    pub facts: Facts,
    /// Whether the swarm had nothing more under way.
    pub settled: bool,
    pub received: Timestamp,
    pub bundle: proto::Bundle,
}

#[derive(Clone, Copy)]
pub(crate) struct Summary {
    round: u64,
    pub devices: u64,
    received: Timestamp,
}

impl Summary {
    /// From the round's start to this result.
    pub fn seconds(&self, schedule: &Schedule) -> f64 {
        self.received.duration_since(schedule.start_of(self.round)).as_secs_f64().max(0.0)
    }
}

impl Entry {
    pub(crate) fn summary(&self) -> Summary {
        Summary { round: self.facts.round, devices: self.facts.devices, received: self.received }
    }

    /// A newer policy is better, then more devices, then fewer proofs, then a settled result.
    fn rank(&self) -> impl Ord + use<> {
        (self.facts.policy, self.facts.devices, std::cmp::Reverse(self.bundle.parts.len()), self.settled)
    }
}

pub struct History {
    folder: PathBuf,
    retained_rounds: usize,
    rounds: Mutex<Rounds>,
    latest: watch::Sender<Option<Arc<Entry>>>,
    summaries: watch::Sender<BTreeMap<u64, Summary>>,
}

struct Rounds {
    written: BTreeSet<u64>,
    /// What the disk has refused so far. Each new result brings another attempt.
    unwritten: BTreeMap<u64, Arc<Entry>>,
}

impl History {
    /// No other process may be using the folder.
    pub fn open(folder: &Path, retained_rounds: usize) -> Result<Self> {
        files::create_folder(folder)?;
        for file in fs::read_dir(folder).map_err(Error::io(folder))?.flatten() {
            if file.file_name().as_encoded_bytes().starts_with(UNFINISHED_PREFIX.as_bytes()) {
                remove(&file.path());
            }
        }
        let round_of = |path: &PathBuf| path.file_stem()?.to_str()?.parse().ok();
        let rounds: BTreeSet<u64> = files::list(folder, EXTENSION)?.iter().filter_map(round_of).collect();
        let history = Self {
            folder: folder.to_owned(),
            retained_rounds,
            rounds: Mutex::new(Rounds { written: rounds.clone(), unwritten: BTreeMap::new() }),
            latest: watch::Sender::new(None),
            summaries: watch::Sender::default(),
        };
        // A damaged entry stays where it is, and a query for its round says what is wrong with it.
        let readable = |&round: &u64| history.read(round).inspect_err(|cause| tracing::warn!("{cause}")).ok()?;
        for entry in rounds.iter().rev().filter_map(readable).take(SUMMARISED_ROUNDS) {
            history.remember(Arc::new(entry));
        }
        Ok(history)
    }

    /// Results are served without checking their proofs again, so a history must stay with its fleet.
    pub fn check_fleet(&self, fleet: &Fleet) -> Result<()> {
        match self.latest().and_then(|latest| latest.bundle.round.clone()).map(|round| Round::verify(fleet, round)) {
            Some(Err(_)) => Err(Error::usage("holds the results of another fleet; move it away").in_file(&self.folder)),
            _ => Ok(()),
        }
    }

    /// The result of the latest round that has one, and each that follows.
    pub fn watch(&self) -> watch::Receiver<Option<Arc<Entry>>> {
        self.latest.subscribe()
    }

    pub fn latest(&self) -> Option<Arc<Entry>> {
        self.latest.borrow().clone()
    }

    /// Of the latest rounds that have a result.
    pub(crate) fn summaries(&self) -> BTreeMap<u64, Summary> {
        self.summaries.borrow().clone()
    }

    /// Blocks on the disk.
    pub fn get(&self, round: u64) -> Result<Option<Arc<Entry>>> {
        self.get_locked(&self.lock(), round)
    }

    /// Keeps the bundle if it is its round's best so far. If that fails, it is served from memory. Blocks on the disk.
    pub fn record(&self, bundle: &Bundle, settled: bool) -> Result<()> {
        self.record_locked(&mut self.lock(), bundle, settled)
    }

    /// Like [`record`](Self::record), but a bundle of other devices than the round's result is put beside that.
    pub fn add(&self, bundle: &Bundle) -> Result<()> {
        let mut rounds = self.lock();
        let joined = self.get_locked(&rounds, bundle.round()).ok().flatten().and_then(|known| {
            let known = UnverifiedBundle::from_proto(bundle.statement().fleet(), known.bundle.clone()).ok()?;
            Bundle::join([&known.verify().ok()?, bundle]).ok().filter(Bundle::is_within_limits)
        });
        self.record_locked(&mut rounds, joined.as_ref().unwrap_or(bundle), false)
    }

    fn get_locked(&self, rounds: &Rounds, round: u64) -> Result<Option<Arc<Entry>>> {
        let latest = self.latest().filter(|latest| latest.facts.round == round);
        match latest.or_else(|| rounds.unwritten.get(&round).cloned()) {
            None if rounds.written.contains(&round) => Ok(self.read(round)?.map(Arc::new)),
            in_memory => Ok(in_memory),
        }
    }

    fn record_locked(&self, rounds: &mut Rounds, bundle: &Bundle, settled: bool) -> Result<()> {
        let entry = Entry { facts: Facts::of(bundle), settled, received: Timestamp::now(), bundle: bundle.to_proto() };
        self.keep(rounds, Arc::new(entry))
    }

    fn keep(&self, rounds: &mut Rounds, entry: Arc<Entry>) -> Result<()> {
        let round = entry.facts.round;
        let is_best = self.get_locked(rounds, round).ok().flatten().is_none_or(|known| known.rank() < entry.rank());
        if is_best {
            rounds.unwritten.insert(round, entry.clone());
        }
        let mut outcome = Ok(());
        rounds.unwritten.retain(|&waiting, entry| match self.write(entry) {
            Ok(()) => {
                rounds.written.insert(waiting);
                false
            }
            Err(cause) => {
                if waiting == round {
                    outcome = Err(cause);
                }
                true
            }
        });
        // Watchers hear of a result only now, so that a crash cannot take back one that was written.
        if is_best {
            self.remember(entry);
        }
        self.prune(rounds);
        outcome
    }

    /// Looks at the file itself first, which may hold a better result that could not be read before.
    fn write(&self, entry: &Entry) -> Result<()> {
        let Facts { round, policy, devices, .. } = entry.facts;
        let path = self.path(round);
        match self.read(round) {
            Ok(Some(stored)) if stored.rank() >= entry.rank() => return Ok(()),
            Ok(_) => {}
            Err(cause @ Error::Io { .. }) => return Err(cause),
            Err(cause) => {
                let aside = path.with_extension(DAMAGED_EXTENSION);
                fs::rename(&path, &aside).map_err(Error::io(&aside))?;
                tracing::warn!("{cause}; it is now {}", aside.display());
            }
        }
        let stored = proto::RoundResult {
            bundle: Some(entry.bundle.clone()),
            round,
            policy_sequence: policy,
            devices,
            settled: entry.settled,
            received: entry.received.as_millisecond(),
        };
        format::replace(&path, &stored)
    }

    fn prune(&self, rounds: &mut Rounds) {
        while rounds.written.len() > self.retained_rounds
            && let Some(oldest) = rounds.written.pop_first()
        {
            remove(&self.path(oldest));
            remove(&self.path(oldest).with_extension(DAMAGED_EXTENSION));
        }
        if rounds.unwritten.len() > MAX_UNWRITTEN_ROUNDS
            && let Some((round, _)) = rounds.unwritten.pop_first()
        {
            tracing::error!(round, "a result is lost, because the disk has refused it for too long");
        }
    }

    fn remember(&self, entry: Arc<Entry>) {
        let round = entry.facts.round;
        self.summaries.send_modify(|summaries| {
            summaries.insert(round, entry.summary());
            if summaries.len() > SUMMARISED_ROUNDS {
                summaries.pop_first();
            }
        });
        if self.latest().is_none_or(|latest| latest.facts.round <= round) {
            self.latest.send_replace(Some(entry));
        }
    }

    fn read(&self, round: u64) -> Result<Option<Entry>> {
        let path = self.path(round);
        match fs::metadata(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            // Opening a FIFO would wait for ever.
            Ok(file) if !file.is_file() => return Err(Error::malformed("this is not a regular file").in_file(&path)),
            _ => {}
        }
        format::read_as(&path, |stored: proto::RoundResult| {
            if stored.round != round {
                return Err(Error::malformed(format!("this is the result of round {}", stored.round)));
            }
            let bundle = format::required(stored.bundle, "bundle")?;
            let context = bundle.context.clone();
            Ok(Some(Entry {
                facts: Facts { round: stored.round, policy: stored.policy_sequence, context, devices: stored.devices },
                settled: stored.settled,
                received: Timestamp::from_millisecond(stored.received).unwrap_or_default(),
                bundle,
            }))
        })
    }

    fn path(&self, round: u64) -> PathBuf {
        self.folder.join(format!("{round}.{EXTENSION}"))
    }

    fn lock(&self) -> MutexGuard<'_, Rounds> {
        self.rounds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn remove(path: &Path) {
    if let Some(cause) = fs::remove_file(path).err().filter(|cause| cause.kind() != ErrorKind::NotFound) {
        tracing::warn!("cannot remove {}: {cause}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn record(history: &History, round: u64, devices: u64) -> Result<()> {
        let facts = Facts { round, policy: 1, context: String::new(), devices };
        let entry = Entry { facts, settled: true, received: Timestamp::UNIX_EPOCH, bundle: proto::Bundle::default() };
        history.keep(&mut history.lock(), Arc::new(entry))
    }

    fn devices(history: &History, round: u64) -> Option<u64> {
        history.get(round).unwrap().map(|entry| entry.facts.devices)
    }

    #[test]
    fn any_damage_costs_only_its_own_round_and_the_file_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let open = || History::open(folder.path(), 10).unwrap();
        let history = open();
        (1..=2).for_each(|round| record(&history, round, 5).unwrap());
        let [other, whole] = [1, 2].map(|round| fs::read(history.path(round)).unwrap());
        let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
        let changed = (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 0x0a], &whole[at + 1..]].concat());
        for damaged in cut.chain(changed).chain([other]) {
            fs::write(history.path(2), &damaged).unwrap();
            let history = open();
            assert!(history.get(2).is_err() && history.latest().unwrap().facts.round == 1, "{damaged:?}");
            record(&history, 2, 3).unwrap();
            assert_eq!(devices(&open(), 2), Some(3));
            assert_eq!(fs::read(folder.path().join("2.damaged")).unwrap(), damaged);
        }
    }

    #[test]
    fn a_result_that_cannot_be_read_for_now_is_not_replaced_by_a_worse_one() {
        let folder = tempfile::tempdir().unwrap();
        let history = History::open(folder.path(), 10).unwrap();
        (1..=2).for_each(|round| record(&history, round, 5).unwrap());
        let (path, away) = (history.path(1), folder.path().join("away"));
        fs::rename(&path, &away).unwrap();
        symlink(&path, &path).unwrap();
        assert!(record(&history, 1, 3).is_err());
        fs::rename(&away, &path).unwrap();
        record(&history, 3, 5).unwrap();
        assert_eq!(devices(&history, 1), Some(5));
    }

    #[test]
    fn results_wait_in_memory_for_the_disk_up_to_a_limit() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("history");
        let (history, last) = (History::open(&folder, 100).unwrap(), MAX_UNWRITTEN_ROUNDS as u64 + 1);
        fs::remove_dir(&folder).unwrap();
        assert!((1..=last).chain([last]).all(|round| record(&history, round, 5).is_err()));
        assert_eq!([1, 2, last].map(|round| devices(&history, round)), [None, Some(5), Some(5)]);
        fs::create_dir(&folder).unwrap();
        record(&history, last, 1).unwrap();
        let reopened = History::open(&folder, 100).unwrap();
        assert!((2..=last).all(|round| devices(&reopened, round) == Some(5)));
    }

    #[test]
    fn pruning_bears_a_file_that_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let history = History::open(folder.path(), 2).unwrap();
        (1..=2).for_each(|round| record(&history, round, 5).unwrap());
        fs::remove_file(history.path(1)).unwrap();
        assert_eq!(devices(&history, 1), None);
        (3..=4).for_each(|round| record(&history, round, 5).unwrap());
        assert_eq!(files::list(folder.path(), EXTENSION).unwrap(), [history.path(3), history.path(4)]);
    }
}
