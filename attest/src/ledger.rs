//! A device's memory of the round messages that it has proved under.
//!
//! Two proofs under different messages of one round would carry the same tag, and so show which manufacturers and
//! firmware versions that tag depends on.

use std::path::Path;

use shoal_proto::store::v1 as proto;

use crate::round::Round;
use crate::{Error, Result, files, format};

const REMEMBERED_ROUNDS: usize = 64;

/// Records `round` before the device proves under it, or says why it must not.
pub(crate) fn admit(path: &Path, round: &Round) -> Result<()> {
    let _lock = files::lock(files::parent(path))?;
    let mut ledger = read(path)?;
    let entry = proto::LedgerEntry {
        round: round.number(),
        policy_sequence: round.policy().terms().sequence,
        message_digest: round.digest().into(),
    };
    if insert(&mut ledger.entries, entry).map_err(Error::CannotAttest)? {
        format::replace(path, &ledger)?;
    }
    Ok(())
}

/// The latest round that the device has proved in, or 0.
pub(crate) fn last_round(path: &Path) -> Result<u64> {
    Ok(read(path)?.entries.last().map_or(0, |entry| entry.round))
}

fn read(path: &Path) -> Result<proto::Ledger> {
    Ok(format::read_if_present(path, Ok)?.unwrap_or_default())
}

/// Returns whether the entry is new.
fn insert(entries: &mut Vec<proto::LedgerEntry>, entry: proto::LedgerEntry) -> Result<bool, String> {
    let (round, policy) = (entry.round, entry.policy_sequence);
    let position = match entries.binary_search_by_key(&round, |known| known.round) {
        Ok(known) if entries[known] == entry => return Ok(false),
        Ok(_) => return Err(format!("it has already proved under another message for round {round}")),
        Err(0) if entries.len() >= REMEMBERED_ROUNDS => return Err(format!("round {round} is too long ago")),
        Err(position) => position,
    };
    if let Some(newer) = entries[..position].iter().map(|known| known.policy_sequence).find(|&known| known > policy) {
        return Err(format!("round {round} carries policy {policy}, and it has already seen policy {newer}"));
    }
    entries.insert(position, entry);
    entries.drain(..entries.len().saturating_sub(REMEMBERED_ROUNDS));
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(round: u64, policy_sequence: u64, message: u8) -> proto::LedgerEntry {
        proto::LedgerEntry { round, policy_sequence, message_digest: vec![message; 32] }
    }

    #[test]
    fn one_message_a_round_and_no_older_policy() {
        let mut entries = Vec::new();
        assert_eq!(insert(&mut entries, entry(5, 2, 0)), Ok(true));
        assert_eq!(insert(&mut entries, entry(5, 2, 0)), Ok(false));
        assert!(insert(&mut entries, entry(5, 2, 1)).unwrap_err().contains("another message"));
        assert!(insert(&mut entries, entry(6, 1, 0)).unwrap_err().contains("already seen policy 2"));
        assert_eq!(insert(&mut entries, entry(4, 1, 0)), Ok(true));
    }

    #[test]
    fn a_forgotten_round_is_refused() {
        let mut entries = Vec::new();
        (1..=100).for_each(|round| assert_eq!(insert(&mut entries, entry(round, 1, 0)), Ok(true)));
        assert_eq!(entries.len(), REMEMBERED_ROUNDS);
        assert!(insert(&mut entries, entry(3, 1, 1)).unwrap_err().contains("too long ago"));
    }
}
