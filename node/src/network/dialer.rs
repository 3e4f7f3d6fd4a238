//! Decides when to dial each address.

use std::time::Duration;

use libp2p::PeerId;
use tokio::time::Instant;

use crate::Address;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const MAX_DELAY: Duration = Duration::from_secs(10);

/// A link that lasted this long was a good one, and the next is tried at once.
const STABLE: Duration = Duration::from_secs(5);

/// Anyone on the local network can announce addresses.
pub const MAX_DISCOVERED: usize = 64;

struct Target {
    address: Address,
    discovered: bool,
    /// Who answered last.
    peer: Option<PeerId>,
    state: State,
    attempts: usize,
    delay: Duration,
    last_failure: String,
}

enum State {
    Due(Instant),
    Dialling,
    LinkedSince(Instant),
}

#[derive(Default)]
pub struct Dialer {
    targets: Vec<Target>,
}

impl Dialer {
    pub fn add(&mut self, address: Address, discovered: Option<PeerId>) {
        let is_full = self.targets.iter().filter(|target| target.discovered).count() >= MAX_DISCOVERED;
        if self.find(&address).is_none() && !(discovered.is_some() && is_full) {
            self.targets.push(Target {
                address,
                discovered: discovered.is_some(),
                peer: discovered,
                state: State::Due(Instant::now()),
                attempts: 0,
                delay: FIRST_DELAY,
                last_failure: String::new(),
            });
        }
    }

    /// A link that is up goes on, but is not dialled again.
    pub fn forget_discovered(&mut self, address: &Address) {
        self.targets.retain(|target| !(target.discovered && target.address == *address));
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.targets.iter().filter_map(|target| if let State::Due(due) = target.state { Some(due) } else { None }).min()
    }

    /// The addresses to dial now, each with the number of earlier attempts.
    pub fn take_due(&mut self, is_connected: impl Fn(&PeerId) -> bool) -> Vec<(Address, usize)> {
        let (now, mut due) = (Instant::now(), Vec::new());
        for target in self.targets.iter_mut().filter(|target| matches!(target.state, State::Due(at) if at <= now)) {
            if target.peer.as_ref().is_some_and(&is_connected) {
                // The neighbour dialled us, or has another address.
                target.state = State::Due(now + Duration::from_secs(1));
            } else {
                target.state = State::Dialling;
                due.push((target.address.clone(), target.attempts));
                target.attempts += 1;
            }
        }
        due
    }

    pub fn linked(&mut self, address: &Address, peer: PeerId) {
        if let Some(target) = self.find(address) {
            (target.peer, target.state) = (Some(peer), State::LinkedSince(Instant::now()));
        }
    }

    /// Schedules the next attempt, and returns whether the reason is news.
    pub fn failed(&mut self, address: &Address, reason: &str) -> bool {
        let Some(target) = self.find(address) else { return false };
        if matches!(target.state, State::LinkedSince(since) if since.elapsed() > STABLE) {
            (target.delay, target.attempts) = (FIRST_DELAY, target.attempts.saturating_sub(1));
        }
        // Jitter keeps a fleet from redialling a restarted board in step.
        target.state = State::Due(Instant::now() + target.delay.mul_f64(rand::random_range(0.5..1.0)));
        target.delay = target.delay.mul_f64(1.5).min(MAX_DELAY);
        std::mem::replace(&mut target.last_failure, reason.to_owned()) != reason && !target.discovered
    }

    fn find(&mut self, address: &Address) -> Option<&mut Target> {
        self.targets.iter_mut().find(|target| target.address == *address)
    }
}
