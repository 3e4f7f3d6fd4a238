//! Appraisal of bundles, their history, and the gRPC service.
