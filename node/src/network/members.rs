//! What each member may use: connections, and bytes. Its allowance belongs to its key, so a new link brings no new one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use libp2p::PeerId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// Two sides that dial each other over both transports, and the remains of a restart.
const MAX_LINKS_EACH: usize = 6;

/// In both directions together: 60 proofs a second.
const BYTES_PER_SECOND: usize = 8 << 20;

/// The time for which an unused allowance adds up: to more than the largest frame.
const BURST: Duration = Duration::from_secs(8);

/// A new link brings a notice, offers and a new tree, so it counts as a second's traffic.
const LINK_BYTES: usize = BYTES_PER_SECOND;

pub struct Members {
    room: Arc<Semaphore>,
    allowances: Mutex<HashMap<PeerId, Arc<Allowance>>>,
}

/// One link's place, until it is dropped.
pub struct Seat {
    allowance: Arc<Allowance>,
    is_metered: bool,
    _room: Option<OwnedSemaphorePermit>,
}

/// A token bucket, kept as the time at which it will be full again.
struct Allowance(Mutex<Instant>);

impl Members {
    pub fn new(room: usize) -> Self {
        Self { room: Arc::new(Semaphore::new(room.min(Semaphore::MAX_PERMITS))), allowances: Mutex::default() }
    }

    /// A link that publishes is the operator's: it always has room, and no limit on its rate.
    pub fn admit(&self, peer: PeerId, dialled: bool, publishes: bool) -> Result<Seat> {
        let (mut allowances, now) = (lock(&self.allowances), Instant::now());
        allowances.retain(|_, allowance| links_of(allowance) > 0 || *lock(&allowance.0) > now);
        let allowance = allowances.entry(peer).or_insert_with(|| Arc::new(Allowance(Mutex::new(now))));
        ensure!(links_of(allowance) < MAX_LINKS_EACH, "there are already {MAX_LINKS_EACH} links with that key");
        let room = (!dialled && !publishes).then(|| self.room.clone().try_acquire_owned()).transpose().ok();
        let room =
            room.context("there is no room for another link: see max-connections and the limit on open files")?;
        let seat = Seat { allowance: allowance.clone(), is_metered: !publishes, _room: room };
        seat.spend(LINK_BYTES);
        Ok(seat)
    }

    pub fn is_linked(&self, peer: &PeerId) -> bool {
        lock(&self.allowances).get(peer).is_some_and(|allowance| links_of(allowance) > 0)
    }
}

impl Seat {
    pub fn spend(&self, bytes: usize) {
        if self.is_metered {
            let mut full_at = lock(&self.allowance.0);
            *full_at = Instant::now().max(*full_at) + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND as f64);
        }
    }

    /// Waits while the member has overdrawn its allowance.
    pub async fn wait_for_allowance(&self) {
        if let Some(overdraft) = self.overdraft() {
            tokio::time::sleep(overdraft).await;
        }
    }

    fn overdraft(&self) -> Option<Duration> {
        lock(&self.allowance.0).duration_since(Instant::now()).checked_sub(BURST)
    }
}

/// Each seat holds one reference, and the map another.
fn links_of(allowance: &Arc<Allowance>) -> usize {
    Arc::strong_count(allowance) - 1
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdraft_outlasts_the_link() {
        let (members, greedy) = (Members::new(9), PeerId::random());
        members.admit(greedy, false, false).unwrap().spend(1000 * BYTES_PER_SECOND);
        assert!(!members.is_linked(&greedy));
        assert!(members.admit(greedy, false, false).unwrap().overdraft().is_some());
        assert!(members.admit(PeerId::random(), false, false).unwrap().overdraft().is_none());
    }

    #[test]
    fn reconnecting_uses_up_the_allowance() {
        let (members, restless) = (Members::new(9), PeerId::random());
        assert!((0..1000).any(|_| members.admit(restless, false, false).unwrap().overdraft().is_some()));
    }

    #[test]
    fn links_are_limited_for_each_key_and_in_all_but_not_for_the_operator() {
        let (members, peer) = (Members::new(MAX_LINKS_EACH + 1), PeerId::random());
        let refusal = |peer| members.admit(peer, false, false).err().map(|cause| cause.to_string());
        let mut seats: Vec<_> = (0..MAX_LINKS_EACH).map(|_| members.admit(peer, false, false).unwrap()).collect();
        assert!(refusal(peer).unwrap().contains("with that key"));
        seats.push(members.admit(PeerId::random(), false, false).unwrap());
        assert!(refusal(PeerId::random()).unwrap().contains("no room"));
        assert!(members.admit(PeerId::random(), true, false).is_ok());
        assert!(members.admit(PeerId::random(), false, true).is_ok());
        seats.clear();
        assert_eq!(refusal(peer), None);
    }
}
