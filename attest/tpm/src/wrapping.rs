//! The manufacturer's side: a key wrapped as TPM2_Duplicate would wrap it, with an outer wrapper only.
//!
//! The steps are those of the TPM 2.0 Library, Part 1, under "Protected Storage" and "Duplication".

use aes::Aes128;
use aes::cipher::KeyIvInit;
use ring::agreement::{self, ECDH_P256, EphemeralPrivateKey, UnparsedPublicKey};
use ring::hmac;
use ring::rand::SystemRandom;
use shoal_attest::component::tpm::Pcrs;
use shoal_attest::{Error, Result, Secret};
use shoal_proto::store::v1::WrappedKey;
use tpm2_protocol::TpmResult;
use tpm2_protocol::data::{Tpm2bDigest, Tpm2bSensitive, TpmAlgId, TpmsEccPoint, TpmtSensitive, TpmuSensitiveComposite};
use zeroize::Zeroizing;

use crate::objects::{hmac_key, marshal};
use crate::policy::{self, sha256};

/// Wraps `key` for the TPM whose storage key is this uncompressed P-256 point.
pub fn wrap(storage_key: &[u8], key: &Secret, pcrs: Pcrs) -> Result<WrappedKey> {
    let no_randomness = |_| Error::usage("the system gives no random numbers");
    let ephemeral = EphemeralPrivateKey::generate(&ECDH_P256, &SystemRandom::new()).map_err(no_randomness)?;
    let ephemeral_point = ephemeral.compute_public_key().map_err(no_randomness)?;
    let (x, y) = ephemeral_point.as_ref()[1..].split_at(32);
    // KDFe, of which one block is enough.
    let derive =
        |shared: &[u8]| Secret::from(sha256(&[&1u32.to_be_bytes(), shared, b"DUPLICATE\0", x, &storage_key[1..33]]));
    let seed = agreement::agree_ephemeral(ephemeral, &UnparsedPublicKey::new(&ECDH_P256, storage_key), derive)
        .map_err(|_| Error::malformed("the TPM's key is not a P-256 point, as `shoal device tpm-key` prints it"))?;
    Ok(wrap_under(&seed, [x, y], key, pcrs).expect("every field has a fixed size that fits"))
}

fn wrap_under(seed: &Secret, [x, y]: [&[u8]; 2], key: &Secret, pcrs: Pcrs) -> TpmResult<WrappedKey> {
    let (auth_policy, obfuscation) = (policy::of_hmac_key(pcrs)?, Secret::random());
    let unique = sha256(&[obfuscation.expose(), key.expose()]);
    let public_digest = sha256(&[&marshal(&hmac_key(&auth_policy, &unique)?)?]);
    let name = [&marshal(&TpmAlgId::Sha256)?[..], &public_digest].concat();

    let mut sensitive = marshal(&Tpm2bSensitive::from(TpmtSensitive {
        sensitive_type: TpmAlgId::KeyedHash,
        auth_value: Default::default(),
        seed_value: obfuscation.expose()[..].try_into()?,
        sensitive: TpmuSensitiveComposite::Bits(key.expose()[..].try_into()?),
    }))?;
    cfb_mode::Encryptor::<Aes128>::new_from_slices(&derive_key(seed, b"STORAGE\0", &name, 128), &[0; 16])
        .expect("the key and the IV have 128 bits")
        .encrypt(&mut sensitive);
    let integrity = mac(&derive_key(seed, b"INTEGRITY\0", &[], 256), &[&sensitive, &name]);
    Ok(WrappedKey {
        pcr_selection: pcrs.selection,
        auth_policy: auth_policy.into(),
        unique: unique.into(),
        duplicate: [marshal(&Tpm2bDigest::try_from(integrity.as_ref())?)?, sensitive].concat(),
        encrypted_seed: marshal(&TpmsEccPoint { x: x.try_into()?, y: y.try_into()? })?,
    })
}

/// KDFa, for at most 256 bits.
fn derive_key(seed: &Secret, label: &[u8], context: &[u8], bits: u32) -> Zeroizing<Vec<u8>> {
    let block = mac(seed.expose(), &[&1u32.to_be_bytes(), label, context, &bits.to_be_bytes()]);
    Zeroizing::new(block.as_ref()[..bits as usize / 8].into())
}

fn mac(key: &[u8], inputs: &[&[u8]]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &inputs.concat())
}
