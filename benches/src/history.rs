//! A verifier's queries and status page, with the usual history and with ten times that.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use shoal_attest::format;
use shoal_node::config::Kind;
use shoal_node::local::Daemon;
use shoal_proto::store::v1::{Bundle, RoundResult};
use shoal_proto::verifier::v1::GetRoundRequest;

use crate::command::{Shoal, median};
use crate::table::{Limit, Table};

const RUNS: u64 = 21;

/// Needs about 1 GB in the temporary folder. Every round holds a copy of one real bundle.
pub async fn run(shoal: &Shoal, table: &mut Table) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    fs::write(root.join("image"), "firmware")?;
    for line in [
        "fleet init fleet",
        "fleet enroll fleet --name a --measure image --out a",
        "fleet release fleet --out round",
        "attest a --round round --out bundle",
        "fleet verifier fleet --out verifier --rpc 127.0.0.1:0 --listen 127.0.0.1:0",
    ] {
        shoal.run(root, line)?;
    }
    let (bundle, history): (Bundle, _) = (format::read(&root.join("bundle"))?, root.join("verifier/state/history"));
    fs::create_dir_all(&history)?;
    let mut entry = RoundResult { bundle: Some(bundle), policy_sequence: 1, devices: 1, ..RoundResult::default() };
    for rounds in [720, 7200] {
        while entry.round < rounds {
            entry.round += 1;
            fs::write(history.join(format!("{}.result", entry.round)), format::encode(&entry))?;
        }
        let mut row =
            |name: &str, millis| table.row(&format!("{rounds} rounds: {name}"), millis, "ms", None, Limit::None);
        let started = Instant::now();
        let mut verifier = Daemon::start(&shoal.0, Kind::Verifier, &root.join("verifier"))?;
        let mut client = verifier.client().await?;
        row("the verifier's start", millis_since(started));

        let (mut calls, mut commands, mut pages) = (Vec::new(), Vec::new(), Vec::new());
        for round in (1..=RUNS).map(|step| step * (rounds / (RUNS + 1))) {
            let started = Instant::now();
            client.get_round(GetRoundRequest { round, demands: None, include_bundle: true }).await?;
            calls.push(millis_since(started));
            commands.push(shoal.run(root, "query status --config verifier/verifier.toml")?.wall.as_secs_f64() * 1e3);
            pages.push(fetch_page(verifier.addresses.http.context("the verifier serves no page")?)?);
        }
        row("an old round with its bundle, by RPC", median(calls));
        row("shoal query status", median(commands));
        row("the status page", median(pages));
    }
    Ok(())
}

fn fetch_page(address: SocketAddr) -> Result<f64> {
    let (started, mut response) = (Instant::now(), String::new());
    let mut socket = TcpStream::connect(address)?;
    socket.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")?;
    socket.read_to_string(&mut response)?;
    ensure!(response.starts_with("HTTP/1.1 200"), "the status page failed: {response:.80}");
    Ok(millis_since(started))
}

fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}
