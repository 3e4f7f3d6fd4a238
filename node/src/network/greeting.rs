//! The exchange of certificates with which a link begins.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::AsyncWriteExt;
use libp2p::PeerId;
use libp2p::identity::{PublicKey, ed25519};
use shoal_attest::Fleet;
use shoal_attest::membership::{Certificate, Member, Role};
use shoal_proto::wire::v1::Hello;
use shoal_proto::wire::v1::frame::Body;
use tokio::time::timeout;

use super::frames::{self, Limit, linger, quote};
use super::members::{Members, Seat};
use super::strangers::INTRODUCTION;
use super::transport::{Secured, Stream, root_cause};

/// What this side says of itself, and expects of others.
pub struct Identity {
    pub fleet: Fleet,
    pub certificate: Certificate,
    pub light: bool,
    pub verifier_context: String,
    pub link_timeout: Duration,
}

pub struct Greeter {
    pub members: Members,
    identity: Identity,
    peer: PeerId,
    is_operator: bool,
    incarnation: u64,
}

/// A neighbour that has shown its certificate.
pub struct Greeted {
    pub stream: Stream,
    pub peer: PeerId,
    pub member: Member,
    pub seat: Seat,
    pub hello: Hello,
    pub own_lot: u64,
    pub own_timeout: Duration,
}

impl Greeter {
    pub fn new(identity: Identity, peer: PeerId, members: Members) -> Self {
        let own = Member::verify(&identity.fleet, &identity.certificate);
        let is_operator = own.is_ok_and(|own| own.role == Role::Operator);
        Self { members, identity, peer, is_operator, incarnation: rand::random() }
    }

    /// Takes a new connection through its handshake and the exchange of certificates.
    pub async fn greet(
        self: Arc<Self>,
        connection: impl Future<Output = io::Result<Secured>>,
        dialled: bool,
    ) -> Result<Greeted> {
        let greeting = async {
            let (peer, stream) = connection.await.map_err(|cause| root_cause(&cause))?;
            self.exchange(peer, stream, dialled).await
        };
        timeout(INTRODUCTION, greeting).await.ok().context("it did not answer in time")?
    }

    /// The side that dialled goes first, so a stranger who dials learns nothing.
    async fn exchange(&self, peer: PeerId, mut stream: Stream, dialled: bool) -> Result<Greeted> {
        let (identity, own_lot) = (&self.identity, rand::random());
        let own = frames::encode(Some(Body::Hello(Hello {
            fleet: identity.fleet.id().into(),
            certificate: Some(identity.certificate.clone()),
            light: identity.light,
            verifier_context: identity.verifier_context.clone(),
            incarnation: self.incarnation,
            lot: own_lot,
            link_timeout_ms: identity.link_timeout.as_millis() as u32,
        })));
        if dialled {
            frames::write(&mut stream, &own, INTRODUCTION).await?;
        }
        let first = frames::read(&mut stream, Limit::STRANGER, INTRODUCTION).await;
        match first.and_then(|(body, _)| self.admit(peer, body, dialled)) {
            Ok((member, hello, seat)) => {
                if !dialled {
                    frames::write(&mut stream, &own, INTRODUCTION).await?;
                }
                Ok(Greeted { stream, peer, member, seat, hello, own_lot, own_timeout: identity.link_timeout })
            }
            Err(refusal) => {
                let goodbye = frames::encode(Some(Body::Goodbye(format!("{refusal:#}"))));
                if stream.write_all(&goodbye).await.and(stream.close().await).is_ok() {
                    linger(&mut stream).await;
                }
                Err(refusal)
            }
        }
    }

    fn admit(&self, peer: PeerId, first: Option<Body>, dialled: bool) -> Result<(Member, Hello, Seat)> {
        let hello = match first {
            Some(Body::Hello(hello)) => hello,
            Some(Body::Goodbye(reason)) => return Err(quote(&reason)),
            _ => bail!("it did not begin with its certificate"),
        };
        let Identity { fleet, verifier_context, .. } = &self.identity;
        ensure!(peer != self.peer, "the two sides have the same key");
        ensure!(hello.fleet == fleet.id(), "the two sides belong to different fleets");
        let member = Member::verify(fleet, hello.certificate.as_ref().context("it showed no certificate")?)?;
        let certified = PublicKey::from(ed25519::PublicKey::try_from_bytes(&member.key)?);
        ensure!(certified.to_peer_id() == peer, "the certificate is for another key than the connection's");
        // An operator only publishes, under no verifier context.
        let publishes = self.is_operator || member.role == Role::Operator;
        ensure!(
            publishes || hello.verifier_context == *verifier_context,
            "the two sides attest under different verifier contexts"
        );
        Ok((member, hello, self.members.admit(peer, dialled, publishes)?))
    }
}
