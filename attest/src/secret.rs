use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::Result;
use crate::format::fixed;

/// 256 secret bits, wiped on drop and kept out of debug output.
#[derive(Clone, ZeroizeOnDrop)]
pub struct Secret([u8; 32]);

impl Secret {
    pub fn random() -> Self {
        Self(rand::random())
    }

    /// Takes over a decoded field, and wipes it.
    pub fn from_field(field: Vec<u8>, name: &str) -> Result<Self> {
        fixed(&Zeroizing::new(field), name).map(Self)
    }

    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// A pseudorandom function under this key, for one purpose.
    pub fn prf(&self, purpose: &str) -> Prf {
        let mut mac = Hmac::new_from_slice(&self.0).expect("HMAC takes keys of any length");
        mac.update(purpose.as_bytes());
        mac.update(&[0]);
        Prf(mac)
    }
}

impl From<[u8; 32]> for Secret {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// HMAC-SHA-256 over a purpose, a zero byte and the inputs. The key is absorbed once, for many evaluations.
pub struct Prf(Hmac<Sha256>);

impl Prf {
    pub fn evaluate(&self, inputs: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.0.clone();
        inputs.iter().for_each(|input| mac.update(input));
        mac.finalize().into_bytes().into()
    }
}
