//! The device's side: commands to a TPM's character device, or to an emulator's socket.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use shoal_attest::{Digest, Secret};
use shoal_proto::store::v1::WrappedKey;
use tpm2_protocol::TpmField;
use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::constant::TPM_MAX_COMMAND_SIZE;
use tpm2_protocol::data::{
    Tpm2bDigest, Tpm2bPrivate, Tpm2bPublic, TpmAlgId, TpmCc, TpmRc, TpmRcBase, TpmRh, TpmSe, TpmSt, TpmaSession,
    TpmsAuthCommand, TpmtSymDef,
};
use tpm2_protocol::frame::{
    TpmCreatePrimaryCommand, TpmFlushContextCommand, TpmFrame, TpmHmacCommand, TpmImportCommand, TpmLoadCommand,
    TpmPcrReadCommand, TpmPolicyCommandCodeCommand, TpmPolicyPcrCommand, TpmResponse, TpmStartAuthSessionCommand,
    tpm_marshal_command,
};

use crate::objects::{hmac_key, marshal, pcr_selection, storage_template, written};

/// For an emulator. The kernel has timeouts of its own for a real TPM.
const TIMEOUT: Duration = Duration::from_secs(20);

/// How often a command is sent to a busy TPM, and how often a policy session is begun.
const ATTEMPTS: u32 = 10;
const BACKOFF: Duration = Duration::from_millis(20);

/// The size of the handle in a response, and of the length that precedes parameters when there is a session.
const WORD: usize = 4;

type Result<T> = std::result::Result<T, TpmError>;

#[derive(Debug, thiserror::Error)]
pub enum TpmError {
    #[error("cannot reach the TPM at {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the TPM refused {command} with {code}{}", explain(*command, *code))]
    Refused { command: TpmCc, code: TpmRc },
    #[error("a message to or from the TPM is malformed: {0}")]
    Encoding(#[from] tpm2_protocol::TpmError),
    #[error("the TPM gave no {0}")]
    Missing(&'static str),
}

fn explain(command: TpmCc, code: TpmRc) -> &'static str {
    match (command, code.base()) {
        (TpmCc::Hmac, TpmRcBase::PolicyFail) => ": its PCRs do not have the approved values",
        (TpmCc::Import, TpmRcBase::Integrity) => ": the key was wrapped for another TPM, or this one was cleared",
        (TpmCc::CreatePrimary, TpmRcBase::BadAuth) => ": its owner hierarchy has a password",
        _ => "",
    }
}

pub struct Tpm {
    path: PathBuf,
    channel: File,
}

/// An object or a session. A TPM has room for about three, so it is flushed on drop.
struct Loaded<'a> {
    tpm: &'a Tpm,
    handle: TpmHandle,
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        // A TPM that cannot be reached has already given its error.
        let _ = self.tpm.run(&TpmFlushContextCommand { handles: [], flush_handle: self.handle }, None);
    }
}

