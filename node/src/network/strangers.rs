//! Keeps those who have shown no certificate from using up the room for connections.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::ConnectionId;
use tokio::time::Instant;

/// The time from a secured connection to a checked certificate.
pub const INTRODUCTION: Duration = Duration::from_secs(10);

const MAX_STRANGERS: usize = 128;

/// Devices behind one NAT that all dial at once get in over a few attempts.
const MAX_HANDSHAKES_PER_HOST: usize = 32;

/// Secured connections whose certificate is still to come, oldest first.
#[derive(Default)]
pub struct Strangers(VecDeque<(ConnectionId, Instant)>);

impl Strangers {
    pub fn add(&mut self, connection: ConnectionId, now: Instant) {
        self.0.push_back((connection, now + INTRODUCTION));
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        self.0.retain(|(stranger, _)| *stranger != connection);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0.front().map(|(_, deadline)| *deadline)
    }

    /// A connection to close: one that is late or, in a crowd, the oldest. A member needs only one round trip.
    pub fn poll_unwelcome(&mut self, now: Instant) -> Option<ConnectionId> {
        let is_due = self.0.len() > MAX_STRANGERS || self.next_deadline()? <= now;
        is_due.then(|| self.0.pop_front()).flatten().map(|(connection, _)| connection)
    }
}

/// Inbound connections that are not secured yet, by the host that they come from.
#[derive(Default)]
pub struct Handshakes(HashMap<ConnectionId, Option<Protocol<'static>>>);

impl Handshakes {
    pub fn try_add(&mut self, connection: ConnectionId, from: &Multiaddr) -> bool {
        let host = from.iter().next().map(Protocol::acquire);
        let has_room = self.0.values().filter(|known| **known == host).count() < MAX_HANDSHAKES_PER_HOST;
        if has_room {
            self.0.insert(connection, host);
        }
        has_room
    }

    pub fn remove(&mut self, connection: ConnectionId) {
        self.0.remove(&connection);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_go_when_they_are_late_or_too_many() {
        let (mut strangers, now, id) = (Strangers::default(), Instant::now(), ConnectionId::new_unchecked);
        (0..=MAX_STRANGERS).for_each(|number| strangers.add(id(number), now));
        assert_eq!([strangers.poll_unwelcome(now), strangers.poll_unwelcome(now)], [Some(id(0)), None]);
        strangers.remove(id(1));
        assert_eq!(strangers.poll_unwelcome(now + INTRODUCTION), Some(id(2)));
    }

    #[test]
    fn one_host_cannot_hold_every_handshake() {
        let (mut handshakes, id) = (Handshakes::default(), ConnectionId::new_unchecked);
        let from = |host: u8, port: usize| format!("/ip4/127.0.0.{host}/tcp/{port}").parse().unwrap();
        let admitted = (0..100).filter(|&number| handshakes.try_add(id(number), &from(1, number))).count();
        assert_eq!(admitted, MAX_HANDSHAKES_PER_HOST);
        assert!(handshakes.try_add(id(100), &from(2, 1)));
        handshakes.remove(id(0));
        assert!(handshakes.try_add(id(101), &from(1, 1)));
    }
}
