//! Shares out file descriptors, so that connections never take those that the daemon needs for its files.

use rustix::process::{Resource, getrlimit};

use crate::config;

const MAX_STRANGERS: usize = 128;

/// For files, and for the connections of the RPC and the status page.
const RESERVED_DESCRIPTORS: usize = 256;

/// How many inbound connections of each kind there may be.
#[derive(Debug, PartialEq, Eq)]
pub struct Room {
    pub strangers: usize,
    pub members: usize,
}

impl Room {
    pub fn for_this_process(config: &config::Network) -> Self {
        let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let room = Self::within(limit, config);
        if room.members < config.max_connections as usize && !config.listen.is_empty() {
            tracing::info!("the limit of {limit} open files leaves room for {} members to dial in", room.members);
        }
        room
    }

    fn within(limit: usize, config: &config::Network) -> Self {
        let dialled = config.peers.len() + if config.mdns { super::dialer::MAX_DISCOVERED } else { 0 };
        let inbound = (limit - RESERVED_DESCRIPTORS.min(limit / 2)).saturating_sub(dialled);
        let strangers = (inbound / 4).clamp(1, MAX_STRANGERS);
        Self { strangers, members: inbound.saturating_sub(strangers).max(1).min(config.max_connections as usize) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_leave_descriptors_for_files() {
        for (limit, strangers, members) in [(usize::MAX, 128, 800), (1024, 128, 640), (128, 16, 48), (0, 1, 1)] {
            assert_eq!(Room::within(limit, &config::Network::default()), Room { strangers, members });
        }
    }
}
