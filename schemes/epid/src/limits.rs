//! Limits on input. Anything past one is `malformed`, before it is hashed or any of its points is decoded.

use crate::error::{Error, ErrorKind::Malformed};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
pub const MAX_BASENAME_BYTES: usize = 64 << 10;

/// Also the most proofs in a signature. The longest signature then fits a gRPC message of the usual 4 MiB.
pub const MAX_SIG_RL_ENTRIES: usize = 1 << 14;

/// For each of the PrivRL, the GroupRL and the VerifierRL.
pub const MAX_LIST_ENTRIES: usize = 1 << 17;

/// The message's length times the SigRL's entries, since every non-revoked proof hashes the whole message again.
pub const MAX_PROOF_HASH_BYTES: usize = 1 << 30;

/// No file within the other limits is longer, so a reader may stop here.
pub const MAX_FILE_BYTES: usize = MAX_MESSAGE_BYTES;

pub(crate) fn check(field: &str, amount: usize, unit: &str, limit: usize) -> Result<(), Error> {
    if amount > limit {
        return Err(Malformed.at(field, format!("{amount} {unit} are more than the limit of {limit}")));
    }
    Ok(())
}

pub(crate) fn check_message(message: &[u8], sig_rl_entries: usize) -> Result<(), Error> {
    check("message", message.len(), "bytes", MAX_MESSAGE_BYTES)?;
    let hashed = message.len().saturating_mul(sig_rl_entries);
    check("message", hashed, "bytes to hash (its length times the SigRL's entries)", MAX_PROOF_HASH_BYTES)
}
