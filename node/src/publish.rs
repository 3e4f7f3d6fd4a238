//! The operator's side of `shoal fleet publish`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use shoal_attest::board::Publication;
use shoal_attest::folder::FleetFolder;
use shoal_attest::membership::Role;
use shoal_attest::parcel::Parcel;
use shoal_proto::wire::v1::Published;
use shoal_proto::wire::v1::frame::Body;

use crate::network::{Event, Identity, Network};
use crate::{Address, config, mailbag};

/// For each answer.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Enough to keep a distant board busy, and few enough for the link's queue at their largest.
const PARCELS_IN_FLIGHT: usize = 8;

/// Sends a publication to the board at `address`, and returns once the board has stored it.
pub async fn publish(folder: &FleetFolder, publication: &Publication, address: &Address) -> Result<Published> {
    publish_with_parcels(folder, publication, &[], address).await
}

/// The same, followed by parcels for the board to offer to the swarm.
pub async fn publish_with_parcels(
    folder: &FleetFolder,
    publication: &Publication,
    parcels: &[PathBuf],
    address: &Address,
) -> Result<Published> {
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
        let mut next_event = async || {
            let event =
                tokio::time::timeout(TIMEOUT, network.events.recv()).await.context("it did not answer in time")?;
            match event.context("the network stopped")? {
                Event::Down { reason, .. } | Event::Unreachable { reason, .. } => bail!(reason),
                event => Ok(event),
            }
        };
        let Event::Up(link) = next_event().await? else { bail!("it spoke out of turn") };
        // Whoever learns future challenges can have a healthy device answer them ahead of time.
        ensure!(link.member.role == Role::Board, "it is not a board, so it gets no future challenges");
        ensure!(!link.member.is_evicted(&revocations), "that board has been evicted");
        ensure!(link.send(Body::Publication(publication.to_proto())), "the publication is too large");
        let Event::Frame { body: Body::Published(published), .. } = next_event().await? else {
            bail!("it spoke out of turn")
        };
        for batch in parcels.chunks(PARCELS_IN_FLIGHT) {
            for path in batch {
                let parcel = Parcel::read(path)?;
                mailbag::check_size(&parcel).with_context(|| path.display().to_string())?;
                ensure!(link.send(Body::Parcel(parcel.to_proto())), "it reads too slowly");
            }
            for _ in batch {
                ensure!(
                    matches!(next_event().await?, Event::Frame { body: Body::ParcelStored(_), .. }),
                    "it spoke out of turn"
                );
            }
        }
        Ok(published)
    };
    exchange.await.with_context(|| format!("cannot publish to {address}"))
}
