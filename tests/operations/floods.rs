//! Clients that open too many connections, trickle, never read, or do not speak gRPC.

use std::fs;
use std::net::SocketAddr;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use shoal_proto::verifier::v1::ListAnchorsRequest;
use shoal_proto::verifier::v1::schemes_client::SchemesClient;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tonic::Code;

use crate::common::{PATIENCE, eventually};
use crate::desk::{Desk, connect};
use crate::shedding::{code_of, evidence, post};
use crate::site::{GREEDY, PAGE, exchange, fetch, greedy_endpoint};

/// More than either port takes from all clients together.
const FLOOD: usize = 200;
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

async fn dial(server: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((GREEDY, 0).into()).unwrap();
    socket.connect(server).await.unwrap()
}

/// Whatever the server sent before it closed the connection.
async fn until_closed(socket: &mut TcpStream) -> Vec<u8> {
    let mut received = Vec::new();
    timeout(PATIENCE, socket.read_to_end(&mut received)).await.expect("the server closes the connection").ok();
    received
}

fn open_files(process: u32) -> usize {
    fs::read_dir(format!("/proc/{process}/fd")).unwrap().count()
}

#[tokio::test]
async fn a_flood_of_stalled_connections_gets_half_of_each_port_and_not_for_long() {
    let desk = Desk::new();
    let daemon = desk.serve(PAGE);
    let (before, mut flood) = (open_files(daemon.process.id()), Vec::new());
    for server in [daemon.addresses.rpc, daemon.addresses.http.unwrap()] {
        for opening in [b"", &PREFACE[..9], PREFACE, b"GET / HTTP/1.1\r\nhost:"].into_iter().cycle().take(FLOOD) {
            flood.push(dial(server).await);
            flood.last_mut().unwrap().write_all(opening).await.ok();
        }
    }
    desk.query("anchors").ok();
    assert!(fetch(&daemon, "GET /healthz").starts_with("HTTP/1.1 200"));
    // The two calls above may not have let go of theirs yet.
    assert!(open_files(daemon.process.id()) <= before + 64 + 32 + 2);

    for socket in &mut flood {
        until_closed(socket).await;
    }
    eventually("every descriptor is back", async || (open_files(daemon.process.id()) <= before).then_some(())).await;
}

