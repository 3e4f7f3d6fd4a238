//! Verification of Groth16 proofs in the files of ZPiE and snarkjs, on BN128 and BLS12-381.
//!
//! Prepare a [`VerifyingKey`] once, then check any number of [`Submission`]s against it, singly or in batches. A
//! proof that passes yields the public inputs that it proves. [`export`] writes keys and proofs in the same files.
//!
//! ```no_run
//! use shoal_groth16::{Submission, VerifyingKey};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let key = VerifyingKey::from_bytes(&std::fs::read("verification_key.json")?)?;
//! let (proof, public) = (std::fs::read("proof.json")?, std::fs::read("public.json")?);
//! for input in key.verify(Submission { proof: &proof, public: Some(&public) })? {
//!     println!("{input}");
//! }
//! # Ok(())
//! # }
//! ```

mod batch;
mod decode;
mod engine;
mod error;
pub mod export;
mod format;
mod input;
mod key;
mod multiples;
mod prepared;
mod snarkjs;
mod zpie;

pub use engine::{Engine, G1, G2};
pub use error::Error;
pub use format::{Curve, Format, ZpieLayout};
pub use input::PublicInput;
pub use key::{Submission, Verdict, VerifyingKey};

/// The most public inputs that a key may have.
pub const MAX_INPUTS: usize = 10_000;
/// The largest key file.
pub const MAX_KEY_BYTES: usize = 4 << 20;
/// The largest proof file, and the largest file of public inputs.
pub const MAX_PROOF_BYTES: usize = 1 << 20;
/// The most proofs in one batch.
pub const MAX_BATCH: usize = 1024;
