//! The digests of the two keys' policies, computed as a TPM's policy session computes them.

use ring::digest::{Context, SHA256};
use shoal_attest::Digest;
use shoal_attest::component::tpm::Pcrs;
use tpm2_protocol::TpmResult;
use tpm2_protocol::data::TpmCc;

use crate::objects::{marshal, pcr_selection};

const NEW_SESSION: Digest = [0; 32];

/// TPM2_PolicyPCR, and then TPM2_PolicyCommandCode for TPM2_HMAC.
pub fn of_hmac_key(pcrs: Pcrs) -> TpmResult<Digest> {
    let selection = marshal(&pcr_selection(pcrs.selection)?)?;
    only_for(TpmCc::Hmac, &sha256(&[&NEW_SESSION, &marshal(&TpmCc::PolicyPcr)?, &selection, &pcrs.digest]))
}

/// TPM2_PolicyOR of the [`storage_branches`].
pub fn of_storage_key() -> TpmResult<Digest> {
    Ok(sha256(&[&NEW_SESSION, &marshal(&TpmCc::PolicyOr)?, storage_branches()?.as_flattened()]))
}

/// The storage key may import and load, and do nothing else. With TPM2_Rewrap it would hand any wrapped key out in the
/// clear, whatever that key's own policy says.
pub fn storage_branches() -> TpmResult<[Digest; 2]> {
    Ok([only_for(TpmCc::Import, &NEW_SESSION)?, only_for(TpmCc::Load, &NEW_SESSION)?])
}

fn only_for(command: TpmCc, before: &Digest) -> TpmResult<Digest> {
    Ok(sha256(&[before, &marshal(&TpmCc::PolicyCommandCode)?, &marshal(&command)?]))
}

pub fn sha256(inputs: &[&[u8]]) -> Digest {
    let mut context = Context::new(&SHA256);
    inputs.iter().for_each(|input| context.update(input));
    context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}
