//! Reflow multi-party seals and material passports, in Zenroom's files.
