//! The one message of a round: its number, the policy and the challenges, signed together by the board.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use shoal_proto::store::v1 as proto;

use crate::format::{self, decode_body, fixed, required};
use crate::hashing::{NUMBER_BITS, sha256};
use crate::policy::Policy;
use crate::revocation::Revocations;
use crate::signing::{self, Purpose};
use crate::{Digest, Error, Fleet, Result, Secret};

/// A policy at its limits, with a challenge for each manufacturer, is well below this.
const MAX_MESSAGE_BYTES: usize = 32 << 10;

pub type Challenge = [u8; 32];

/// A round message whose signatures have been checked.
#[derive(Debug)]
pub struct Round {
    number: u64,
    policy: Policy,
    challenges: BTreeMap<u32, Challenge>,
    signed: proto::Signed,
}

impl Round {
    pub fn sign(
        fleet: &Fleet,
        board_secret: &Secret,
        number: u64,
        policy: &Policy,
        challenges: BTreeMap<u32, Challenge>,
    ) -> Result<Self> {
        let entry = |(manufacturer, value): (u32, Challenge)| proto::Challenge { manufacturer, value: value.into() };
        let body = proto::Round {
            number,
            policy: Some(policy.signed().clone()),
            challenges: challenges.into_iter().map(entry).collect(),
        };
        Self::verify(fleet, signing::sign(board_secret, Purpose::Round, fleet.id(), &body))
    }

    pub fn verify(fleet: &Fleet, signed: proto::Signed) -> Result<Self> {
        if signed.body.len() > MAX_MESSAGE_BYTES {
            return Err(Error::malformed(format!("the round message is past its limit of {MAX_MESSAGE_BYTES} bytes")));
        }
        let body: proto::Round = decode_body(&signed.body, "round message")?;
        let policy = Policy::verify(fleet, required(body.policy, "round's policy")?)?;
        signing::check(&policy.terms().board_key, Purpose::Round, fleet.id(), &signed)?;
        let (number, terms) = (body.number, policy.terms());
        if number == 0 || number >> NUMBER_BITS != 0 {
            return Err(Error::malformed(format!("{number} is not a round number")));
        }
        if number < terms.from_round {
            return Err(Error::invalid(format!("policy {} does not apply yet in round {number}", terms.sequence)));
        }
        let challenges = (body.challenges.iter())
            .map(|challenge| Ok((challenge.manufacturer, fixed(&challenge.value, "challenge")?)))
            .collect::<Result<_>>()?;
        Ok(Self { number, policy, challenges, signed })
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// A manufacturer's challenge, unless it has stopped releasing them.
    pub fn challenge(&self, manufacturer: u32) -> Option<&Challenge> {
        self.challenges.get(&manufacturer)
    }

    pub fn signed(&self) -> &proto::Signed {
        &self.signed
    }

    pub fn digest(&self) -> Digest {
        sha256("round message", &[&self.signed.body])
    }
}

/// A round with its policy's revocation list: all that a device needs to attest.
#[derive(Clone, Debug)]
pub struct Release {
    pub round: Arc<Round>,
    pub revocations: Arc<Revocations>,
}

impl Release {
    pub fn read(fleet: &Fleet, path: &Path) -> Result<Self> {
        format::read_as(path, |file: proto::RoundFile| {
            let round = Round::verify(fleet, required(file.round, "round message")?)?;
            let revocations = round.policy.adopt_revocations(file.revocations.unwrap_or_default())?;
            Ok(Self { round: Arc::new(round), revocations: Arc::new(revocations) })
        })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let (round, revocations) = (Some(self.round.signed.clone()), Some(self.revocations.to_proto()));
        format::replace(path, &proto::RoundFile { round, revocations })
    }
}
