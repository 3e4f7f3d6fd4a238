//! The public areas of the two keys, on which the manufacturer and the TPM must agree to the byte.

use tpm2_protocol::basic::TpmUint16;
use tpm2_protocol::constant::TPM_MAX_COMMAND_SIZE;
use tpm2_protocol::data::{
    TpmAlgId, TpmEccCurve, TpmaObject, TpmlPcrSelection, TpmsEccParms, TpmsEccPoint, TpmsKeyedhashParms,
    TpmsPcrSelection, TpmsSchemeHash, TpmtKeyedhashScheme, TpmtPublic, TpmtSymDef, TpmuKeyedhashScheme, TpmuPublicId,
    TpmuPublicParms, TpmuSymKeyBits, TpmuSymMode,
};
use tpm2_protocol::{TpmMarshal, TpmResult, TpmWriter};

/// A P-256 storage key that only its policy opens. The TPM derives the same key from this template until its owner
/// hierarchy is cleared, and another key from any other template.
pub fn storage_key(auth_policy: &[u8]) -> TpmResult<TpmtPublic> {
    let symmetric = TpmtSymDef {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(TpmUint16::new(128)),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    };
    Ok(TpmtPublic {
        object_type: TpmAlgId::Ecc,
        name_alg: TpmAlgId::Sha256,
        object_attributes: TpmaObject::FIXED_TPM
            | TpmaObject::FIXED_PARENT
            | TpmaObject::SENSITIVE_DATA_ORIGIN
            | TpmaObject::ADMIN_WITH_POLICY
            | TpmaObject::NO_DA
            | TpmaObject::RESTRICTED
            | TpmaObject::DECRYPT,
        auth_policy: auth_policy.try_into()?,
        parameters: TpmuPublicParms::Ecc(TpmsEccParms {
            symmetric,
            scheme: Default::default(),
            curve_id: TpmEccCurve::NistP256,
            kdf: Default::default(),
        }),
        unique: TpmuPublicId::Ecc(TpmsEccPoint::default()),
    })
}

/// An HMAC key that only its policy opens: `userWithAuth` is clear and `adminWithPolicy` set, so no password does.
/// With `noDA`, a power cut does not count towards the TPM's lockout.
pub fn hmac_key(auth_policy: &[u8], unique: &[u8]) -> TpmResult<TpmtPublic> {
    let details = TpmuKeyedhashScheme::Hmac(TpmsSchemeHash { hash_alg: TpmAlgId::Sha256 });
    let scheme = TpmtKeyedhashScheme { scheme: TpmAlgId::Hmac, details };
    Ok(TpmtPublic {
        object_type: TpmAlgId::KeyedHash,
        name_alg: TpmAlgId::Sha256,
        object_attributes: TpmaObject::SIGN_ENCRYPT | TpmaObject::ADMIN_WITH_POLICY | TpmaObject::NO_DA,
        auth_policy: auth_policy.try_into()?,
        parameters: TpmuPublicParms::KeyedHash(TpmsKeyedhashParms { scheme }),
        unique: TpmuPublicId::KeyedHash(unique.try_into()?),
    })
}

/// The PCRs of the SHA-256 bank whose bits are set.
pub fn pcr_selection(bits: u32) -> TpmResult<TpmlPcrSelection> {
    let mut list = TpmlPcrSelection::new();
    list.try_push(TpmsPcrSelection { hash: TpmAlgId::Sha256, pcr_select: bits.to_le_bytes()[..3].try_into()? })?;
    Ok(list)
}

pub fn marshal(value: &impl TpmMarshal) -> TpmResult<Vec<u8>> {
    written(|writer| value.marshal(writer))
}

pub fn written(write: impl FnOnce(&mut TpmWriter) -> TpmResult<()>) -> TpmResult<Vec<u8>> {
    let mut bytes = vec![0; TPM_MAX_COMMAND_SIZE];
    let mut writer = TpmWriter::new(&mut bytes);
    write(&mut writer)?;
    let length = writer.len();
    bytes.truncate(length);
    Ok(bytes)
}
