//! The names of the constraints that both attestation circuits have. `forgeries/` shows what each one stops.

use shoal_attest::hashing::Domain;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Each public variable has a row of its own. Only Groth16 needs that.
    PublicRows,
    Context,
    Tag,
    Firmware,
    GapFirst,
    GapLast,
    /// The path through the tree with these nodes follows the bits of its index.
    IndexBits(Domain),

    LowHalfFits,
    HighHalfFits,
    HighHalfIsBelowModulus,

    /// The signature's challenge is the low half of its hash.
    Signature,
    /// That same challenge multiplies the key.
    Challenge,
    ChallengeBits,
    KeyOnCurve,
    DigitLow,
    DigitHigh,
    DigitSign,
    /// The points of an addition differ in x.
    DistinctPoints,

    /// The hash of this domain takes the input at this position.
    Hashed(Domain, usize),
}
