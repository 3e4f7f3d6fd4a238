//! Chooses the proving back end that a fleet names.
