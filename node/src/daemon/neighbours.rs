//! The daemon's links: one for each neighbour, and none for those that are evicted or have misbehaved.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shoal_attest::membership::Role;
use shoal_attest::revocation::Revocations;
use shoal_attest::{Digest, PublicKey};
use shoal_proto::wire::v1::frame::Body;

use crate::network::{Link, LinkId};

/// Misconduct may be a fault that a reboot mends, so a ban ends.
const BAN: Duration = Duration::from_secs(600);

/// How often one key is sent the same revocation list within the time of a ban. A new link may ask again, because the
/// last one may have broken before the list arrived.
const MAX_LIST_COPIES: usize = 3;

pub struct Neighbour {
    pub link: Link,
    /// The newest round that it has sent.
    pub round: u64,
    /// The revocation list that it is waiting for.
    pub wants_revocations: Option<Digest>,
    /// The last list that it was sent, which it does not get twice on one link.
    pub sent_revocations: Option<Digest>,
    /// The list that it was asked for, and has not sent.
    pub asked_for_revocations: Option<Digest>,
}

impl Neighbour {
    /// An operator is linked only to publish, and is no part of the swarm.
    pub fn swarm_role(&self) -> Option<shoal_swarm::Role> {
        swarm_role(self.link.member.role, self.link.light)
    }
}

pub fn swarm_role(role: Role, light: bool) -> Option<shoal_swarm::Role> {
    match role {
        Role::Device if light => Some(shoal_swarm::Role::Light),
        Role::Device => Some(shoal_swarm::Role::Full),
        Role::Board => Some(shoal_swarm::Role::Relay),
        Role::Verifier => Some(shoal_swarm::Role::Observer),
        Role::Operator | Role::Manufacturer | Role::Unspecified => None,
    }
}

#[derive(Default)]
pub struct Neighbours {
    by_key: HashMap<PublicKey, Neighbour>,
    by_link: HashMap<LinkId, PublicKey>,
    banned_until: HashMap<PublicKey, Instant>,
    lists_sent: HashMap<PublicKey, ListCopies>,
    /// Neighbours that were removed here, which the state machine has yet to hear of.
    lost: Vec<PublicKey>,
}

struct ListCopies {
    digest: Option<Digest>,
    copies: usize,
    since: Instant,
}

impl Neighbours {
    /// Adds a link, unless it is unwelcome or a second one to the same neighbour that loses the draw.
    pub fn admit(&mut self, link: Link, revocations: Option<&Revocations>) -> Option<&mut Neighbour> {
        let (key, now) = (link.member.key, Instant::now());
        self.banned_until.retain(|_, until| now < *until);
        let refusal = if revocations.is_some_and(|revocations| link.member.is_evicted(revocations)) {
            Some("the certificate has been revoked")
        } else if self.banned_until.contains_key(&key) {
            Some("the key is banned for a while, for misconduct")
        } else if self.by_key.get(&key).is_some_and(|known| !link.supersedes(&known.link)) {
            Some("there is already a link")
        } else {
            None
        };
        if let Some(reason) = refusal {
            link.close(reason);
            return None;
        }
        if let Some(replaced) = self.take(&key) {
            replaced.link.close("there is already a link");
        }
        self.by_link.insert(link.id, key);
        let neighbour =
            Neighbour { link, round: 0, wants_revocations: None, sent_revocations: None, asked_for_revocations: None };
        Some(self.by_key.entry(key).or_insert(neighbour))
    }

    pub fn key_of(&self, link: LinkId) -> Option<PublicKey> {
        self.by_link.get(&link).copied()
    }

    pub fn get(&mut self, key: &PublicKey) -> Option<&mut Neighbour> {
        self.by_key.get_mut(key)
    }

    /// The keys of the swarm's members for which `filter` holds.
    pub fn members(&self, filter: impl Fn(&Neighbour) -> bool) -> Vec<PublicKey> {
        let matching =
            self.by_key.iter().filter(|(_, neighbour)| neighbour.swarm_role().is_some() && filter(neighbour));
        matching.map(|(key, _)| *key).collect()
    }

    pub fn send(&mut self, key: &PublicKey, body: Body) {
        if matches!(body, Body::Revocations(_)) && self.count_list_copy(key) > MAX_LIST_COPIES {
            // Only on a new link does it ask again.
            self.close(key, "it has fetched the same revocation list too often");
        } else if self.by_key.get(key).is_some_and(|neighbour| !neighbour.link.send(body)) {
            self.close(key, "it reads too slowly");
        }
    }

    fn count_list_copy(&mut self, key: &PublicKey) -> usize {
        let digest = self.by_key.get(key).and_then(|neighbour| neighbour.sent_revocations);
        self.lists_sent.retain(|to, sent| sent.since.elapsed() < BAN && (to != key || sent.digest == digest));
        let sent = self.lists_sent.entry(*key).or_insert(ListCopies { digest, copies: 0, since: Instant::now() });
        sent.copies += 1;
        sent.copies
    }

    pub fn close(&mut self, key: &PublicKey, reason: &str) {
        if let Some(neighbour) = self.remove(key) {
            tracing::warn!(neighbour = %label(key), "closing a link: {reason}");
            neighbour.link.close(reason);
        }
    }

    pub fn ban(&mut self, key: &PublicKey, reason: &str) {
        self.banned_until.insert(*key, Instant::now() + BAN);
        self.close(key, reason);
    }

    pub fn remove(&mut self, key: &PublicKey) -> Option<Neighbour> {
        self.take(key).inspect(|_| self.lost.push(*key))
    }

    pub fn poll_lost(&mut self) -> Option<PublicKey> {
        self.lost.pop()
    }

    fn take(&mut self, key: &PublicKey) -> Option<Neighbour> {
        let neighbour = self.by_key.remove(key)?;
        self.by_link.remove(&neighbour.link.id);
        Some(neighbour)
    }
}

/// Tells neighbours apart in the log.
pub fn label(key: &PublicKey) -> String {
    hex::encode(&key[..4])
}
