//! The hash and the signature that the Noir and Groth16 back ends share.
