//! What a board holds: the policies, a bounded window of future challenges, and the key that signs rounds.

use std::collections::BTreeMap;
use std::ops::Range;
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
    pub fn rounds(&self) -> Range<u64> {
        self.first_round..self.first_round.saturating_add(self.challenges.len() as u64)
    }

    /// The part that lies within `rounds`.
    pub(crate) fn within(&self, rounds: Range<u64>) -> Self {
        let first_round = rounds.start.max(self.first_round);
        let challenges = (first_round..rounds.end).map_while(|round| self.challenge(round)).collect();
        Self { manufacturer: self.manufacturer, first_round, challenges }
    }

    /// This window from the current round on, continued by `newer`. No round's message changes by that: a challenge
    /// is never replaced, and none is added to the round that is under way.
    pub(crate) fn continued_by(&self, newer: &Self, current: u64) -> Result<Self> {
        let differs = |round: &u64| self.challenge(*round).is_some_and(|held| Some(held) != newer.challenge(*round));
        if let Some(round) = newer.rounds().find(differs) {
            return Err(Error::invalid(format!("the challenge for round {round} differs from the one sent before")));
        }
        let first_round = match self.within(current..u64::MAX) {
            held if held.challenges.is_empty() => newer.first_round.max(current + 1),
            held => held.first_round,
        };
        let rounds = first_round..first_round.saturating_add(MAX_WINDOW_ROUNDS);
        let challenges: Vec<_> = rounds.map_while(|round| self.challenge(round).or(newer.challenge(round))).collect();
        if challenges.is_empty() {
            return Err(Error::usage("the window holds no challenge for a future round"));
        }
        Ok(Self { manufacturer: newer.manufacturer, first_round, challenges })
    }

    fn challenge(&self, round: u64) -> Option<Challenge> {
        self.challenges.get(usize::try_from(round.checked_sub(self.first_round)?).ok()?).copied()
    }

    pub(crate) fn from_proto(window: proto::Window) -> Result<Self> {
        let challenges = concatenated(&window.challenges, "challenges")?;
        if challenges.len() as u64 > MAX_WINDOW_ROUNDS {
            return Err(Error::malformed(format!("a window holds at most {MAX_WINDOW_ROUNDS} challenges")));
        }
        Ok(Self { manufacturer: window.manufacturer, first_round: window.first_round, challenges })
    }

    pub(crate) fn to_proto(&self) -> proto::Window {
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
        self.last_rounds().map(|(_, last)| last).max().unwrap_or(0)
    }

    /// Each manufacturer that has challenges here, and the last round that they cover.
    pub fn last_rounds(&self) -> impl Iterator<Item = (u32, u64)> {
        self.windows.iter().filter_map(|window| Some((window.manufacturer, window.rounds().next_back()?)))
    }

    /// What a board that holds this publication holds after `newer`. It keeps the window of an accepted manufacturer
    /// for which `newer` has none.
    pub fn followed_by(&self, mut newer: Self) -> Result<Self> {
        let (offered, held) = (newer.policy_sequence(), self.policy_sequence());
        if offered < held {
            return Err(Error::invalid(format!("policy {offered} is older than the board's policy {held}")));
        }
        let begins = |publication: &Self| publication.windows.iter().map(|window| window.first_round).min();
        if offered == held && newer.last_round() < self.last_round() && begins(&newer) < begins(self) {
            return Err(Error::invalid("the publication is older than the one that the board holds"));
        }
        for window in &self.windows {
            let is_accepted = |full: &FullPolicy| full.policy.terms().minimum_firmware(window.manufacturer).is_some();
            let is_replaced = newer.windows.iter().any(|other| other.manufacturer == window.manufacturer);
            if newer.policies.iter().any(is_accepted) && !is_replaced {
                newer.windows.push(window.within(begins(&newer).unwrap_or(0)..u64::MAX));
            }
        }
        Ok(newer)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn window(rounds: Range<u64>) -> Window {
        Window {
            manufacturer: 2,
            first_round: rounds.start,
            challenges: rounds.map(|round| [round as u8; 32]).collect(),
        }
    }

    #[test]
    fn a_new_window_changes_no_round_that_has_begun() {
        let continued = |held, newer| window(held).continued_by(&window(newer), 5).map(|window| window.rounds());
        assert_eq!(continued(1..8, 5..20).unwrap(), 5..20);
        assert_eq!(continued(1..30, 5..20).unwrap(), 5..30);
        assert_eq!(continued(1..5, 5..20).unwrap(), 6..20);
        assert_eq!(continued(0..0, 5..20).unwrap(), 6..20);
        assert!(continued(0..0, 1..6).unwrap_err().to_string().contains("no challenge for a future round"));

        let mut changed = window(5..20);
        changed.challenges[2][0] ^= 1;
        assert!(window(1..8).continued_by(&changed, 5).is_err_and(|error| error.to_string().contains("round 7")));
    }
}
