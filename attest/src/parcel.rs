//! A credential on its way to a device, and the notice by which boards offer such parcels to the swarm.
//!
//! The key of a parcel derives from the device's network key, which only the device and its manufacturer know. Nothing
//! in a parcel or its label shows anyone else which device it is for, or that two parcels are for the same one.

use std::path::Path;

use prost::Message;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use shoal_proto::store::v1 as proto;

use crate::credential::Credential;
use crate::format::{self, concatenated, decode_body, fixed, required};
use crate::hashing::sha256;
use crate::membership::{Member, Membership, Role};
use crate::signing::{self, Purpose};
use crate::{Error, Fleet, Result, Secret};

pub const EXTENSION: &str = "parcel";

/// The most parcels that a notice lists, and so that a board holds.
pub const MAX_LISTED: usize = 100_000;

const DIGEST_BYTES: usize = 12;
const HINT_BYTES: usize = 4;

/// A digest of a parcel, against which any relay can check it, followed by the hint for its device.
pub type Label = [u8; DIGEST_BYTES + HINT_BYTES];

/// What a device gets for one firmware version.
pub struct Delivery {
    pub credential: Credential,
    pub wrapped_key: Option<proto::WrappedKey>,
}

#[derive(Clone)]
pub struct Parcel {
    nonce: [u8; NONCE_LEN],
    ciphertext: Vec<u8>,
    label: Label,
}

impl Parcel {
    pub fn label(&self) -> Label {
        self.label
    }

    pub fn size(&self) -> usize {
        self.ciphertext.len()
    }

    pub fn read(path: &Path) -> Result<Self> {
        format::read_as(path, Self::from_proto)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        format::replace(path, &self.to_proto())
    }

    pub fn from_proto(parcel: proto::Parcel) -> Result<Self> {
        let hint = fixed(&parcel.hint, "parcel's hint")?;
        Ok(Self::new(fixed(&parcel.nonce, "parcel's nonce")?, parcel.ciphertext, |_| hint))
    }

    pub fn to_proto(&self) -> proto::Parcel {
        let hint = self.label[DIGEST_BYTES..].into();
        proto::Parcel { nonce: self.nonce.into(), ciphertext: self.ciphertext.clone(), hint }
    }

    fn new(nonce: [u8; NONCE_LEN], ciphertext: Vec<u8>, hint: impl FnOnce(&[u8]) -> [u8; HINT_BYTES]) -> Self {
        let mut label: Label = prefix(sha256("parcel", &[&nonce, &ciphertext]));
        let hint = hint(&label[..DIGEST_BYTES]);
        label[DIGEST_BYTES..].copy_from_slice(&hint);
        Self { nonce, ciphertext, label }
    }
}

/// Seals and opens the parcels of one device.
pub struct ParcelKey(Secret);

impl ParcelKey {
    pub fn new(fleet: &Fleet, network_secret: &Secret) -> Self {
        Self(network_secret.prf("shoal v1 parcel key").evaluate(&[fleet.id()]).into())
    }

    /// The nonce derives from the contents, so that a repeated command gives a board no second copy.
    pub fn seal(&self, Delivery { credential, wrapped_key }: Delivery) -> Parcel {
        let mut bytes = proto::Delivery { credential: Some(credential.to_proto()), wrapped_key }.encode_to_vec();
        let nonce = prefix(self.0.prf("nonce").evaluate(&[&bytes]));
        let sealed =
            self.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes);
        sealed.expect("a credential is far below the cipher's limit");
        Parcel::new(nonce, bytes, self.hinter())
    }

    pub fn open(&self, parcel: &Parcel) -> Result<Delivery> {
        let mut bytes = parcel.ciphertext.clone();
        let opened = self.cipher().open_in_place(Nonce::assume_unique_for_key(parcel.nonce), Aad::empty(), &mut bytes);
        let opened = opened.map_err(|_| Error::invalid("the parcel is for another device, or was altered"))?;
        let proto::Delivery { credential, wrapped_key } = decode_body(opened, "parcel")?;
        Ok(Delivery { credential: Credential::from_proto(required(credential, "credential")?)?, wrapped_key })
    }

    /// The labels that are this device's, and one in 2^32 of the others.
    pub fn recognise(&self, labels: &[Label]) -> Vec<Label> {
        let hint = self.hinter();
        labels.iter().filter(|label| hint(&label[..DIGEST_BYTES]) == label[DIGEST_BYTES..]).copied().collect()
    }

    fn hinter(&self) -> impl Fn(&[u8]) -> [u8; HINT_BYTES] {
        let prf = self.0.prf("hint");
        move |digest| prefix(prf.evaluate(&[digest]))
    }

    fn cipher(&self) -> LessSafeKey {
        let key = Secret::from(self.0.prf("cipher").evaluate(&[]));
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, key.expose()).expect("the cipher takes 32-byte keys"))
    }
}

fn prefix<const N: usize>(bytes: [u8; 32]) -> [u8; N] {
    std::array::from_fn(|index| bytes[index])
}

/// The parcels that a board holds, over its checked signature.
pub struct Notice {
    pub board: Member,
    /// Milliseconds since 1970.
    pub issued: u64,
    labels: Vec<Label>,
    signed: proto::Notice,
}

impl Notice {
    /// `labels` are in ascending order.
    pub fn sign(fleet: &Fleet, board: &Membership, issued: u64, labels: &[Label]) -> Result<Self> {
        let body = proto::ParcelList { issued, labels: labels.as_flattened().into() };
        let list = Some(signing::sign(&board.secret, Purpose::Notice, fleet.id(), &body));
        Self::verify(fleet, proto::Notice { certificate: Some(board.certificate.clone()), list })
    }

    pub fn verify(fleet: &Fleet, signed: proto::Notice) -> Result<Self> {
        let board = Member::verify(fleet, required(signed.certificate.as_ref(), "certificate")?)?;
        if board.role != Role::Board {
            return Err(Error::invalid("only a board may give notice of parcels"));
        }
        let list = required(signed.list.as_ref(), "list of parcels")?;
        let list: proto::ParcelList = signing::open(&board.key, Purpose::Notice, fleet.id(), list)?;
        let labels: Vec<Label> = concatenated(&list.labels, "labels")?;
        if labels.len() > MAX_LISTED || !labels.is_sorted() {
            return Err(Error::malformed(format!("a notice lists at most {MAX_LISTED} parcels, in ascending order")));
        }
        Ok(Self { board, issued: list.issued, labels, signed })
    }

    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    pub fn lists(&self, label: &Label) -> bool {
        self.labels.binary_search(label).is_ok()
    }

    pub fn signed(&self) -> &proto::Notice {
        &self.signed
    }
}
