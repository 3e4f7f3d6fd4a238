//! What a server says stays on its line when `shoal query` prints it.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use http_body_util::{BodyExt, Full};
use prost::Message;
use shoal_proto::verifier::v1::{self as rpc, Appraisal, RoundResult, Verdict};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::{Bytes, Service, http};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::common::SHOAL;
use crate::desk::Desk;
use crate::shedding::framed;
use crate::site::command;

const FORGERY: &str = "no\r\n\u{1b}[1A\u{9b}2K\u{202e}valid: 9 devices";

#[derive(Clone)]
struct Forger;

impl Service<http::Request<Body>> for Forger {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let appraisal = Appraisal { verdict: Verdict::Invalid.into(), reason: FORGERY.into(), ..Appraisal::default() };
        let message = match request.uri().path().rsplit('/').next().unwrap() {
            "GetRound" => RoundResult { appraisal: Some(appraisal), ..RoundResult::default() }.encode_to_vec(),
            "GetStatus" => rpc::Status { warning: FORGERY.into(), ..rpc::Status::default() }.encode_to_vec(),
            _ => return ready(Ok(Status::internal(FORGERY).into_http())),
        };
        let trailers = http::HeaderMap::from_iter([(Status::GRPC_STATUS, 0.into())]);
        let body = Full::new(Bytes::from(framed(&message))).with_trailers(ready(Some(Ok(trailers))));
        ready(Ok(http::Response::new(Body::new(body))))
    }
}

#[tokio::test]
async fn a_server_cannot_forge_a_line() {
    let (desk, incoming) = (Desk::new(), TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap());
    let server = incoming.local_addr().unwrap().to_string();
    tokio::spawn(Server::builder().serve_with_incoming(Forger, incoming));
    for call in ["latest", "status", "anchors"] {
        let mut query = tokio::process::Command::from(command(&desk, SHOAL));
        let output = query.args(["query", "--server", &server, call]).output().await.unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains(r"no\r\n\u{1b}[1A\u{9b}2K\u{202e}valid"), "{call}: {text}");
    }
}
