//! The Noir back end, which proves with Barretenberg.
