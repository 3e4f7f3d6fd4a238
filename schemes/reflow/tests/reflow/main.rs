//! The library's tests, through its public interface.

mod decoding;
mod fixture;
mod making;
mod mutation;
mod pins;
mod vectors;
mod zenroom;