impl Tpm {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || match fs::metadata(path)?.file_type() {
            kind if kind.is_char_device() => File::options().read(true).write(true).open(path),
            kind if kind.is_socket() => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                Ok(OwnedFd::from(stream).into())
            }
            _ => Err(io::Error::other("it is not a character device or a socket")),
        };
        let channel = open().map_err(|cause| TpmError::Io { path: path.to_owned(), cause })?;
        Ok(Self { path: path.to_owned(), channel })
    }

    /// The public half of the storage key, as an uncompressed point.
    pub fn storage_key(&self) -> Result<Vec<u8>> {
        let (_key, response) = self.create_storage_key()?;
        // The public area is the template's, with the point in the place of its two empty coordinates.
        let point_offset = marshal(&Tpm2bPublic::from(storage_template()))?.len() - 2 * size_of::<u16>();
        let (x, rest) = Tpm2bDigest::cast_prefix_field(after(&response, 2 * WORD + point_offset)?)?;
        let (y, _) = Tpm2bDigest::cast_prefix_field(rest)?;
        let padded = |coordinate: &[u8]| [&vec![0; 32usize.saturating_sub(coordinate.len())], coordinate].concat();
        Ok([vec![4], padded(x.data()), padded(y.data())].concat())
    }

    /// The value of a PCR in the SHA-256 bank.
    pub fn pcr(&self, index: u8) -> Result<Digest> {
        let pcr_selection_in = pcr_selection(1u32.checked_shl(index.into()).unwrap_or(0))?;
        let response = self.run(&TpmPcrReadCommand { handles: [], pcr_selection_in }, None)?;
        // After the update counter and the selection comes a list of one digest, or of none.
        let digests = after(&response, WORD + marshal(&pcr_selection_in)?.len() + WORD)?;
        let value = Tpm2bDigest::cast_prefix_field(digests).ok().and_then(|(digest, _)| digest.data().try_into().ok());
        value.ok_or(TpmError::Missing("value for that PCR in its SHA-256 bank"))
    }

    /// The HMAC of `input` under a wrapped key, if the PCRs have the values that the key was wrapped for.
    pub fn hmac(&self, wrapped: &WrappedKey, input: &[u8]) -> Result<Secret> {
        let key = self.load(wrapped)?;
        // Extending any PCR, even one outside the policy, aborts a session that has already checked the PCRs.
        retry(&[TpmRcBase::PcrChanged], || {
            let session = self.start_policy(wrapped.pcr_selection)?;
            let command =
                TpmHmacCommand { handles: [key.handle], buffer: input.try_into()?, hash_alg: TpmAlgId::Sha256 };
            let response = zeroize::Zeroizing::new(self.run(&command, Some(session.handle))?);
            let (digest, _) = Tpm2bDigest::cast_prefix_field(after(&response, WORD)?)?;
            Digest::try_from(digest.data()).map(Secret::from).map_err(|_| TpmError::Missing("HMAC of 32 bytes"))
        })
    }

    fn create_storage_key(&self) -> Result<(Loaded<'_>, Vec<u8>)> {
        let command = TpmCreatePrimaryCommand {
            handles: [handle(TpmRh::Owner)],
            in_sensitive: Default::default(),
            in_public: storage_template().into(),
            outside_info: Default::default(),
            creation_pcr: Default::default(),
        };
        let response = self.run(&command, Some(handle(TpmRh::Pw)))?;
        Ok((self.loaded(&response)?, response))
    }

    fn load(&self, wrapped: &WrappedKey) -> Result<Loaded<'_>> {
        let (parent, _) = self.create_storage_key()?;
        let (handles, password) = ([parent.handle], Some(handle(TpmRh::Pw)));
        let public = Tpm2bPublic::from(hmac_key(&wrapped.auth_policy, &wrapped.unique)?);
        let import = TpmImportCommand {
            handles,
            encryption_key: Default::default(),
            object_public: public.clone(),
            duplicate: wrapped.duplicate[..].try_into()?,
            in_sym_seed: wrapped.encrypted_seed[..].try_into()?,
            symmetric_alg: no_cipher(),
        };
        let response = self.run(&import, password)?;
        let (private, _) = Tpm2bPrivate::cast_prefix_field(after(&response, WORD)?)?;
        let load = TpmLoadCommand { handles, in_private: private.data().try_into()?, in_public: public };
        self.loaded(&self.run(&load, password)?)
    }

    fn start_policy(&self, selection: u32) -> Result<Loaded<'_>> {
        let start = TpmStartAuthSessionCommand {
            handles: [handle(TpmRh::Null); 2],
            nonce_caller: rand::random::<Digest>()[..].try_into()?,
            encrypted_salt: Default::default(),
            session_type: TpmSe::Policy,
            symmetric: no_cipher(),
            auth_hash: TpmAlgId::Sha256,
        };
        let session = self.loaded(&self.run(&start, None)?)?;
        let handles = [session.handle];
        self.run(
            &TpmPolicyPcrCommand { handles, pcr_digest: Default::default(), pcrs: pcr_selection(selection)? },
            None,
        )?;
        self.run(&TpmPolicyCommandCodeCommand { handles, code: TpmCc::Hmac }, None)?;
        Ok(session)
    }

    fn loaded(&self, response: &[u8]) -> Result<Loaded<'_>> {
        let handle = response.first_chunk().ok_or(TpmError::Missing("handle"))?;
        Ok(Loaded { tpm: self, handle: TpmHandle::from_be_bytes(*handle) })
    }

    /// The response after its header.
    fn run(&self, command: &impl TpmFrame, session: Option<TpmHandle>) -> Result<Vec<u8>> {
        let authorization = session.map(|session_handle| TpmsAuthCommand {
            session_handle,
            session_attributes: TpmaSession::CONTINUE_SESSION,
            ..Default::default()
        });
        let tag = if session.is_some() { TpmSt::Sessions } else { TpmSt::NoSessions };
        let request = written(|writer| tpm_marshal_command(command, tag, authorization.as_slice(), writer))?;
        retry(&[TpmRcBase::Retry, TpmRcBase::Yielded, TpmRcBase::Testing], || {
            let bytes = self.exchange(&request).map_err(|cause| TpmError::Io { path: self.path.clone(), cause })?;
            let response = TpmResponse::cast(&bytes)?;
            match response.rc()? {
                TpmRc::Fmt0(TpmRcBase::Success) => Ok(response.body().into()),
                code => Err(TpmError::Refused { command: command.cc(), code }),
            }
        })
    }

    /// Reads into room for the largest response, because older kernels drop what one read leaves behind.
    fn exchange(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let announced =
            |bytes: &[u8]| bytes.first_chunk().map(|&[_, _, a, b, c, d]| u32::from_be_bytes([a, b, c, d]) as usize);
        (&self.channel).write_all(request)?;
        let (mut bytes, mut filled) = (vec![0; TPM_MAX_COMMAND_SIZE], 0);
        while announced(&bytes[..filled]).is_none_or(|length| filled < length) {
            match (&self.channel).read(&mut bytes[filled..])? {
                0 => return Err(io::Error::other("its response is cut short or too long")),
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }
}

fn retry<T>(passing: &[TpmRcBase], attempt: impl Fn() -> Result<T>) -> Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt() {
            Err(TpmError::Refused { code, .. }) if passing.contains(&code.base()) => thread::sleep(BACKOFF * failures),
            outcome => return outcome,
        }
    }
    attempt()
}

fn after(response: &[u8], offset: usize) -> Result<&[u8]> {
    response.get(offset..).ok_or(TpmError::Missing("whole response"))
}

fn handle(permanent: TpmRh) -> TpmHandle {
    TpmHandle::new(permanent as u32)
}

fn no_cipher() -> TpmtSymDef {
    TpmtSymDef { algorithm: TpmAlgId::Null, key_bits: Default::default(), mode: Default::default() }
}
