//! A fleet's verifier with a history that the test writes, and the tools that look at it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, iter};

use jiff::Timestamp;
use shoal_attest::backend::BackendKind;
use shoal_attest::folder::FleetFolder;
use shoal_attest::{Schedule, format};
use shoal_node::config::{Config, Kind};
use shoal_node::local::Daemon;
use shoal_proto::store::v1::{Bundle, RoundResult};

use crate::common::{SHOAL, available};
use crate::desk::Desk;

pub const PAGE: &str = "http.listen = '127.0.0.1:0'\n";
pub const TLS: &str = "[tls]\ncertificate = 'tls/server.pem'\nkey = 'tls/server.key'\nclient-ca = 'tls/ca.pem'\n";
pub const HOUR: Duration = Duration::from_secs(3600);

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

    pub fn serve(&self, settings: &str) -> Daemon {
        self.desk.write("verifier.toml", format!("format = 1\nfolder = 'keys'\n{settings}"));
        Daemon::start(Path::new(SHOAL), Kind::Verifier, self.desk.folder()).unwrap()
    }
}

/// The whole response to a request such as `GET /`.
pub fn fetch(daemon: &Daemon, request: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect(daemon.addresses.http.unwrap()).unwrap(), String::new());
    socket.write_all(format!("{request} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").as_bytes()).unwrap();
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
