//! Setting up a group and giving out its credentials.

use std::fmt;

use rand::CryptoRng;
use zeroize::Zeroizing;

use crate::ca::{CaKey, FileType};
use crate::encoding::{Reader, SecretBytes};
use crate::error::{Error, ErrorKind};
use crate::group::{Form, Group, GroupId};
use crate::join::check_request;
use crate::math::{Field, G1, G2, Multiples, PointBytes, Scalar, Secret, random_scalar};
use crate::member::expand_seed;

const KEY_BYTES: usize = 48;

/// The two files of a new group.
#[derive(Debug)]
pub struct NewGroup {
    /// The public key, signed by the CA.
    pub group: Vec<u8>,
    pub issuer_key: SecretBytes,
}

pub fn create_group(ca: &CaKey, id: GroupId, rng: &mut impl CryptoRng) -> Result<NewGroup, Error> {
    id.hash()?;
    let generator = Multiples::new(G1::GENERATOR);
    let bases = [(); 2].map(|()| generator.times::<Secret>(&random_scalar(rng)).encode());
    let secret = random_scalar(rng);
    let body = [&id.0, bases.as_flattened(), &public_key(&secret).encode()].concat();
    Ok(NewGroup { group: ca.seal(FileType::Group, &body), issuer_key: SecretBytes::new(&[&id.0], &[&secret]) })
}

fn public_key(secret: &Scalar) -> G2 {
    G2::GENERATOR.times_integer(&Zeroizing::new(secret.retrieve()))
}

/// The holder of a group's issuing key, which is wiped on drop.
pub struct Issuer {
    group: Group,
    secret: Zeroizing<Scalar>,
}

impl Issuer {
    pub fn read(group: &Group, issuer_key: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::sized("issuer key", issuer_key, &[KEY_BYTES])?;
        group.expect_id(&mut reader)?;
        let secret = reader.secret_scalar("gamma")?;
        if public_key(&secret) != group.issuer_point() {
            return Err(ErrorKind::Invalid.at("issuer key gamma", "is not the secret of this group key"));
        }
        Ok(Self { group: group.clone(), secret })
    }

    /// Checks a join request of either form, and returns the member's credential.
    ///
    /// `nonce` is the one sent to that member. The caller uses each nonce once, and decides who may join.
    pub fn admit(&self, nonce: &[u8], request: &[u8], rng: &mut impl CryptoRng) -> Result<SecretBytes, Error> {
        let commitment = check_request(&self.group, nonce, request)?;
        loop {
            let exponent = random_scalar(rng);
            if let Some(credential) = self.certify(commitment, &exponent) {
                return Ok(SecretBytes::new(&[&self.group.id().0, &*credential], &[&exponent]));
            }
        }
    }

    /// Makes a whole member key of the ordinary form, in 80 bytes. Unlike a join, this shows the issuer the secret.
    pub fn issue_compressed_key(&self, rng: &mut impl CryptoRng) -> SecretBytes {
        let mut seed = Zeroizing::new([0; 32]);
        loop {
            rng.fill_bytes(&mut *seed);
            let [exponent, secret] = expand_seed(&seed);
            let commitment = self.group.form(Form::Ordinary).secret_base.times::<Secret>(&secret);
            if let Some(credential) = self.certify(commitment, &exponent) {
                return SecretBytes::new(&[&self.group.id().0, &credential[..32], &*seed], &[]);
            }
        }
    }

    /// Fails for the one exponent that cancels the issuing key.
    fn certify(&self, commitment: G1, exponent: &Scalar) -> Option<Zeroizing<PointBytes>> {
        let root = Zeroizing::new((*exponent + *self.secret).inverse());
        let credential = Multiples::new(G1::GENERATOR + commitment).times::<Secret>(&root);
        (!root.equals_zero().to_bool()).then(|| Zeroizing::new(credential.encode()))
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Issuer").field("group", &self.group).finish_non_exhaustive()
    }
}
