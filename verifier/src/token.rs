//! Verdicts as signed EAT Attestation Results (EAR), for a relying party that did not make the call.

use std::path::Path;
use std::time::Duration;

use ear::{Algorithm, Ear, RawValue, TrustTier, VerifierID};
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use shoal_attest::{Error, Result};
use shoal_proto::verifier::v1::finding::Details;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{Appraisal, Finding};
use zeroize::Zeroizing;

use crate::schemes::{Nonce, Scheme};
use crate::{Verdict, tls, verdict_name};

/// For every verdict but a round's that still holds, which lasts until it goes stale.
const LIFETIME: Duration = Duration::from_secs(300);

type Claims = Vec<(&'static str, RawValue)>;

pub struct Signer {
    key: Zeroizing<Vec<u8>>,
}

impl Signer {
    pub fn read(path: &Path) -> Result<Self> {
        let signer = Self { key: Zeroizing::new(tls::read_key(path)?.secret_der().to_vec()) };
        let trial = signer.sign("trial", Verdict::Unspecified, Claims::new(), None, None);
        trial.map_err(|_| Error::malformed("is not a P-256 key in PKCS #8").in_file(path))?;
        Ok(signer)
    }

    /// `bundle` is the digest of a bundle that the caller sent. A round's own result has none.
    pub(crate) fn of_appraisal(
        &self,
        appraisal: &Appraisal,
        fleet: &[u8],
        expected: u64,
        bundle: Option<String>,
    ) -> String {
        let number = |value: u64| RawValue::Integer(value.try_into().unwrap_or(i64::MAX));
        let mut claims = vec![
            ("fleet", text(hex::encode(fleet))),
            ("round", number(appraisal.round)),
            ("policy", number(appraisal.policy)),
            ("context", text(&appraisal.context)),
            ("devices", number(appraisal.devices)),
            ("expected", number(expected)),
        ];
        claims.extend(bundle.map(|digest| ("bundle-sha256", text(digest))));
        let holds = matches!(appraisal.verdict(), Verdict::Valid | Verdict::TooFew);
        let expires = appraisal.fresh_until.parse().ok().filter(|_| holds);
        or_nothing(self.sign("swarm", appraisal.verdict(), claims, expires, None))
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
        let mut claims = vec![
            ("anchor", text(&finding.anchor)),
            ("trusted", RawValue::Bool(finding.trusted)),
            ("fresh", RawValue::Bool(finding.fresh)),
        ];
        claims.extend(files.into_iter().filter_map(|(name, file)| Some((name, text(digest(file?))))));
        claims.extend(finding.details.as_ref().map(|details| match details {
            Details::Groth16(proof) => {
                ("public-inputs", RawValue::Array(proof.public_inputs.iter().map(text).collect()))
            }
            Details::Epid(signature) => ("group", text(&signature.group)),
            Details::Reflow(object) => ("identity", text(&object.identity)),
        }));
        or_nothing(self.sign(
            Scheme::of(evidence).name(),
            finding.verdict(),
            claims,
            None,
            nonce.filter(|_| finding.fresh),
        ))
    }

    fn sign(
        &self,
        scheme: &str,
        verdict: Verdict,
        mut claims: Claims,
        expires: Option<Timestamp>,
        nonce: Option<&Nonce>,
    ) -> Result<String, ear::Error> {
        claims.push(("verdict", text(verdict_name(verdict))));
        let status = match verdict {
            Verdict::Valid => TrustTier::Affirming,
            Verdict::TooFew => TrustTier::Warning,
            // These say nothing of the attester, for or against.
            Verdict::Stale | Verdict::Unauthenticated | Verdict::Malformed | Verdict::Unspecified => TrustTier::None,
            _ => TrustTier::Contraindicated,
        };
        let verifier_claims = claims.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let token = Ear {
            profile: ear::EAR_PROFILE.to_owned(),
            exp: Some(expires.unwrap_or_else(|| Timestamp::now() + LIFETIME).as_second()),
            vid: VerifierID {
                build: concat!("shoal ", env!("CARGO_PKG_VERSION")).to_owned(),
                developer: "Shoal".to_owned(),
            },
            submods: [(scheme.to_owned(), ear::Appraisal { status, verifier_claims, ..ear::Appraisal::new() })].into(),
            nonce: nonce.map(|nonce| nonce.as_slice().try_into()).transpose()?,
            ..Ear::new()
        };
        token.sign_jwk_der(Algorithm::ES256, &self.key)
    }
}

pub(crate) fn digest(file: &[u8]) -> String {
    hex::encode(Sha256::digest(file))
}

fn text(value: impl Into<String>) -> RawValue {
    RawValue::String(value.into())
}

/// The key was tried when it was read, so this fails only for a result that went stale a moment ago.
fn or_nothing(token: Result<String, ear::Error>) -> String {
    token.inspect_err(|cause| tracing::warn!("a verdict goes out without its token: {cause}")).unwrap_or_default()
}
