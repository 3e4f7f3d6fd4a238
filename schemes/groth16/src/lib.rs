//! Verification of Groth16 proofs in the files of ZPiE and snarkjs.
