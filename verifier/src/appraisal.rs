//! From a bundle to a verdict: its proof must hold, and it must be what this verifier asked for, now.

use std::time::Duration;

use jiff::Timestamp;
use shoal_attest::bundle::{Bundle, UnverifiedBundle};
use shoal_attest::text::printable;
use shoal_attest::{Error, Fleet, Schedule};
pub use shoal_proto::verifier::v1::Appraisal;

use crate::{Verdict, verdict_of};

/// Long enough for a large swarm to deliver the next round's result before the last goes stale.
const MAX_DEFAULT_GRACE: Duration = Duration::from_secs(300);

/// What a verifier demands of a bundle whose proof holds.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    pub devices: u64,
    pub minimum_policy: u64,
    /// The verifier context; empty for the default one.
    pub context: String,
    /// How long a result stays fresh after its round. The default is one period, and at most five minutes.
    pub grace: Option<Duration>,
    /// The time to judge at. The default is now.
    pub at: Option<Timestamp>,
}

/// What a verified bundle establishes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    pub round: u64,
    pub policy: u64,
    pub context: String,
    pub devices: u64,
}

impl Facts {
    pub fn of(bundle: &Bundle) -> Self {
        Self {
            round: bundle.round(),
            policy: bundle.statement().round().policy().terms().sequence,
            context: bundle.statement().verifier_context().to_owned(),
            devices: bundle.devices() as u64,
        }
    }

    pub fn judge(&self, schedule: &Schedule, demands: &Demands) -> Appraisal {
        let Self { round, policy, devices, .. } = *self;
        let now = demands.at.unwrap_or_else(Timestamp::now);
        let grace = demands.grace.unwrap_or(default_grace(schedule));
        let (start, fresh_until) =
            (schedule.start_of(round), schedule.end_of(round).checked_add(grace).unwrap_or(Timestamp::MAX));
        let (verdict, reason) = if self.context != demands.context {
            (
                Verdict::Invalid,
                format!("the bundle's verifier context is {:?}, not {:?}", self.context, demands.context),
            )
        } else if policy < demands.minimum_policy {
            (Verdict::Invalid, format!("policy {policy} is older than the minimum, {}", demands.minimum_policy))
        } else if now < start {
            (Verdict::Invalid, format!("round {round} is in the future: it begins at {start}"))
        } else if now >= fresh_until {
            (Verdict::Stale, format!("round {round} was fresh until {fresh_until}"))
        } else if devices < demands.devices {
            (Verdict::TooFew, format!("{devices} of {} expected devices attested round {round}", demands.devices))
        } else {
            let noun = if devices == 1 { "device" } else { "devices" };
            (Verdict::Valid, format!("{devices} {noun} attested round {round} under policy {policy}"))
        };
        Appraisal {
            verdict: verdict.into(),
            reason,
            devices: if verdict == Verdict::Invalid { 0 } else { devices },
            round,
            policy,
            context: self.context.clone(),
            round_start: start.to_string(),
            fresh_until: fresh_until.to_string(),
            token: String::new(),
        }
    }
}

pub(crate) fn default_grace(schedule: &Schedule) -> Duration {
    schedule.period().min(MAX_DEFAULT_GRACE)
}

/// Decodes a bundle file and checks its proof, which says nothing yet of its freshness.
pub fn verify(fleet: &Fleet, bytes: &[u8]) -> Result<Bundle, Error> {
    UnverifiedBundle::decode(fleet, bytes)?.verify()
}

pub fn appraise(fleet: &Fleet, bytes: &[u8], demands: &Demands) -> Appraisal {
    match verify(fleet, bytes) {
        Ok(bundle) => Facts::of(&bundle).judge(fleet.schedule(), demands),
        Err(error) => refusal(&error),
    }
}

pub fn refusal(error: &Error) -> Appraisal {
    Appraisal { verdict: verdict_of(error).into(), reason: printable(&error.to_string()), ..Appraisal::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict_at(second: i64, demands: Demands) -> Verdict {
        let schedule = Schedule::new(Timestamp::UNIX_EPOCH, Duration::from_secs(3600)).unwrap();
        let facts = Facts { round: 2, policy: 3, context: String::new(), devices: 8 };
        facts.judge(&schedule, &Demands { at: Some(Timestamp::from_second(second).unwrap()), ..demands }).verdict()
    }

    #[test]
    fn a_result_is_fresh_from_its_rounds_start_to_the_end_of_the_grace() {
        let verdicts = [3599, 3600, 7499, 7500].map(|second| verdict_at(second, Demands::default()));
        assert_eq!(verdicts, [Verdict::Invalid, Verdict::Valid, Verdict::Valid, Verdict::Stale]);
        assert_eq!(verdict_at(7200, Demands { grace: Some(Duration::ZERO), ..Demands::default() }), Verdict::Stale);
    }

    #[test]
    fn each_demand_is_enforced() {
        let verdict = |devices, minimum_policy, context: &str| {
            verdict_at(4000, Demands { devices, minimum_policy, context: context.to_owned(), ..Demands::default() })
        };
        assert_eq!(verdict(8, 3, ""), Verdict::Valid);
        assert_eq!(verdict(9, 3, ""), Verdict::TooFew);
        assert_eq!(verdict(8, 4, ""), Verdict::Invalid);
        assert_eq!(verdict(8, 3, "auditor"), Verdict::Invalid);
    }
}
