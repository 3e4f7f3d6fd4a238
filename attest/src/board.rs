//! What a board holds: the policies, a bounded window of future challenges, and the key that signs rounds.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use shoal_proto::store::v1 as proto;

use crate::format::{self, concatenated};
use crate::policy::FullPolicy;
use crate::round::{Challenge, Release, Round};
use crate::{Error, Fleet, Result, Secret, signing};

/// The most rounds that a board holds challenges for.
pub const MAX_WINDOW_ROUNDS: u64 = 16_384;

/// One manufacturer's challenges for consecutive rounds.
#[derive(Clone)]
pub struct Window {
    pub manufacturer: u32,
    pub first_round: u64,
    pub challenges: Vec<Challenge>,
}

impl Window {
    fn challenge(&self, round: u64) -> Option<Challenge> {
        self.challenges.get(usize::try_from(round.checked_sub(self.first_round)?).ok()?).copied()
    }

    fn from_proto(window: proto::Window) -> Result<Self> {
        let challenges = concatenated(&window.challenges, "challenges")?;
        if challenges.len() as u64 > MAX_WINDOW_ROUNDS {
            return Err(Error::malformed(format!("a window holds at most {MAX_WINDOW_ROUNDS} challenges")));
        }
        Ok(Self { manufacturer: window.manufacturer, first_round: window.first_round, challenges })
    }

    fn to_proto(&self) -> proto::Window {
        let challenges = self.challenges.as_flattened().into();
        proto::Window { manufacturer: self.manufacturer, first_round: self.first_round, challenges }
    }
}

/// All that the operator gives a board. It cannot enrol a device or sign a policy.
#[derive(Clone)]
pub struct Publication {
    pub(crate) policies: Vec<FullPolicy>,
    pub(crate) windows: Vec<Window>,
    pub(crate) board_secrets: Vec<Secret>,
}

impl Publication {
    pub const FILE: &str = "publication";

    /// The message of a round. It depends only on the publication, so every board makes the same one.
    ///
    /// Never show it before the round has begun: a healthy device could collect responses for later.
    pub fn release(&self, fleet: &Fleet, round: u64) -> Result<Release> {
        let in_force = (self.policies.iter())
            .filter(|full| full.policy.terms().from_round <= round)
            .max_by_key(|full| full.policy.terms().sequence)
            .ok_or_else(|| Error::usage(format!("no published policy applies in round {round}")))?;
        let (terms, manufacturers) = (in_force.policy.terms(), in_force.policy.terms().manufacturers());
        let challenges: BTreeMap<u32, Challenge> = (self.windows.iter())
            .filter(|window| manufacturers.contains(&window.manufacturer))
            .filter_map(|window| Some((window.manufacturer, window.challenge(round)?)))
            .collect();
        if challenges.is_empty() {
            return Err(Error::usage(format!(
                "no challenge was published for round {round}: run `shoal fleet publish`"
            )));
        }
        let secret = (self.board_secrets.iter().find(|secret| signing::public_key(secret) == terms.board_key))
            .ok_or_else(|| Error::usage(format!("the board key of policy {} was not published", terms.sequence)))?;
        let round = Round::sign(fleet, secret, round, &in_force.policy, challenges)?;
        Ok(Release { round: Arc::new(round), revocations: Arc::new(in_force.revocations.clone()) })
    }

    /// The sequence number of the newest policy.
    pub fn policy_sequence(&self) -> u64 {
        self.policies.iter().map(|full| full.policy.terms().sequence).max().unwrap_or(0)
    }

    /// The last round for which any manufacturer has a challenge here.
    pub fn last_round(&self) -> u64 {
        let end = |window: &Window| window.first_round.saturating_add(window.challenges.len() as u64);
        self.windows.iter().map(end).max().unwrap_or(0).saturating_sub(1)
    }

    pub fn read(fleet: &Fleet, path: &Path) -> Result<Self> {
        format::read_as(path, |publication| Self::from_proto(fleet, publication))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        format::replace(path, &self.to_proto())
    }

    pub fn from_proto(fleet: &Fleet, publication: proto::Publication) -> Result<Self> {
        let proto::Publication { policies, windows, board_secrets } = publication;
        Ok(Self {
            policies: policies.into_iter().map(|file| FullPolicy::from_proto(fleet, file)).collect::<Result<_>>()?,
            windows: windows.into_iter().map(Window::from_proto).collect::<Result<_>>()?,
            board_secrets: (board_secrets.into_iter())
                .map(|secret| Secret::from_field(secret, "board key"))
                .collect::<Result<_>>()?,
        })
    }

    pub fn to_proto(&self) -> proto::Publication {
        proto::Publication {
            policies: self.policies.iter().map(FullPolicy::to_proto).collect(),
            windows: self.windows.iter().map(Window::to_proto).collect(),
            board_secrets: self.board_secrets.iter().map(|secret| secret.expose().into()).collect(),
        }
    }
}
