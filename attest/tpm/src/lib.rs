//! A trusted component on a TPM 2.0, spoken to in its own wire format, so that no TSS library is needed.
//!
//! The manufacturer [`wrap`]s an HMAC key for the TPM's storage key. The TPM will use it only in a policy session that
//! has shown the approved PCR values, and only for TPM2_HMAC. [`TpmComponent`] runs that session for each challenge. It
//! holds no secret itself: whoever replaces it gets no more from the TPM than it does.

mod channel;
mod error;
mod objects;
mod policy;
mod tpm;
mod wrapping;

use std::path::Path;

use shoal_attest::component::Component;
use shoal_attest::component::tpm::{Config, hmac_input, wrapped_key_path};
use shoal_attest::round::Challenge;
use shoal_attest::{Result, Secret, format};

pub use crate::error::TpmError;
pub use crate::tpm::Tpm;
pub use crate::wrapping::wrap;

pub struct TpmComponent {
    config: Config,
}

impl TpmComponent {
    pub fn open(config_path: &Path) -> Result<Self> {
        Config::read(config_path).map(|config| Self { config })
    }

    pub fn socket(&self) -> &Path {
        &self.config.socket
    }
}

impl Component for TpmComponent {
    /// Keeps nothing between requests, so a new key or a restarted TPM needs no restart of the component.
    fn respond(&mut self, challenge: &Challenge, firmware_version: u32) -> Result<Secret, String> {
        let key = format::read(&wrapped_key_path(&self.config.keys, firmware_version))
            .map_err(|cause| format!("no key for firmware version {firmware_version}: {cause}"))?;
        let response = Tpm::open(&self.config.tpm).and_then(|tpm| tpm.hmac(&key, &hmac_input(challenge)));
        response.map_err(|cause| cause.to_string())
    }
}
