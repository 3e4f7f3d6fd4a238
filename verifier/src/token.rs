//! Verdicts as signed EAT Attestation Results (EAR), for a relying party that did not make the call.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use shoal_attest::{Error, Result};
use shoal_proto::verifier::v1::finding::Details;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{Appraisal, Finding};
use zeroize::Zeroizing;

use crate::pem::Pem;
use crate::schemes::{Nonce, Scheme};
use crate::{Verdict, verdict_name};

/// That of draft-ietf-rats-ear-04.
const PROFILE: &str = "tag:ietf.org,2026:rats/ear#04";
/// For every verdict but a round's that still holds, which lasts until it goes stale.
const LIFETIME: Duration = Duration::from_secs(300);

pub struct Signer {
    key: EncodingKey,
}

impl Signer {
    pub fn read(path: &Path) -> Result<Self> {
        let key = EncodingKey::from_ec_der(Zeroizing::new(Pem::read(path)?.key()?).secret_der());
        let trial = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &json!({}), &key);
        trial.map(|_| Self { key }).map_err(|_| Error::malformed("is not a P-256 key in PKCS #8").in_file(path))
    }

    /// `bundle` is the digest of a bundle that the caller sent. A round's own result has none.
    pub(crate) fn of_appraisal(
        &self,
        appraisal: &Appraisal,
        fleet: &[u8],
        expected: u64,
        bundle: Option<String>,
    ) -> String {
        // Readers of these tokens hold numbers in 64 bits with a sign.
        let number = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
        let mut claims = json!({
            "fleet": hex::encode(fleet),
            "round": number(appraisal.round),
            "policy": number(appraisal.policy),
            "context": appraisal.context,
            "devices": number(appraisal.devices),
            "expected": number(expected),
        });
        if let Some(digest) = bundle {
            claims["bundle-sha256"] = digest.into();
        }
        let holds = matches!(appraisal.verdict(), Verdict::Valid | Verdict::TooFew);
        let expires = appraisal.fresh_until.parse().ok().filter(|_| holds);
        self.sign("swarm", appraisal.verdict(), claims, expires, None)
    }

    pub(crate) fn of_finding(&self, finding: &Finding, evidence: &Evidence, nonce: Option<&Nonce>) -> String {
        let files = match evidence {
            Evidence::Groth16(files) => vec![("proof-sha256", Some(&files.proof))],
            Evidence::Epid(files) => {
                vec![("signature-sha256", Some(&files.signature)), ("message-sha256", Some(&files.message))]
            }
            Evidence::Reflow(files) => vec![
                ("seal-sha256", files.seal.as_ref()),
                ("signature-sha256", files.signature.as_ref()),
                ("passport-sha256", files.passport.as_ref()),
            ],
        };
        let mut claims = json!({ "anchor": finding.anchor, "trusted": finding.trusted, "fresh": finding.fresh });
        for (name, file) in files.into_iter().filter_map(|(name, file)| Some((name, file?))) {
            claims[name] = digest(file).into();
        }
        match &finding.details {
            Some(Details::Groth16(proof)) => claims["public-inputs"] = json!(proof.public_inputs),
            Some(Details::Epid(signature)) => claims["group"] = json!(signature.group),
            Some(Details::Reflow(object)) => claims["identity"] = json!(object.identity),
            None => {}
        }
        self.sign(Scheme::of(evidence).name(), finding.verdict(), claims, None, nonce.filter(|_| finding.fresh))
    }

    fn sign(
        &self,
        scheme: &str,
        verdict: Verdict,
        mut claims: Value,
        expires: Option<Timestamp>,
        nonce: Option<&Nonce>,
    ) -> String {
        claims["verdict"] = verdict_name(verdict).into();
        let now = Timestamp::now();
        let mut token = json!({
            "eat_profile": PROFILE,
            "iat": now.as_second(),
            "exp": expires.unwrap_or(now + LIFETIME).as_second(),
            "ear_verifier_id": { "developer": "Shoal", "build": concat!("shoal ", env!("CARGO_PKG_VERSION")) },
            "submods": { scheme: { "ear_status": status_of(verdict), "ear_verifier_claims": claims } },
        });
        if let Some(nonce) = nonce {
            token["eat_nonce"] = BASE64_URL_SAFE_NO_PAD.encode(nonce).into();
        }
        let signed = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &token, &self.key);
        signed.expect("the key was tried when it was read")
    }
}

fn status_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Valid => "affirming",
        Verdict::TooFew => "warning",
        // These say nothing of the attester, for or against.
        Verdict::Stale | Verdict::Unauthenticated | Verdict::Malformed | Verdict::Error | Verdict::Unspecified => {
            "none"
        }
        Verdict::Invalid
        | Verdict::RevokedGroup
        | Verdict::RevokedKey
        | Verdict::RevokedSignature
        | Verdict::RevokedVerifier => "contraindicated",
    }
}

pub(crate) fn digest(file: &[u8]) -> String {
    hex::encode(Sha256::digest(file))
}
