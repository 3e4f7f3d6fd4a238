//! The operator's side of `shoal fleet publish`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shoal_attest::board::Publication;
use shoal_attest::folder::FleetFolder;
use shoal_attest::membership::Role;
use shoal_proto::wire::v1::Published;
use shoal_proto::wire::v1::frame::Body;

use crate::network::{Event, Identity, Network};
use crate::{Address, config};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Sends a publication to the board at `address`, and returns once the board has stored it.
pub async fn publish(folder: &FleetFolder, publication: &Publication, address: &Address) -> Result<Published> {
    let (membership, revocations) = (folder.membership(Role::Operator)?, folder.newest_policy()?.revocations);
    let config = config::Network { peers: vec![address.clone()], ..config::Network::default() };
    let identity = Identity {
        fleet: folder.fleet().clone(),
        certificate: membership.certificate,
        light: false,
        verifier_context: String::new(),
        link_timeout: config.link_timeout,
    };
    let exchange = async {
        let mut network = Network::start(&config, &membership.secret, identity).await?;
        let mut _open_link = None;
        loop {
            match network.events.recv().await.context("the network stopped")? {
                Event::Up(link) => {
                    // Whoever learns future challenges can have a healthy device answer them ahead of time.
                    ensure!(link.member.role == Role::Board, "it is not a board, so it gets no future challenges");
                    ensure!(!link.member.is_evicted(&revocations), "that board has been evicted");
                    ensure!(link.send(Body::Publication(publication.to_proto())), "the publication is too large");
                    _open_link = Some(link);
                }
                Event::Frame { body: Body::Published(published), .. } => return Ok(published),
                Event::Frame { .. } => {}
                Event::Down { reason, .. } | Event::Unreachable { reason, .. } => bail!(reason),
            }
        }
    };
    let outcome = tokio::time::timeout(TIMEOUT, exchange).await.context("it did not answer in time").flatten();
    outcome.with_context(|| format!("cannot publish to {address}"))
}
