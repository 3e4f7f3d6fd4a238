//! The name of every constraint that soundness rests on.
//!
//! Circuits write each constraint, and each input of each hash, under its rule. Outside tests that changes nothing. The
//! tests in `forgeries` build the circuits with one rule left out, and show a forgery that only this rule refuses.

use plonky2::iop::target::Target;

use crate::gadgets::Builder;

/// `docs/circuits.md` says what each rule is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    ContextFleet,
    ContextRound,
    ContextPolicy,
    ContextRoster,
    ContextRevocations,
    ContextVerifier,
    ContextMatches,

    DigestOfKey,
    RosterManufacturer,
    RosterKey,
    RosterMinimum,
    RosterChallenge,
    RosterRoot,

    SignedFleet,
    SignedManufacturer,
    SignedSerial,
    SignedFirmware,
    SignedFirstRound,
    SignedResponses,
    SignedTagKey,

    ChallengeBits,
    EntryHasKey,
    EntryIndex,
    ChallengeCommitment,
    ChallengeKey,
    ChallengeMessage,
    ChallengeMatches,

    LeafManufacturer,
    LeafSerial,
    LeafRound,
    LeafChallenge,
    LeafResponse,
    LeafIndex,
    ResponseRoot,

    FirmwareMinimum,
    GapManufacturer,
    GapFirst,
    GapLast,
    GapRoot,
    SerialFromFirst,
    SerialToLast,

    CommittedKey,
    CommitmentMatches,
    TagKey,
    TagFleet,
    TagRound,
    TagVerifier,
    TagMatches,

    DistinctX,
    ChordSlope,
    SecondSlope,
    TangentSlope,
    OnCurve,

    AttestationKey,
    AttestationProof,
    PointOfTag,
    WrappedClaim,

    ChildProof,
    ChildCircuitDigest,
    ChildCap,
    IsMergeBoolean,
    ChildKey,
    SameContext,
    SameMergeKey,
    MergedClaim,
}

impl Rule {
    pub fn connect<const N: usize>(self, builder: &mut Builder, left: [Target; N], right: [Target; N]) {
        if self.applies() {
            builder.connect_array(left, right);
        }
    }
}

/// `forgeries::weakening` has the versions that can leave a rule out.
#[cfg(not(test))]
impl Rule {
    pub fn applies(self) -> bool {
        true
    }

    /// Marks that what follows must use these very targets, and not values of the prover's choice.
    pub fn bind<T: AsMut<[Target]>>(self, _: &mut Builder, targets: T) -> T {
        targets
    }
}
