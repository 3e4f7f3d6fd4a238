//! Each limit refuses with a clear status, gives its place back, and leaves room for other clients.

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use shoal_node::local::Daemon;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::schemes_client::SchemesClient;
use shoal_proto::verifier::v1::{EpidEvidence, Item, VerifyRequest};
use tonic::body::Body;
use tonic::codegen::{Bytes, Service, http};
use tonic::{Code, Status};

use crate::common::eventually;
use crate::desk::{Desk, connect};
use crate::site::greedy_endpoint;

const VERIFY: &str = "/shoal.verifier.v1.Schemes/Verify";
const GRPC: &str = "application/grpc";

pub fn evidence(bytes: usize) -> Evidence {
    Evidence::Epid(EpidEvidence { signature: Vec::new(), message: vec![0; bytes] })
}

fn request(bytes: usize) -> VerifyRequest {
    VerifyRequest { item: Some(Item { anchor: String::new(), evidence: Some(evidence(bytes)) }), supplied: None }
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// From the greedy client. A request that stalls sends its body, and then never ends.
pub async fn post(daemon: &Daemon, path: &str, kind: &str, body: Vec<u8>, stalls: bool) -> http::Response<Body> {
    let mut channel = greedy_endpoint(daemon).connect().await.unwrap();
    let frames = stream::iter([Ok::<_, Status>(Frame::data(Bytes::from(body)))]);
    let frames = frames.chain(stream::pending().take(stalls.into()));
    let request = http::Request::post(path).header("content-type", kind).body(Body::new(StreamBody::new(frames)));
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    channel.call(request.unwrap()).await.unwrap()
}

pub async fn code_of(response: http::Response<Body>) -> Code {
    let (head, body) = response.into_parts();
    match Status::from_header_map(&head.headers) {
        Some(status) => status.code(),
        None => Status::from_header_map(body.collect().await.unwrap().trailers().unwrap()).unwrap().code(),
    }
}

/// It starts again if it is shed itself.
async fn stalled_call(daemon: &Daemon, bytes: usize) -> Code {
    loop {
        let code = code_of(post(daemon, VERIFY, GRPC, framed(&request(bytes).encode_to_vec()), true).await).await;
        if code != Code::ResourceExhausted {
            return code;
        }
    }
}

/// While the greedy client has a call of this size stalled, only its own next call is shed.
async fn only_the_holder_is_shed(limit: &str, bytes: usize, phrase: &str) {
    let desk = Desk::new();
    let daemon = desk.serve(&format!("rpc.timeout = '10m'\n{limit}"));
    let mut greedy = SchemesClient::new(greedy_endpoint(&daemon).connect().await.unwrap());
    let compete = async {
        let is_shed = async || greedy.verify(request(bytes)).await.err();
        let status = eventually("a call is shed", is_shed).await;
        assert!(status.code() == Code::ResourceExhausted && status.message().contains(phrase), "{status}");
        connect(&daemon).await.verify("none", evidence(bytes / 2)).await.unwrap();
    };
    tokio::select! {
        code = stalled_call(&daemon, bytes) => panic!("the stalled call ended with {code}"),
        () = compete => {}
    }
    eventually("calls are served again", async || greedy.verify(request(bytes)).await.ok()).await;
}

#[tokio::test]
async fn calls() {
    only_the_holder_is_shed("rpc.max-calls = 2", 0, "too many calls").await;
}

#[tokio::test]
async fn memory() {
    only_the_holder_is_shed("rpc.max-buffered-mib = 1", 400 << 10, "too many bytes").await;
}

#[tokio::test]
async fn a_request_holds_no_more_than_its_call_needs() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.max-buffered-mib = 1");
    let health = "/grpc.health.v1.Health/Check";
    for (path, body, code) in [
        (health, framed(&[]), Code::Ok),
        (health, framed(&[]).repeat(2), Code::InvalidArgument),
        (health, framed(&[0; 4097]), Code::OutOfRange),
        (VERIFY, framed(&[0; 512 << 10])[..5].to_vec(), Code::OutOfRange),
        (VERIFY, framed(&[0; 9])[..9].to_vec(), Code::InvalidArgument),
    ] {
        assert_eq!(code_of(post(&daemon, path, GRPC, body, false).await).await, code);
    }
}

#[tokio::test]
async fn time() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.timeout = '1s'");
    assert_eq!(stalled_call(&daemon, 0).await, Code::DeadlineExceeded);
}

#[tokio::test]
async fn streams_have_places_of_their_own() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.max-streams = 2\nrpc.max-calls = 1");
    let connection = connect(&daemon).await;
    let open = connection.challenge().await.unwrap();
    assert_eq!(connection.challenge().await.err().unwrap().code(), Code::ResourceExhausted);
    connection.verify("none", evidence(0)).await.unwrap();
    let mut other = SchemesClient::new(greedy_endpoint(&daemon).connect().await.unwrap());
    other.verify_fresh(stream::empty()).await.unwrap();
    drop(open);
    eventually("a challenge is served again", async || connection.challenge().await.ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connections() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.max-connections = 1");
    let first = connect(&daemon).await;
    first.verify("none", evidence(0)).await.unwrap();
    desk.query("anchors").refused(2, "error", "");
    drop(first);
    eventually("a connection is served again", async || (desk.query("anchors").code == 0).then_some(())).await;
}
