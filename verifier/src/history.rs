//! The best result of each recent round, one file each. Nothing can make these again, so they are kept out of sled.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use shoal_attest::bundle::{Bundle, UnverifiedBundle};
use shoal_attest::{Error, Result, Schedule, files, format};
use shoal_proto::store::v1 as proto;
use tokio::sync::watch;

use crate::appraisal::Facts;

const EXTENSION: &str = "result";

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
    rounds: Mutex<BTreeSet<u64>>,
    latest: watch::Sender<Option<Arc<Entry>>>,
    summaries: watch::Sender<BTreeMap<u64, Summary>>,
}

impl History {
    pub fn open(folder: &Path, retained_rounds: usize) -> Result<Self> {
        files::create_folder(folder)?;
        let round_of = |path: &PathBuf| path.file_stem()?.to_str()?.parse().ok();
        let rounds: BTreeSet<u64> = files::list(folder, EXTENSION)?.iter().filter_map(round_of).collect();
        let history = Self {
            folder: folder.to_owned(),
            retained_rounds,
            rounds: Mutex::new(rounds.clone()),
            latest: watch::Sender::new(None),
            summaries: watch::Sender::default(),
        };
        // A damaged entry stays where it is, and a query for its round says what is wrong with it.
        let readable = |&round: &u64| history.read(round).inspect_err(|cause| tracing::warn!("{cause}")).ok();
        for entry in rounds.iter().rev().filter_map(readable).take(SUMMARISED_ROUNDS) {
            history.remember(entry);
        }
        Ok(history)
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

    /// Blocks on the disk, unless the round is the latest.
    pub fn get(&self, round: u64) -> Result<Option<Arc<Entry>>> {
        self.get_locked(&self.lock(), round)
    }

    /// Keeps the bundle if it is its round's best so far. Blocks on the disk.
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

    fn get_locked(&self, rounds: &BTreeSet<u64>, round: u64) -> Result<Option<Arc<Entry>>> {
        match self.latest() {
            Some(latest) if latest.facts.round == round => Ok(Some(latest)),
            _ => rounds.contains(&round).then(|| self.read(round).map(Arc::new)).transpose(),
        }
    }

    fn record_locked(&self, rounds: &mut BTreeSet<u64>, bundle: &Bundle, settled: bool) -> Result<()> {
        let entry = Entry { facts: Facts::of(bundle), settled, received: Timestamp::now(), bundle: bundle.to_proto() };
        let Facts { round, policy, devices, .. } = entry.facts;
        if self.get_locked(rounds, round).ok().flatten().is_some_and(|known| known.rank() >= entry.rank()) {
            return Ok(());
        }
        let stored = proto::RoundResult {
            bundle: Some(entry.bundle.clone()),
            round,
            policy_sequence: policy,
            devices,
            settled,
            received: entry.received.as_millisecond(),
        };
        let written = format::replace(&self.path(round), &stored);
        // With a full disk the latest result is still served from memory.
        self.remember(entry);
        written?;
        rounds.insert(round);
        while rounds.len() > self.retained_rounds
            && let Some(oldest) = rounds.pop_first()
        {
            let path = self.path(oldest);
            fs::remove_file(&path).map_err(Error::io(&path))?;
        }
        Ok(())
    }

    fn remember(&self, entry: Entry) {
        let round = entry.facts.round;
        self.summaries.send_modify(|summaries| {
            summaries.insert(round, entry.summary());
            if summaries.len() > SUMMARISED_ROUNDS {
                summaries.pop_first();
            }
        });
        if self.latest().is_none_or(|latest| latest.facts.round <= round) {
            self.latest.send_replace(Some(Arc::new(entry)));
        }
    }

    fn read(&self, round: u64) -> Result<Entry> {
        format::read_as(&self.path(round), |stored: proto::RoundResult| {
            let bundle = format::required(stored.bundle, "bundle")?;
            let context = bundle.context.clone();
            Ok(Entry {
                facts: Facts { round: stored.round, policy: stored.policy_sequence, context, devices: stored.devices },
                settled: stored.settled,
                received: Timestamp::from_millisecond(stored.received).unwrap_or_default(),
                bundle,
            })
        })
    }

    fn path(&self, round: u64) -> PathBuf {
        self.folder.join(format!("{round}.{EXTENSION}"))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.rounds.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
