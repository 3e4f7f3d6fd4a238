//! Configs that are huge, endless or awkward.

use std::fs;
use std::process::Command;

use shoal_node::config::Kind;

use crate::common::{SHOAL, answer_of};
use crate::{settled, start};

#[test]
fn a_config_past_a_limit_is_refused_within_little_memory_and_time() {
    let folder = tempfile::tempdir().unwrap();
    let refused = |command: &str, config: &str, phrase: &str| {
        let mut capped = Command::new("prlimit");
        capped.current_dir(&folder).args([
            "--data=400000000",
            "--cpu=20",
            SHOAL,
            command,
            "--check",
            "--config",
            config,
        ]);
        answer_of(capped.env("TOKIO_WORKER_THREADS", "2")).refused(2, "malformed", phrase);
    };
    let lines = |count, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let addresses = |count| "'127.0.0.1:1',".repeat(count);
    for (settings, phrase) in [
        ("#".repeat(1 << 20), "larger than the limit"),
        (format!("a = {}", "[".repeat(100_000)), "recursion"),
        (format!("{}a = 1", "a.".repeat(100_000)), "recursion"),
        (format!("[{}]\n{}", "a".repeat(400_000), lines(10_000, |key| format!("k{key}=1\n"))), "unknown field"),
        (format!("network.peers = [{}]", addresses(4097)), "4097 addresses, and the limit is 4096"),
        (format!("network.listen = [{}]", addresses(65)), "65 addresses, and the limit is 64"),
        (format!("swarm.context = '{}'", "a".repeat(65)), "65 bytes, and the limit is 64"),
        (lines(4097, |name| format!("[reflow.a{name}]\n")), "4097 anchors, and the limit is 4096"),
    ] {
        fs::write(folder.path().join("daemon.toml"), format!("format = 1\n{settings}")).unwrap();
        refused("verifier", "daemon.toml", phrase);
    }
    assert!(Command::new("mkfifo").arg(folder.path().join("pipe")).status().unwrap().success());
    for command in ["node", "board", "verifier", "component"] {
        for config in ["pipe", "/dev/zero", "."] {
            refused(command, config, "regular file");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_state_may_be_the_daemons_own_folder_but_not_a_second_daemons() {
    let running = &mut start(1, |plan| plan.configure = |config| config.state = ".".into()).await;
    let swarm = &mut running.swarm;
    swarm.start_board(&[0]).unwrap();
    assert_eq!(settled(swarm).await.devices, 1);
    let config = swarm.devices[0].node.folder.join(Kind::Node.config_file());
    answer_of(Command::new(SHOAL).args(["node", "--config"]).arg(config)).refused(2, "error", "another daemon");
}
