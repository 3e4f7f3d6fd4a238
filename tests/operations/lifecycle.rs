//! Checking a config, starting under a service manager, stopping, and the command's own documentation.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use shoal_node::config::{Config, Kind};
use tonic::Code;

use crate::common::{PATIENCE, SHOAL, eventually};
use crate::desk::{Desk, connect, send};
use crate::site::{HOUR, Site, assert_holds, command, has_tool, output_of, repository_file};

#[test]
fn each_daemon_reports_ready_logs_json_and_stops_cleanly() {
    let desk = Desk::new();
    desk.write("firmware", "an image");
    desk.ok("fleet init fleet");
    desk.ok("fleet enroll fleet --name one --measure firmware --out node");
    desk.ok("fleet board fleet --out board");
    desk.ok("fleet verifier fleet --out verifier");
    for daemon in ["node", "board", "verifier", "component"] {
        let config = if daemon == "component" { "node/component/component.toml" } else { "daemon.toml" };
        desk.write("daemon.toml", format!("format = 1\nfolder = '{daemon}'\nstate = '{daemon}/state'"));
        desk.ok(&format!("{daemon} --config {config} --check"));

        let manager = UnixDatagram::bind(desk.path(&format!("{daemon}.notify"))).unwrap();
        manager.set_read_timeout(Some(PATIENCE)).unwrap();
        let notice = || {
            let mut bytes = [0; 64];
            let length = manager.recv(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes[..length]).trim().to_owned()
        };
        let mut start = command(&desk, SHOAL);
        start.args([daemon, "--config", config, "--log-json", "--exit-with-stdin"]);
        start.env("NOTIFY_SOCKET", desk.path(&format!("{daemon}.notify")));
        let mut process = start.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _open = process.stdin.take();
        assert_eq!(notice(), "READY=1");
        if daemon != "component" {
            assert_eq!(desk.ok(&format!("{daemon} status --config {config}"))["ready"], true);
        }
        send(process.id(), Signal::TERM);
        assert_eq!(notice(), "STOPPING=1");
        let output = process.wait_with_output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && !log.is_empty(), "{log}");
        for line in log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            assert!(["timestamp", "level", "message"].iter().all(|key| line[key].is_string()), "{line}");
        }
    }
    desk.run("node status --config daemon.toml").refused(2, "error", "no daemon is running");
}

#[tokio::test]
async fn a_stopping_verifier_tells_its_watchers() {
    let site = Site::new(Desk::new(), HOUR, Duration::ZERO);
    let mut daemon = site.serve("");
    let mut results = connect(&daemon).await.watch(0).await.unwrap();
    send(daemon.process.id(), Signal::TERM);
    let status = results.message().await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "the server is stopping"));
    let ended = eventually("the verifier has stopped", async || daemon.process.check_alive().err()).await;
    assert_holds(&ended.to_string(), &["exit status: 0"]);
}

#[test]
fn a_check_names_the_line_and_the_key_and_writes_nothing() {
    let desk = Desk::new();
    let check = |daemon: &str| desk.run(&format!("{daemon} --config verifier.toml --check"));
    desk.configure("[results]\n\nretained-rounds = 'many'");
    check("verifier").refused(2, "malformed", "verifier.toml: line 5: `results.retained-rounds`");
    desk.configure("[results]\ntoken-key = 'verifier.toml'");
    check("verifier").refused(2, "malformed", "line 4: `results.token-key`");
    desk.write("verifier.toml", "format = 1");
    check("verifier").refused(2, "malformed", "schemes-only = true");
    desk.configure("");
    check("node").refused(2, "malformed", "line 2: `schemes-only`");
    check("verifier").ok();
    assert!(!desk.path("state").exists());
    desk.run("verifier").refused(2, "malformed", "--config");
}

/// The decoder lists a table's keys when it meets an unknown one.
#[test]
fn the_manual_has_every_key() {
    let (desk, manual) = (Desk::new(), std::fs::read_to_string(repository_file("docs/configuration.md")).unwrap());
    for table in
        ["", "network.", "swarm.", "device.", "rpc.", "http.", "tls.", "results.", "groth16.a.", "epid.a.", "reflow.a."]
    {
        desk.write("node.toml", format!("format = 1\n{table}unknown = 1"));
        let error = Config::read(&desk.path(Kind::Node.config_file())).unwrap_err().to_string();
        for key in error.split_once("expected").unwrap().1.split('`').skip(1).step_by(2) {
            assert!(manual.contains(&format!("`{key}`")) || manual.contains(&format!("[{key}")), "{table}{key}");
        }
    }
}

#[test]
fn completions_and_the_manual_page_cover_the_commands() {
    let (desk, print) = (Desk::new(), |line: &str| output_of(Command::new(SHOAL).args(line.split(' '))));
    for shell in ["zsh", "fish"] {
        assert_holds(&print(&format!("completions {shell}")), &["verifierrl"]);
    }
    if has_tool(&desk, "bash", &["--version"]) {
        desk.write("shoal.bash", print("completions bash"));
        let script =
            "source shoal.bash; COMP_WORDS=(shoal verify gr); COMP_CWORD=2; _shoal shoal gr verify; echo $COMPREPLY";
        assert_eq!(output_of(command(&desk, "bash").args(["-c", script])), "groth16\n");
    }
    assert_holds(&print("manual"), &[".TH shoal 1", "SHOAL EPID REVOKE KEY", "verifierrl", "Exit codes"]);
}
