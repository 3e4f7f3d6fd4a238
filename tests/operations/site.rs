//! A fleet's verifier with a history that the test writes, and the tools that look at it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, iter};

use jiff::Timestamp;
use shoal_attest::backend::BackendKind;
use shoal_attest::folder::FleetFolder;
use shoal_attest::{Schedule, format};
use shoal_node::config::{Addresses, Config, Kind};
use shoal_node::local::{Daemon, Process};
use shoal_proto::store::v1::{Bundle, RoundResult};
use shoal_test_material::available;
use tonic::transport::Endpoint;

use crate::common::{SHOAL, eventually};
use crate::desk::Desk;

pub const PAGE: &str = "http.listen = '127.0.0.1:0'\n";
pub const TLS: &str = "[tls]\ncertificate = 'tls/server.pem'\nkey = 'tls/server.key'\nclient-ca = 'tls/ca.pem'\n";
pub const HOUR: Duration = Duration::from_secs(3600);
/// On loopback, but another client than the usual 127.0.0.1.
pub const GREEDY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub struct Site {
    pub desk: Desk,
    pub schedule: Schedule,
}

impl Site {
    /// The fleet began `age` ago.
    pub fn new(desk: Desk, period: Duration, age: Duration) -> Self {
        let schedule = Schedule::new(Timestamp::now() - age, period).unwrap();
        let backend = shoal_circuits::set_up(BackendKind::Plonky2).unwrap();
        let fleet = FleetFolder::init(&desk.path("fleet"), backend, schedule).unwrap();
        fleet
            .write_verifier(&desk.path("keys"), &Config::new(Kind::Verifier).to_file(Kind::Verifier).unwrap())
            .unwrap();
        Self { desk, schedule }
    }

    /// Stores a result as a verifier does once it has checked the proof, which it does not check again.
    pub fn remember(&self, round: u64, devices: u64, seconds: u64) {
        let received = (self.schedule.start_of(round) + Duration::from_secs(seconds)).as_millisecond();
        let result = RoundResult {
            bundle: Some(Bundle::default()),
            round,
            policy_sequence: 1,
            devices,
            settled: true,
            received,
        };
        self.desk.write(&format!("state/history/{round}.result"), format::encode(&result));
    }

    pub fn configure(&self, settings: &str) {
        self.desk.write("verifier.toml", format!("format = 1\nfolder = 'keys'\n{settings}"));
    }

    pub fn serve(&self, settings: &str) -> Daemon {
        self.configure(settings);
        Daemon::start(Path::new(SHOAL), Kind::Verifier, self.desk.folder()).unwrap()
    }

    /// Starts the verifier as it is configured, from a shell that has run `prelude`.
    pub async fn serve_after(&self, prelude: &str) -> Process {
        let addresses = Addresses::path(&Config::read(&self.desk.path("verifier.toml")).unwrap());
        std::fs::remove_file(&addresses).ok();
        let mut shell = command(&self.desk, "sh");
        shell.args(["-c", &format!(r#"{prelude}; exec "$0" verifier --config verifier.toml "$@""#), SHOAL]);
        let mut process = Process::spawn(shell, &self.desk.path("verifier.log")).unwrap();
        eventually("the verifier listens", async || {
            process.check_alive().map(|()| addresses.exists()).unwrap().then_some(())
        })
        .await;
        process
    }
}

pub fn greedy_endpoint(daemon: &Daemon) -> Endpoint {
    Endpoint::from_shared(format!("http://{}", daemon.addresses.rpc)).unwrap().local_address(Some(GREEDY.into()))
}

/// The whole response to a request such as `GET /`.
pub fn fetch(daemon: &Daemon, request: &str) -> String {
    exchange(
        daemon.addresses.http.unwrap(),
        &format!("{request} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"),
    )
}

pub fn exchange(server: SocketAddr, request: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(server).unwrap(), String::new());
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[track_caller]
pub fn assert_holds(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }
}

/// A program in `target/tools/bin` or on the PATH, to run in the desk's folder.
pub fn command(desk: &Desk, program: &str) -> Command {
    let (own, system) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/bin"), env::var_os("PATH").unwrap());
    let mut command = Command::new(program);
    command
        .current_dir(desk.folder())
        .env("PATH", env::join_paths(iter::once(own).chain(env::split_paths(&system))).unwrap());
    command
}

pub fn has_tool(desk: &Desk, program: &str, trial: &[&str]) -> bool {
    let works = command(desk, program).args(trial).output().is_ok_and(|output| output.status.success());
    available(&format!("{program} {}", trial.join(" ")), works)
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout
}

pub fn repository_file(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
