//! Each limit refuses with a clear status, and gives its place back.

use futures::{StreamExt, stream};
use shoal_node::local::Daemon;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{EpidEvidence, Item, VerifyRequest};
use shoal_verifier::client::Connection;
use tokio::task::JoinHandle;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::Endpoint;
use tonic::{Code, Status};

use crate::common::eventually;
use crate::desk::{Desk, connect};

fn evidence(bytes: usize) -> Evidence {
    Evidence::Epid(EpidEvidence { signature: Vec::new(), message: vec![0; bytes] })
}

/// A call that sends its message, and then stalls without ending its request. It starts again if it is shed itself.
fn stalled_call(daemon: &Daemon, bytes: usize) -> JoinHandle<Status> {
    let endpoint = Endpoint::from_shared(format!("http://{}", daemon.addresses.rpc)).unwrap();
    let request =
        VerifyRequest { item: Some(Item { anchor: String::new(), evidence: Some(evidence(bytes)) }), supplied: None };
    let message = prost::Message::encode_to_vec(&request);
    let framed = tonic::codegen::Bytes::from([&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat());
    tokio::spawn(async move {
        let mut channel = endpoint.connect().await.unwrap();
        loop {
            let frames =
                stream::iter([Ok::<_, Status>(hyper::body::Frame::data(framed.clone()))]).chain(stream::pending());
            let request =
                http::Request::post("/shoal.verifier.v1.Schemes/Verify").header("content-type", "application/grpc");
            std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
            let response =
                channel.call(request.body(Body::new(http_body_util::StreamBody::new(frames))).unwrap()).await;
            let status = Status::from_header_map(response.unwrap().headers()).unwrap();
            if status.code() != Code::ResourceExhausted {
                return status;
            }
        }
    })
}

async fn is_shed_until_freed(connection: &Connection, bytes: usize, phrase: &str, holder: JoinHandle<Status>) {
    let status = eventually("a call is shed", async || connection.verify("none", evidence(bytes)).await.err()).await;
    assert!(status.code() == Code::ResourceExhausted && status.message().contains(phrase), "{status}");
    holder.abort();
    eventually("calls are served again", async || connection.verify("none", evidence(bytes)).await.ok()).await;
}

#[tokio::test]
async fn calls() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.max-calls = 1");
    is_shed_until_freed(&connect(&daemon).await, 0, "too many calls", stalled_call(&daemon, 0)).await;
}

#[tokio::test]
async fn memory() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.max-buffered-mib = 1");
    let connection = connect(&daemon).await;
    assert_eq!(connection.verify("none", evidence(1 << 20)).await.unwrap_err().code(), Code::OutOfRange);
    is_shed_until_freed(&connection, 600 << 10, "too many bytes", stalled_call(&daemon, 600 << 10)).await;
}

#[tokio::test]
async fn time() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.timeout = '1s'");
    assert_eq!(stalled_call(&daemon, 0).await.unwrap().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn streams_have_places_of_their_own() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.max-streams = 1\nrpc.max-calls = 1");
    let connection = connect(&daemon).await;
    let open = connection.challenge().await.unwrap();
    assert_eq!(connection.challenge().await.err().unwrap().code(), Code::ResourceExhausted);
    connection.verify("none", evidence(0)).await.unwrap();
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
