//! Intel EPID 2.0 group signatures.
