//! A trusted component on a TPM 2.0.
