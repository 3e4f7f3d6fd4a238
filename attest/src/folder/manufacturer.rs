//! A manufacturer's secrets, and what it makes with them: challenges and credentials.

use std::ops::Range;

use shoal_proto::store::v1 as proto;

use crate::board::Window;
use crate::credential::{Claims, Credential, DeviceId, response_tree};
use crate::format::required;
use crate::membership::Membership;
use crate::round::Challenge;
use crate::{Digest, Fleet, Result, Secret};

pub struct Manufacturer {
    fleet: Fleet,
    id: u32,
    signing_secret: Secret,
    public_key: Vec<u8>,
    challenge_seed: Secret,
    pub(super) membership: Membership,
}

impl Manufacturer {
    pub(super) fn generate(fleet: &Fleet, id: u32, membership: Membership) -> Self {
        Self::new(fleet, id, Secret::random(), Secret::random(), membership)
    }

    fn new(fleet: &Fleet, id: u32, signing_secret: Secret, challenge_seed: Secret, membership: Membership) -> Self {
        let public_key = fleet.backend().public_key(&signing_secret);
        Self { fleet: fleet.clone(), id, signing_secret, public_key, challenge_seed, membership }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    pub fn window(&self, rounds: Range<u64>) -> Window {
        let (prf, first_round) = (self.challenge_seed.prf("shoal v1 challenge"), rounds.start);
        let challenges = rounds.map(|round| prf.evaluate(&[self.fleet.id(), &round.to_be_bytes()])).collect();
        Window { manufacturer: self.id, first_round, challenges }
    }

    /// Signs for the responses that `respond` gives to the challenges of `window`.
    pub fn issue(
        &self,
        device: DeviceId,
        firmware_version: u32,
        tag_key_commitment: Digest,
        window: &Window,
        respond: impl Fn(&Challenge) -> [u8; 32],
    ) -> Credential {
        let (backend, first_round) = (self.fleet.backend(), window.first_round);
        let exchanges = window.challenges.iter().map(|challenge| (*challenge, respond(challenge)));
        let leaves = device.leaves(backend, first_round, exchanges);
        let response_root = response_tree(backend, &leaves).root();
        let claims = Claims { device, firmware_version, first_round, response_root, tag_key_commitment };
        let signature = backend.sign(&self.signing_secret, &claims.digest(&self.fleet));
        Credential { claims, manufacturer_key: self.public_key.clone(), signature, leaves }
    }

    pub(super) fn from_proto(fleet: &Fleet, keys: proto::ManufacturerKeys) -> Result<Self> {
        let signing_secret = Secret::from_field(keys.signing_secret, "signing key")?;
        let challenge_seed = Secret::from_field(keys.challenge_seed, "challenge seed")?;
        let membership = Membership::from_proto(required(keys.membership, "membership key")?)?;
        Ok(Self::new(fleet, keys.id, signing_secret, challenge_seed, membership))
    }

    pub(super) fn to_proto(&self) -> proto::ManufacturerKeys {
        proto::ManufacturerKeys {
            id: self.id,
            signing_secret: self.signing_secret.expose().into(),
            challenge_seed: self.challenge_seed.expose().into(),
            membership: Some(self.membership.to_proto()),
        }
    }
}
