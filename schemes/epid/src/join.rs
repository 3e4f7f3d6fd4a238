//! Joining a group: the member proves that it knows a secret, and gets a credential for it without showing it.

use rand::CryptoRng;

use crate::encoding::{Reader, SecretBytes};
use crate::error::{Error, ErrorKind::Invalid};
use crate::group::{Form, Group};
use crate::math::{Encoding, G1, Multiples, PointBytes, Public, Scalar, Secret, linear_combination, random_scalar};
use crate::member::Member;

const ORDINARY_REQUEST_BYTES: usize = 128;
const SPLIT_REQUEST_BYTES: usize = 196;
const CREDENTIAL_BYTES: usize = 112;
const SECRET_LABEL: &str = "shoal epid join secret 1\n";

/// The issuer's first message.
pub fn join_nonce(rng: &mut impl CryptoRng) -> [u8; 32] {
    let mut nonce = [0; 32];
    rng.fill_bytes(&mut nonce);
    nonce
}

#[derive(Debug)]
pub struct PendingJoin {
    /// For the issuer.
    pub request: Vec<u8>,
    /// For the member to keep until [`complete_join`].
    pub secret: SecretBytes,
}

/// Picks a member's secret and answers the issuer's nonce.
pub fn request_join(group: &Group, form: Form, nonce: &[u8], rng: &mut impl CryptoRng) -> Result<PendingJoin, Error> {
    let nonce = read_nonce(nonce)?;
    let base = &group.form(form).secret_base;
    let (secret, mask) = (random_scalar(rng), random_scalar(rng));
    let commitment = base.times::<Secret>(&secret).encode();
    let challenge = challenge(group, form, &commitment, base.times::<Secret>(&mask), nonce);
    let split_nonce = form.draw_nonce(rng);
    let response = *mask + group.hash().working_challenge(&challenge, split_nonce.as_ref()) * *secret;

    let mut request = [&commitment[..], &challenge.encode(), &response.encode()].concat();
    if let Some(split_nonce) = split_nonce {
        request.extend(split_nonce);
        request.extend(split_base_hint(group));
    }
    Ok(PendingJoin { request, secret: SecretBytes::new(&[SECRET_LABEL.as_bytes(), &group.id().0], &[&secret]) })
}

/// Checks the issuer's credential against the secret of a [`PendingJoin`], and returns the member key.
pub fn complete_join(group: &Group, secret: &[u8], credential: &[u8]) -> Result<SecretBytes, Error> {
    let mut secret = Reader::labelled("join secret", secret, SECRET_LABEL, 48)?;
    group.expect_id(&mut secret)?;
    let credential = Reader::sized("credential", credential, &[CREDENTIAL_BYTES])?;
    Ok(Member::from_credential(group, credential, |_| secret.secret_scalar("f"))?.to_file())
}

/// Returns the member's commitment to its secret.
pub(crate) fn check_request(group: &Group, nonce: &[u8], request: &[u8]) -> Result<G1, Error> {
    let nonce = read_nonce(nonce)?;
    Reader::sized("join request", request, &[ORDINARY_REQUEST_BYTES, SPLIT_REQUEST_BYTES])?;
    let form = if request.len() == SPLIT_REQUEST_BYTES { Form::Split } else { Form::Ordinary };

    let mut reader = Reader::new(Invalid, "join request", request);
    let (commitment, commitment_bytes) = reader.point_other_than_identity("F")?;
    let (claimed, response) = (reader.scalar("c")?, reader.scalar("s")?);
    let working = group.hash().working_challenge(&claimed, form.read_nonce(&mut reader)?);
    if form == Form::Split && reader.rest() != split_base_hint(group) {
        return Err(reader.fault("i and y", "are not those of this group key and hash"));
    }
    let masked = linear_combination::<Public, _>([
        (&group.form(form).secret_base, &response),
        (&Multiples::new(commitment), &-working),
    ]);
    if challenge(group, form, commitment_bytes, masked, nonce) != claimed {
        return Err(
            reader.fault("c", "does not match: the request is for another nonce, group or hash, or was changed")
        );
    }
    Ok(commitment)
}

fn read_nonce(nonce: &[u8]) -> Result<&[u8; 32], Error> {
    Reader::sized("join nonce", nonce, &[32])?.bytes("NI")
}

fn challenge(group: &Group, form: Form, commitment: &PointBytes, masked: G1, nonce: &[u8; 32]) -> Scalar {
    group.hash().to_scalar(&[&group.form(form).preamble, commitment, &masked.encode(), nonce])
}

/// The counter and the y coordinate from which a TPM rebuilds the split form's base.
fn split_base_hint(group: &Group) -> Vec<u8> {
    let base = group.form(Form::Split).secret_base.point().encode();
    [&group.split_counter().to_be_bytes(), &base[32..]].concat()
}
