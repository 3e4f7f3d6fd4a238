//! The identity of a document: a point that Zenroom derives from its flattened keys and values.

use std::fmt;
use std::io::{self, Read};
use std::str::FromStr;

use blstrs::G1Affine;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::curve::{finite_sum, hash_to_g1};
use crate::encoding::{Encoded, decode_all};
use crate::error::check_limit;
use crate::json::{Node, Shape};
use crate::{Error, MAX_DOCUMENT_BYTES, MAX_LIST, number};

const MAX_WARNINGS: usize = 10;

/// The identity of a document, a passport's parent or its creator. It is printed and parsed in base64.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity(pub(crate) G1Affine);

/// A document, or a collection of them, reduced to its identity.
#[derive(Clone, Debug)]
pub struct Document {
    identity: Identity,
    warnings: Vec<String>,
}

impl Document {
    /// Reads a JSON object, array or string, exactly as written: `1700000001` and `1700000001.0` differ.
    pub fn from_json(file: &[u8]) -> Result<Self, Error> {
        Self::from_files(&[file])
    }

    /// Reads a collection, whose identity is the sum of its members' identities.
    pub fn from_files(files: &[impl AsRef<[u8]>]) -> Result<Self, Error> {
        let files: Vec<_> = files.iter().map(AsRef::as_ref).enumerate().collect();
        check_limit("document", files.len(), MAX_LIST, "files")?;
        check_limit("document", files.iter().map(|(_, file)| file.len()).sum(), MAX_DOCUMENT_BYTES, "bytes")?;
        let members = decode_all(&files, |&(index, file)| match files.len() {
            1 => Self::read(file, "document"),
            _ => Self::read(file, &format!("document {}", index + 1)),
        })?;
        let identity = finite_sum(members.iter().map(|member| member.identity.0));
        Ok(Self {
            identity: Identity(identity.ok_or_else(|| Error::malformed("document", "is missing"))?),
            warnings: members.into_iter().flat_map(|member| member.warnings).take(MAX_WARNINGS).collect(),
        })
    }

    /// A document that holds the SHA-256 of any bytes. Sealing it binds them exactly, as an identity alone does not.
    pub fn digest_json(mut content: impl Read) -> io::Result<String> {
        let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        while let length @ 1.. = content.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        Ok(json!({ "sha256": hex::encode(hash.finalize()) }).to_string())
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The first few numbers that lose digits on their way into the identity.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn read(file: &[u8], name: &str) -> Result<Self, Error> {
        let root = Node::parse(file, name)?;
        let mut flat = Flattened::default();
        let message = match root.shape() {
            Shape::Text => without_nul(&root.text()?, &root)?.to_vec(),
            Shape::Object | Shape::Array => {
                flat.add("", &root)?;
                [b"K", &flat.names[..], &[0], &flat.values].concat()
            }
            _ => return Err(root.error("is not a JSON object, array or string")),
        };
        Ok(Self { identity: Identity(hash_to_g1(&message)), warnings: flat.warnings })
    }
}

/// The keys and the values of all leaves, each run together with no separators.
#[derive(Default)]
struct Flattened {
    names: Vec<u8>,
    values: Vec<u8>,
    warnings: Vec<String>,
}

impl Flattened {
    fn add(&mut self, key: &str, node: &Node) -> Result<(), Error> {
        let key = without_nul(key, node)?;
        match node.shape() {
            Shape::Object => {
                let mut members = node.object()?.members;
                members.iter_mut().for_each(|(key, _)| *key = key.replace(' ', "_"));
                members.sort_by(|left, right| left.0.cmp(&right.0));
                if let Some(pair) = members.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                    return Err(pair[0].1.error("has the same key as another member once spaces become underscores"));
                }
                members.iter().try_for_each(|(key, member)| self.add(key, member))?;
            }
            Shape::Array => node
                .items()?
                .zip(1..)
                .try_for_each(|(item, position): (_, usize)| self.add(&position.to_string(), &item))?,
            Shape::Text => {
                self.names.extend(key);
                self.values.extend(without_nul(&node.text()?, node)?);
            }
            Shape::Number => {
                let number = number::encode(node.literal()).map_err(|cause| node.error(cause))?;
                self.names.extend(key);
                self.values.extend(number.bytes);
                if let Some(rounded) = number.rounded_to.filter(|_| self.warnings.len() < MAX_WARNINGS) {
                    self.warnings.push(format!(
                        "{}: the identity covers this number only as {rounded}; a string would keep every digit",
                        node.path()
                    ));
                }
            }
            Shape::Boolean => self.names.extend(key.iter().chain(node.literal().as_bytes())),
            Shape::Null => {}
        }
        Ok(())
    }
}

fn without_nul<'a>(text: &'a str, node: &Node) -> Result<&'a [u8], Error> {
    if text.contains('\0') {
        return Err(node.error("contains U+0000, where Zenroom would cut the text short"));
    }
    Ok(text.as_bytes())
}

impl Identity {
    /// The file that Zenroom loads as a `reflow identity`.
    pub fn to_json(self) -> String {
        json!({ "reflow_identity": self.to_string() }).to_string()
    }
}

impl FromStr for Identity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        G1Affine::from_base64(text).map(Self).map_err(|flaw| Error::malformed("identity", flaw))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.to_base64())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Identity({self})")
    }
}