#[tokio::test]
async fn both_ports_recover_when_descriptors_run_out() {
    let desk = Desk::new();
    let daemon = desk.serve(PAGE);
    let connection = connect(&daemon).await;
    connection.schemes().list_anchors(ListAnchorsRequest {}).await.unwrap();
    let limit = Some(open_files(daemon.process.id()) as u64 + 8);
    prlimit(Pid::from_raw(daemon.process.id() as i32), Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .unwrap();
    let mut flood = Vec::new();
    for server in [daemon.addresses.rpc, daemon.addresses.http.unwrap()].repeat(12) {
        flood.push(dial(server).await);
    }
    eventually("accepting fails", async || daemon.process.log().contains("Too many open files").then_some(())).await;
    connection.schemes().list_anchors(ListAnchorsRequest {}).await.unwrap();
    drop(flood);
    desk.query("anchors").ok();
    assert!(fetch(&daemon, "GET /healthz").starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn a_client_that_takes_no_answer_loses_its_connection_and_its_places() {
    let desk = Desk::new();
    let daemon = desk.serve("rpc.timeout = '3s'\nrpc.max-calls = 1");
    let reader = connect(&daemon).await;
    let open = reader.challenge().await.unwrap();

    let shut = greedy_endpoint(&daemon).initial_stream_window_size(0).connect().await.unwrap();
    let mut shut = SchemesClient::new(shut);
    let status = timeout(PATIENCE, shut.list_anchors(ListAnchorsRequest {})).await.unwrap().unwrap_err();
    assert!(std::error::Error::source(&status).is_some(), "the connection did not break: {status}");
    eventually("calls are served again", async || reader.schemes().list_anchors(ListAnchorsRequest {}).await.ok())
        .await;
    // This stream is older than the timeout by now, but its client took what there was.
    open.answer("none", evidence(0)).await.unwrap();
}

#[tokio::test]
async fn a_client_that_reads_no_page_loses_its_connection() {
    let desk = Desk::new();
    let daemon = desk.serve(PAGE);
    let mut socket = dial(daemon.addresses.http.unwrap()).await;
    let requests = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n".repeat(1000);
    let ask = async { while socket.write_all(&requests).await.is_ok() {} };
    timeout(PATIENCE, ask).await.expect("the server closes the connection");
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Opens calls and cancels each at once. Returns whether the server then answers a ping.
async fn survives_cancelling(server: SocketAddr, calls: u32) -> bool {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const PING: u8 = 6;
    const END_OF_HEADERS: u8 = 4;
    // `POST`, `http` and `/` in HPACK's static table.
    let open = |stream| frame(HEADERS, END_OF_HEADERS, stream, &[0x83, 0x86, 0x84]);
    let cancelled = (0..calls).flat_map(|call| [open(2 * call + 1), frame(RESET, 0, 2 * call + 1, &[0, 0, 0, 8])]);
    let frames = [vec![frame(SETTINGS, 0, 0, &[])], cancelled.collect(), vec![frame(PING, 0, 0, b"any news")]];
    let (mut socket, mut received) = (dial(server).await, Vec::new());
    socket.write_all(&[PREFACE, &frames.concat().concat()].concat()).await.ok();
    while socket.read_buf(&mut received).await.is_ok_and(|length| length > 0) {
        if received.windows(8).any(|bytes| bytes == b"any news") {
            return true;
        }
    }
    false
}

#[tokio::test]
async fn a_client_may_cancel_all_its_calls_but_not_flood_resets() {
    let desk = Desk::new();
    let daemon = desk.serve("");
    assert!(survives_cancelling(daemon.addresses.rpc, 128).await);
    assert!(!survives_cancelling(daemon.addresses.rpc, 10_000).await);
    desk.query("anchors").ok();
}

#[tokio::test]
async fn long_headers_are_refused() {
    let desk = Desk::new();
    let daemon = desk.serve(PAGE);
    for (bytes, is_served) in [(8 << 10, true), (40 << 10, false)] {
        let mut request = tonic::Request::new(ListAnchorsRequest {});
        request.metadata_mut().insert("cookie", "a".repeat(bytes).parse().unwrap());
        assert_eq!(connect(&daemon).await.schemes().list_anchors(request).await.is_ok(), is_served);

        let mut socket = dial(daemon.addresses.http.unwrap()).await;
        let request = format!("GET / HTTP/1.1\r\nconnection: close\r\ncookie: {}\r\n\r\n", "a".repeat(bytes));
        socket.write_all(request.as_bytes()).await.ok();
        assert_eq!(until_closed(&mut socket).await.starts_with(b"HTTP/1.1 200"), is_served);
    }
}

#[tokio::test]
async fn a_web_page_cannot_make_a_call() {
    let desk = Desk::new();
    let daemon = desk.serve("");
    let path = "/shoal.verifier.v1.Schemes/ReloadAnchors";
    let head = "HTTP/1.1\r\nconnection: close\r\ncontent-type: application/grpc\r\ncontent-length: 5";
    assert!(
        exchange(daemon.addresses.rpc, &format!("POST {path} {head}\r\n\r\n\0\0\0\0\0")).starts_with("HTTP/1.1 415")
    );
    let call = async |kind| post(&daemon, path, kind, vec![0; 5], false).await;
    assert_eq!(call("text/plain").await.status(), 415);
    assert!(!daemon.process.log().contains("read again"));
    assert_eq!(code_of(call("application/grpc").await).await, Code::Ok);
    assert!(daemon.process.log().contains("read again"));
}
