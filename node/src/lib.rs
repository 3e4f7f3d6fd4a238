//! The device daemon, the board and the networked verifier.
