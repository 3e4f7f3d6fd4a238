//! The operator's folder: the fleet key, the policies, and in the simple case the one manufacturer too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use shoal_proto::store::v1 as proto;

use super::{ConfigFile, Manufacturer};
use crate::backend::Backend;
use crate::board::{MAX_WINDOW_ROUNDS, Publication};
use crate::files::{self, NewFolder};
use crate::membership::{Membership, Role};
use crate::policy::{AcceptedKey, FullPolicy, Policy, Terms};
use crate::revocation::Revocations;
use crate::round::Release;
use crate::{Error, Fleet, FleetInfo, Result, Schedule, Secret, format, signing};

const OPERATOR_FILE: &str = "operator.key";
const POLICIES: &str = "policies";
const MANUFACTURERS: &str = "manufacturers";
pub(super) const DEVICES: &str = "devices";

pub struct FleetFolder {
    pub(super) path: PathBuf,
    pub(super) fleet: Fleet,
}

struct OperatorKeys {
    operator: Secret,
    board: Secret,
}

impl FleetFolder {
    /// Makes an operator with one manufacturer, whose devices need firmware version 1.
    pub fn init(path: &Path, backend: Arc<dyn Backend>, schedule: Schedule) -> Result<Self> {
        let new_folder = NewFolder::begin(path)?;
        let keys = OperatorKeys { operator: Secret::random(), board: Secret::random() };
        let operator_key = signing::public_key(&keys.operator);
        let info = FleetInfo::new(backend.kind(), schedule, operator_key, backend.fleet_verifying_key());
        let fleet = Fleet::new(info, backend);
        let staged = Self::open(new_folder.path(), fleet.clone());
        for name in [POLICIES, MANUFACTURERS, DEVICES] {
            files::create_folder(&staged.path.join(name))?;
        }
        fleet.write_with_proving_key_into(&staged.path)?;
        let (operator_secret, board_secret) = (keys.operator.expose().into(), keys.board.expose().into());
        format::create(&staged.path.join(OPERATOR_FILE), &proto::OperatorKeys { operator_secret, board_secret })?;

        let terms = Terms {
            sequence: 1,
            from_round: 1,
            board_key: signing::public_key(&keys.board),
            keys: vec![staged.create_manufacturer(1)?],
            contexts: Vec::new(),
        };
        staged.store_policy(&FullPolicy::sign(&fleet, &keys.operator, terms, Revocations::default())?)?;
        new_folder.commit()?;
        Ok(Self::open(path, fleet))
    }

