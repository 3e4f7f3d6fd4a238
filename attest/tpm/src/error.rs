use std::io;
use std::path::PathBuf;

use tpm2_protocol::data::{TpmCc, TpmRc, TpmRcBase};

pub type Result<T> = std::result::Result<T, TpmError>;

#[derive(Debug, thiserror::Error)]
pub enum TpmError {
    #[error("cannot reach the TPM at {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the TPM refused {command} with {code}{}", explain(*command, *code))]
    Refused { command: TpmCc, code: TpmRc },
    /// A vendor's own code, or one from the kernel's resource manager.
    #[error("the TPM or its driver refused {command} with the code {code:#x}")]
    RefusedOtherwise { command: TpmCc, code: u64 },
    #[error("a message to or from the TPM is malformed: {0}")]
    Encoding(#[from] tpm2_protocol::TpmError),
    #[error("the TPM gave no {0}")]
    Missing(&'static str),
}

impl TpmError {
    pub(crate) fn is_any_of(&self, codes: &[TpmRcBase]) -> bool {
        matches!(self, Self::Refused { code, .. } if codes.contains(&code.base()))
    }
}

fn explain(command: TpmCc, code: TpmRc) -> &'static str {
    match (command, code.base()) {
        (TpmCc::Hmac, TpmRcBase::PolicyFail) => ": its PCRs do not have the approved values",
        (TpmCc::Import, TpmRcBase::Integrity) => ": the key was wrapped for another TPM, or this one was cleared",
        (TpmCc::CreatePrimary, TpmRcBase::BadAuth) => ": its owner hierarchy has a password",
        (TpmCc::CreatePrimary, TpmRcBase::Hierarchy) => ": its owner hierarchy is disabled",
        (_, TpmRcBase::Initialize) => ": it has not been started up",
        (_, TpmRcBase::Failure) => ": it is in failure mode until it restarts",
        (_, TpmRcBase::ObjectMemory | TpmRcBase::SessionMemory) => ": it is full; use it through /dev/tpmrm0",
        _ => "",
    }
}
