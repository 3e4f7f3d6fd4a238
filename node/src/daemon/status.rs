//! What a daemon says about itself. It holds no tag and no secret.

use shoal_proto::verifier::v1::Status;
use tokio::sync::watch;

use super::Daemon;

#[derive(Default)]
pub struct Telemetry {
    pub is_ready: bool,
    pub attestations: u64,
    pub merges: u64,
    pub status: watch::Sender<Status>,
}

impl Daemon {
    pub(super) fn publish_status(&self) {
        let (snapshot, (attestation, failure)) = (self.swarm.snapshot(), self.attestation.status());
        let role = match self.role {
            shoal_swarm::Role::Full => "full",
            shoal_swarm::Role::Light => "light",
            shoal_swarm::Role::Relay => "board",
            shoal_swarm::Role::Observer => "verifier",
        };
        self.telemetry.status.send_replace(Status {
            role: role.to_owned(),
            fleet: hex::encode(self.fleet.id()),
            ready: self.telemetry.is_ready,
            neighbours: snapshot.neighbours as u32,
            round: self.round_number(),
            policy: self.statement.as_ref().map_or(0, |statement| statement.round().policy().terms().sequence),
            attestation: attestation.into(),
            attestation_failure: failure.to_owned(),
            attestations_proved: self.telemetry.attestations,
            merges_proved: self.telemetry.merges,
            root: snapshot.is_root,
            last_covered_round: self.last_covered_round().unwrap_or(0),
            ..Status::default()
        });
    }
}
