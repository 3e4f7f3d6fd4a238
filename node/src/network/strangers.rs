//! Keeps those who have shown no certificate from using up the room for connections.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use shoal_verifier::Client;
use tokio::task::{AbortHandle, JoinError, JoinSet};

/// The time from a new connection to a checked certificate.
pub const INTRODUCTION: Duration = Duration::from_secs(20);

/// Inbound connections whose certificate is still to come, each as the task that owns its socket.
pub struct Strangers<T> {
    room: usize,
    /// Oldest first.
    waiting: Vec<(Option<Client>, AbortHandle)>,
    tasks: JoinSet<T>,
}

impl<T: Send + 'static> Strangers<T> {
    pub fn new(room: usize) -> Self {
        Self { room, waiting: Vec::new(), tasks: JoinSet::new() }
    }

    /// In a crowd, the oldest connection of the host that has the most makes way. Turning the newcomer away instead
    /// would let a few silent connections keep every member out.
    pub fn add(&mut self, from: &Multiaddr, introduction: impl Future<Output = T> + Send + 'static) {
        self.waiting.retain(|(_, task)| !task.is_finished());
        self.waiting.push((host(from), self.tasks.spawn(introduction)));
        if self.waiting.len() > self.room {
            let mut counts = HashMap::<_, usize>::new();
            self.waiting.iter().for_each(|(host, _)| *counts.entry(*host).or_default() += 1);
            let unwelcome = (0..self.waiting.len()).rev().max_by_key(|index| counts[&self.waiting[*index].0]);
            self.waiting.remove(unwelcome.expect("one was just added")).1.abort();
        }
    }

    /// Whether a connection that must go still holds its socket.
    pub fn is_crowded(&self) -> bool {
        self.tasks.len() > self.room
    }

    /// The next introduction to end, which is an error if it had to make way.
    pub async fn next_ended(&mut self) -> Option<Result<T, JoinError>> {
        self.tasks.join_next().await
    }
}

fn host(address: &Multiaddr) -> Option<Client> {
    match address.iter().next()? {
        Protocol::Ip4(ip) => Some(IpAddr::from(ip).into()),
        Protocol::Ip6(ip) => Some(IpAddr::from(ip).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn the_oldest_connection_of_the_busiest_host_makes_way() {
        let (mut strangers, mut connections) = (Strangers::new(3), Vec::new());
        for host in ["ip4/127.0.0.1", "ip6/fd00::1", "ip6/fd00::2", "ip6/fd00::3", "ip6/fd00::4"] {
            let (connection, socket) = oneshot::channel::<()>();
            strangers.add(&format!("/{host}/tcp/1").parse().unwrap(), socket);
            connections.push(connection);
        }
        while strangers.is_crowded() {
            assert!(strangers.next_ended().await.unwrap().unwrap_err().is_cancelled());
        }
        let closed: Vec<bool> = connections.iter().map(oneshot::Sender::is_closed).collect();
        assert_eq!(closed, [false, true, true, false, false]);
    }
}
