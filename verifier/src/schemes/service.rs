//! The `shoal.verifier.v1.Schemes` service.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use shoal_proto::verifier::v1 as rpc;
use shoal_proto::verifier::v1::fresh_response::Step;
use shoal_proto::verifier::v1::schemes_server::Schemes;
use tonic::{Request, Response, Status, Streaming};

use super::anchors::Anchors;
use super::{Nonce, Scheme, check_batch_size, groth16};
use crate::activity::Activity;
use crate::token::Signer;
use crate::workers::{Caller, Workers};
use crate::{Refusal, Verdict};

#[derive(Clone)]
pub struct SchemeService {
    pub anchors: Arc<Anchors>,
    pub nonce_lifetime: Duration,
    pub workers: Workers,
    pub tokens: Option<Arc<Signer>>,
    pub activity: Arc<Activity>,
}

impl SchemeService {
    async fn check(
        &self,
        items: Vec<rpc::Item>,
        supplied: Option<rpc::Anchor>,
        nonce: Option<Nonce>,
    ) -> Result<Vec<rpc::Finding>, Status> {
        check_batch_size(items.len()).map_err(|refusal| Status::invalid_argument(refusal.reason))?;
        let service = self.clone();
        let job = move |caller: &Caller| {
            let mut findings =
                service.anchors.snapshot().verify(&items, supplied, nonce.as_ref(), &|| caller.is_gone());
            for (finding, item) in findings.iter_mut().zip(&items).take_while(|_| !caller.is_gone()) {
                let Some(evidence) = &item.evidence else { continue };
                service.activity.note_check(Scheme::of(evidence).name(), &finding.anchor, finding.verdict());
                if let Some(tokens) = &service.tokens {
                    finding.token = tokens.of_finding(finding, evidence, nonce.as_ref());
                }
            }
            findings
        };
        self.workers.run_for_caller(job).await
    }

    async fn check_one(&self, request: rpc::VerifyRequest, nonce: Option<Nonce>) -> Result<rpc::Finding, Status> {
        Ok(self.check(vec![request.item.unwrap_or_default()], request.supplied, nonce).await?.remove(0))
    }
}

#[tonic::async_trait]
impl Schemes for SchemeService {
    async fn verify(&self, request: Request<rpc::VerifyRequest>) -> Result<Response<rpc::Finding>, Status> {
        Ok(Response::new(self.check_one(request.into_inner(), None).await?))
    }

    async fn verify_batch(
        &self,
        request: Request<rpc::VerifyBatchRequest>,
    ) -> Result<Response<rpc::VerifyBatchResponse>, Status> {
        let rpc::VerifyBatchRequest { items, supplied } = request.into_inner();
        Ok(Response::new(rpc::VerifyBatchResponse { findings: self.check(items, supplied, None).await? }))
    }

    type VerifyFreshStream = BoxStream<'static, Result<rpc::FreshResponse, Status>>;

    async fn verify_fresh(
        &self,
        request: Request<Streaming<rpc::VerifyRequest>>,
    ) -> Result<Response<Self::VerifyFreshStream>, Status> {
        let (service, mut answers, nonce) = (self.clone(), request.into_inner(), rand::random::<Nonce>());
        let deadline = tokio::time::Instant::now() + self.nonce_lifetime;
        let challenge = rpc::Challenge {
            nonce: nonce.into(),
            nonce_decimal: groth16::decimal(&nonce),
            expires: format!("{:.3}", Timestamp::now() + self.nonce_lifetime),
        };
        let finding = async move {
            let answer = tokio::time::timeout_at(deadline, answers.message()).await;
            // A client that delays reading the challenge delays this future, whose answer is then ready but late.
            Ok(Step::Finding(match answer.ok().filter(|_| tokio::time::Instant::now() <= deadline) {
                Some(answer) => {
                    let answer = answer?.ok_or_else(|| Status::invalid_argument("the challenge got no answer"))?;
                    service.check_one(answer, Some(nonce)).await?
                }
                None => Refusal::new(Verdict::Stale, "the nonce expired before it was answered").into(),
            }))
        };
        let steps = stream::iter([Ok(Step::Challenge(challenge))]).chain(stream::once(finding));
        Ok(Response::new(steps.map(|step| step.map(|step| rpc::FreshResponse { step: Some(step) })).boxed()))
    }

    async fn list_anchors(&self, _: Request<rpc::ListAnchorsRequest>) -> Result<Response<rpc::AnchorList>, Status> {
        Ok(Response::new(self.anchors.snapshot().list()))
    }

    async fn get_sig_rl(&self, request: Request<rpc::GetSigRlRequest>) -> Result<Response<rpc::SigRl>, Status> {
        let list = self.anchors.snapshot().sig_rl(&request.get_ref().anchor);
        list.map(Response::new).ok_or_else(|| Status::not_found("no epid anchor of that name has a SigRL"))
    }

    async fn reload_anchors(&self, _: Request<rpc::ReloadAnchorsRequest>) -> Result<Response<rpc::AnchorList>, Status> {
        // It bypasses the workers, so that a revocation takes effect under any load.
        let anchors = self.anchors.clone();
        let list = tokio::task::spawn_blocking(move || anchors.reload_and_log()).await;
        let list = list.map_err(|_| Status::internal("the reload failed"))?;
        list.map(Response::new).map_err(|cause| Status::failed_precondition(cause.to_string()))
    }
}
