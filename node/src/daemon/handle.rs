//! A bundle as the state machine sees it.

use std::sync::{Arc, OnceLock};

use prost::Message;
use shoal_attest::backend::Part;
use shoal_attest::bundle::{Bundle, UnverifiedBundle};
use shoal_attest::statement::Statement;
use shoal_attest::{Error, Result, format};
use shoal_proto::wire::v1::Parts;
use shoal_swarm::TagSet;

#[derive(Clone)]
pub struct Handle(Arc<Contents>);

struct Contents {
    tags: TagSet,
    parts: Parts,
    /// Only this can be merged or reported, so a slip in the state machine cannot pass on an unchecked proof.
    verified: OnceLock<Bundle>,
}

impl Handle {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let parts: Parts = format::decode_body(bytes, "bundle")?;
        let tags = parts.parts.iter().flat_map(|part| part.tags.as_chunks().0).copied();
        let tags = TagSet::new(tags).map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(Self(Arc::new(Contents { tags, parts, verified: OnceLock::new() })))
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.parts.encode_to_vec()
    }

    pub fn verify(&self, statement: &Arc<Statement>) -> Result<()> {
        let bundle = UnverifiedBundle::from_parts(statement.clone(), self.0.parts.parts.clone())?.verify()?;
        self.0.verified.get_or_init(|| bundle);
        Ok(())
    }

    pub fn verified(&self) -> Result<&Bundle> {
        self.0.verified.get().ok_or_else(|| Error::invalid("the bundle has not been verified"))
    }
}

impl From<Bundle> for Handle {
    fn from(bundle: Bundle) -> Self {
        let tags = TagSet::new(bundle.tags().iter().copied()).expect("a bundle's tags are distinct");
        let parts = Parts { parts: bundle.parts().iter().map(Part::to_proto).collect() };
        Self(Arc::new(Contents { tags, parts, verified: bundle.into() }))
    }
}

impl shoal_swarm::Bundle for Handle {
    fn tags(&self) -> &TagSet {
        &self.0.tags
    }

    fn is_mergeable(&self) -> bool {
        self.0.parts.parts.len() == 1
    }
}
