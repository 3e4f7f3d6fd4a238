//! Certified members that sit between two daemons, pass every frame on, and write it down.

use std::sync::{Arc, Mutex};

use shoal_attest::membership::Role;
use shoal_node::config;
use shoal_node::local::{Daemon, LocalSwarm};
use shoal_node::network::{Event, Identity, Link, Network};
use shoal_proto::wire::v1::frame::Body;
use tokio::task::JoinSet;

/// A frame as it left a daemon, after decryption.
#[derive(Clone)]
pub struct Heard {
    pub tap: usize,
    pub body: Body,
}

#[derive(Default)]
pub struct Taps {
    heard: Arc<Mutex<Vec<Heard>>>,
    running: JoinSet<()>,
}

/// Links to a daemon under a new key in this role.
pub async fn link_to(swarm: &LocalSwarm, daemon: &Daemon, role: Role) -> (Network, Link) {
    let membership = swarm.fleet.membership(role).unwrap();
    let config = config::Network { peers: daemon.addresses.listen.clone(), ..config::Network::default() };
    let identity = Identity {
        fleet: swarm.fleet.fleet().clone(),
        certificate: membership.certificate.clone(),
        light: false,
        verifier_context: String::new(),
        link_timeout: config.link_timeout,
    };
    let mut network = Network::start(&config, &membership.secret, identity).await.unwrap();
    loop {
        if let Event::Up(link) = network.events.recv().await.unwrap() {
            return (network, link);
        }
    }
}

impl Taps {
    /// Each of the two daemons gets a neighbour that has the other's role, and says what the other says.
    pub async fn join(&mut self, swarm: &LocalSwarm, [left, right]: [(&Daemon, Role); 2]) {
        let (from_left, to_left) = link_to(swarm, left.0, right.1).await;
        let (from_right, to_right) = link_to(swarm, right.0, left.1).await;
        let tap = self.running.len() / 2;
        for (from, to) in [(from_left, to_right), (from_right, to_left)] {
            let heard = self.heard.clone();
            self.running.spawn(async move {
                // The whole network moves here, and not only its events.
                let mut from = from;
                while let Some(Event::Frame { body, .. }) = from.events.recv().await {
                    heard.lock().unwrap().push(Heard { tap, body: body.clone() });
                    assert!(to.send(body));
                }
            });
        }
    }

    pub fn finish(mut self) -> Vec<Heard> {
        assert!(self.running.try_join_next().is_none(), "a tapped link went down");
        self.heard.lock().unwrap().clone()
    }
}
