//! Releases each round when it begins, and never sooner.

mod clock;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use shoal_attest::board::Publication;
use shoal_attest::membership::Membership;
use shoal_attest::parcel::{self, Parcel};
use shoal_attest::round::Release;
use shoal_attest::{Fleet, Result, format};
use shoal_proto::store::v1 as proto;
use shoal_proto::wire::v1::Published;

use self::clock::SteadyClock;
use crate::mailbag::Mailbag;

/// Warn this long before the challenges run out.
const WINDOW_WARNING: Duration = Duration::from_secs(24 * 3600);

pub struct Board {
    pub membership: Membership,
    pub mailbag: Mailbag,
    fleet: Fleet,
    path: PathBuf,
    publication: Publication,
    clock: SteadyClock,
    /// The newest round that this process has tried to release.
    attempted: u64,
}

impl Board {
    pub fn open(fleet: &Fleet, folder: &Path, state: &Path) -> Result<Self> {
        let path = folder.join(Publication::FILE);
        Ok(Self {
            membership: Membership::read(&folder.join(Membership::FILE))?,
            mailbag: Mailbag::open(state)?,
            fleet: fleet.clone(),
            publication: Publication::read(fleet, &path)?,
            path,
            clock: SteadyClock::new(Timestamp::now(), Instant::now()),
            attempted: 0,
        })
    }

    /// How long until [`poll_release`](Self::poll_release) is worth calling. At most a second, as the clock may be set.
    pub fn until_next_round(&mut self) -> Duration {
        let next_start = self.fleet.schedule().start_of(self.attempted + 1);
        let wait = Duration::try_from(next_start.duration_since(self.now())).unwrap_or_default();
        wait.clamp(Duration::from_millis(1), Duration::from_secs(1))
    }

    /// The current round, once.
    pub fn poll_release(&mut self) -> Option<Release> {
        let round = self.current_round();
        if round <= self.attempted {
            return None;
        }
        self.attempted = round;
        let release =
            self.publication.release(&self.fleet, round).inspect_err(|cause| tracing::error!("{cause}")).ok()?;
        let schedule = self.fleet.schedule();
        for (manufacturer, last) in self.publication.last_rounds() {
            if last.checked_sub(round).is_some_and(|left| left < schedule.rounds_in(WINDOW_WARNING).min(24)) {
                tracing::warn!(
                    manufacturer,
                    "the challenges run out at {}: run `shoal fleet publish`",
                    schedule.end_of(last)
                );
            }
        }
        for manufacturer in release.round.policy().terms().manufacturers() {
            if release.round.challenge(manufacturer).is_none() {
                tracing::warn!(
                    manufacturer,
                    round,
                    "there is no challenge, so this manufacturer's devices cannot attest"
                );
            }
        }
        Some(release)
    }

    /// Stores a new publication. A round that is already out keeps its message.
    pub fn accept(&mut self, publication: proto::Publication) -> Result<Published> {
        let publication = self.publication.followed_by(Publication::from_proto(&self.fleet, publication)?)?;
        publication.write(&self.path)?;
        let (policy_sequence, last_round) = (publication.policy_sequence(), publication.last_round());
        tracing::info!(policy = policy_sequence, last_round, "stored a publication");
        (self.publication, self.attempted) = (publication, 0);
        Ok(Published { policy_sequence, last_round })
    }

    /// Takes a parcel or a publication from the inbox.
    pub fn accept_file(&mut self, path: &Path) -> Result<()> {
        if path.extension().is_some_and(|extension| extension == parcel::EXTENSION) {
            return self.mailbag.add(&Parcel::read(path)?);
        }
        format::read_as(path, |publication| self.accept(publication).map(drop))
    }

    /// The last round before the next manufacturer's challenges run out.
    pub fn last_round(&self) -> u64 {
        let running = self.publication.last_rounds().map(|(_, last)| last).filter(|last| *last >= self.attempted);
        running.min().unwrap_or(self.publication.last_round())
    }

    fn current_round(&mut self) -> u64 {
        let now = self.now();
        self.fleet.schedule().round_at(now)
    }

    /// The time, without the forward jumps of the system's clock.
    pub fn now(&mut self) -> Timestamp {
        self.clock.read(Timestamp::now(), Instant::now())
    }
}