    /// `fleet` comes from the folder's own `fleet.pub`.
    pub fn open(path: &Path, fleet: Fleet) -> Self {
        Self { path: path.to_owned(), fleet }
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn current_round(&self) -> Result<u64> {
        let schedule = self.fleet.schedule();
        match schedule.round_at(Timestamp::now()) {
            0 => Err(Error::usage(format!("the clock is wrong: the fleet starts at {}", schedule.start_of(1)))),
            round => Ok(round),
        }
    }

    /// Makes a manufacturer's secrets. Its devices count once a policy accepts the returned key.
    pub fn create_manufacturer(&self, id: u32) -> Result<AcceptedKey> {
        let manufacturer = Manufacturer::generate(&self.fleet, id, self.membership(Role::Manufacturer)?);
        format::create(&self.manufacturer_path(id), &manufacturer.to_proto())?;
        Ok(AcceptedKey { manufacturer: id, key: manufacturer.public_key().into(), minimum_firmware: 1 })
    }

    pub fn manufacturer(&self, id: u32) -> Result<Manufacturer> {
        self.read_manufacturer(&self.manufacturer_path(id))
    }

    /// A fresh network key in this role.
    pub fn membership(&self, role: Role) -> Result<Membership> {
        Ok(Membership::from_operator(&self.fleet, &self.operator_keys()?.operator, role))
    }

    /// The policy with the highest sequence number, which may apply only from a later round.
    pub fn newest_policy(&self) -> Result<FullPolicy> {
        let policy = self.policies_from_newest()?.next();
        policy.unwrap_or_else(|| Err(Error::malformed("the folder holds no policy").in_file(&self.path)))
    }

    /// Signs the newest policy again with a change. It applies from the next round, or from a later `from_round`.
    pub fn amend_policy(
        &self,
        from_round: Option<u64>,
        change: impl FnOnce(&mut Terms, &mut Revocations) -> Result<()>,
    ) -> Result<Policy> {
        let _lock = files::lock(&self.path)?;
        let FullPolicy { policy, mut revocations } = self.newest_policy()?;
        let mut terms = policy.terms().clone();
        change(&mut terms, &mut revocations)?;
        let next_round = self.current_round()? + 1;
        terms.sequence += 1;
        terms.from_round = from_round.unwrap_or(next_round);
        if terms.from_round < next_round {
            return Err(Error::usage(format!("a new policy can apply from round {next_round} at the earliest")));
        }
        let amended = FullPolicy::sign(&self.fleet, &self.operator_keys()?.operator, terms, revocations)?;
        self.store_policy(&amended)?;
        Ok(amended.policy)
    }

    /// What a board needs for the current round and for `window` after it (default: a week, or as much as it holds).
    pub fn publication(&self, window: Option<Duration>) -> Result<Publication> {
        const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
        let rounds = self.fleet.schedule().rounds_in(window.unwrap_or(WEEK)).saturating_add(1);
        if window.is_some() && rounds > MAX_WINDOW_ROUNDS {
            return Err(Error::usage(format!("a window covers at most {MAX_WINDOW_ROUNDS} rounds, not {rounds}")));
        }
        self.publication_for(self.current_round()?, rounds.min(MAX_WINDOW_ROUNDS))
    }

    /// The message of a round that has begun, exactly as a board would release it.
    pub fn release(&self, round: u64) -> Result<Release> {
        let current = self.current_round()?;
        if round > current {
            return Err(Error::usage(format!("round {round} has not begun: the current round is {current}")));
        }
        self.publication_for(round, 1)?.release(&self.fleet, round)
    }

    /// Writes a board's folder, which holds no key that can enrol a device or sign a policy.
    pub fn write_board(&self, out: &Path, publication: &Publication, config: &ConfigFile) -> Result<()> {
        let folder = self.begin_member_folder(out, Role::Board, config)?;
        publication.write(&folder.path().join(Publication::FILE))?;
        folder.commit()
    }

    /// Writes a verifier's folder, which holds no secret of the fleet.
    pub fn write_verifier(&self, out: &Path, config: &ConfigFile) -> Result<()> {
        self.begin_member_folder(out, Role::Verifier, config)?.commit()
    }

    fn begin_member_folder(&self, out: &Path, role: Role, config: &ConfigFile) -> Result<NewFolder> {
        let membership = self.membership(role)?;
        let folder = NewFolder::begin(out)?;
        self.fleet.write_into(folder.path())?;
        membership.write_into(folder.path())?;
        config.write_into(folder.path())?;
        Ok(folder)
    }

    fn publication_for(&self, first_round: u64, rounds: u64) -> Result<Publication> {
        // A policy matters only while no newer one applies.
        let (mut policies, mut superseded_from) = (Vec::new(), u64::MAX);
        for full in self.policies_from_newest()? {
            let full = full?;
            let from_round = full.policy.terms().from_round;
            if from_round < superseded_from {
                superseded_from = from_round;
                policies.push(full);
            }
            if from_round <= first_round {
                break;
            }
        }
        let window = |path: &PathBuf| Ok(self.read_manufacturer(path)?.window(first_round..first_round + rounds));
        let windows = files::list(&self.path.join(MANUFACTURERS), "key")?.iter().map(window).collect::<Result<_>>()?;
        Ok(Publication { policies, windows, board_secrets: vec![self.operator_keys()?.board] })
    }

    fn policies_from_newest(&self) -> Result<impl Iterator<Item = Result<FullPolicy>>> {
        let paths = files::list(&self.path.join(POLICIES), "policy")?;
        Ok(paths.into_iter().rev().map(|path| format::read_as(&path, |file| FullPolicy::from_proto(&self.fleet, file))))
    }

    fn store_policy(&self, full: &FullPolicy) -> Result<()> {
        let name = format!("{:010}.policy", full.policy.terms().sequence);
        format::create(&self.path.join(POLICIES).join(name), &full.to_proto())
    }

    fn operator_keys(&self) -> Result<OperatorKeys> {
        format::read_as(&self.path.join(OPERATOR_FILE), |keys: proto::OperatorKeys| {
            let operator = Secret::from_field(keys.operator_secret, "fleet key")?;
            if signing::public_key(&operator) != *self.fleet.operator_key() {
                return Err(Error::malformed("this is the key of another fleet than the folder's fleet.pub"));
            }
            Ok(OperatorKeys { operator, board: Secret::from_field(keys.board_secret, "board key")? })
        })
    }

    fn manufacturer_path(&self, id: u32) -> PathBuf {
        self.path.join(MANUFACTURERS).join(format!("{id}.key"))
    }

    fn read_manufacturer(&self, path: &Path) -> Result<Manufacturer> {
        format::read_as(path, |keys| Manufacturer::from_proto(&self.fleet, keys))
    }
}
