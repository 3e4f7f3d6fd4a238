//! A node, a board and a verifier on a disk that fills up.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use shoal_attest::files;
use shoal_node::config::{Addresses, Config, Kind};
use shoal_node::local::{Daemon, LocalSwarm, Process};
use shoal_test_material::available;

use crate::common::eventually;
use crate::rounds::{all_counted, board, keys, logs, result_with, short_rounds};
use crate::start;

const NO_SPACE: &str = "No space left";

/// A small tmpfs in a mount namespace of its own, which is reached through the process that holds it.
struct Disk {
    holder: Child,
    root: PathBuf,
}

impl Disk {
    fn mount(at: &Path) -> Option<Self> {
        fs::create_dir(at).unwrap();
        let script = r#"mount -t tmpfs -o size=16m shoal "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "--map-root-user", "sh", "-c", script]).arg(at);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let is_mounted = BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some();
        let root = format!("/proc/{}/root{}", holder.id(), at.display()).into();
        is_mounted.then_some(Self { holder, root })
    }

    /// Moves a daemon's whole folder here, all but its log.
    fn take_in(&self, daemon: &mut Daemon, kind: Kind) {
        daemon.process.kill();
        let (folder, log) = (&daemon.folder, format!("{}.log", kind.command()));
        let (moved, left) = (self.root.join(kind.command()), folder.with_extension("left"));
        assert!(Command::new("cp").arg("-a").args([folder, &moved]).status().unwrap().success());
        fs::rename(folder, &left).unwrap();
        symlink(&moved, folder).unwrap();
        fs::remove_file(moved.join(&log)).unwrap();
        symlink(left.join(&log), moved.join(&log)).unwrap();
        daemon.restart().unwrap();
    }

    fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.root.join("filler")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut filler).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    /// The daemons make room themselves when they drop a round's files, and that is taken too.
    async fn stay_full_during<T>(&self, work: impl Future<Output = T>) -> T {
        let keep_filling = async || {
            self.fill();
            None::<T>
        };
        tokio::select! {
            biased;
            never = eventually("the work on the full disk is done", keep_filling) => never,
            outcome = work => outcome,
        }
    }

    fn make_room(&self) {
        fs::remove_file(self.root.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.holder.kill().and_then(|()| self.holder.wait());
    }
}

async fn publish(swarm: &mut LocalSwarm) -> anyhow::Result<u64> {
    let (address, publication) = (board(swarm).addresses.listen[0].clone(), swarm.fleet.publication(None)?);
    Ok(shoal_node::publish(&swarm.fleet, &publication, &address).await?.policy_sequence)
}

#[tokio::test(flavor = "multi_thread")]
async fn daemons_outlast_a_full_disk_and_recover_when_there_is_room() {
    let running = &mut start(2, |plan| {
        short_rounds(plan);
        plan.light = vec![0, 1];
    })
    .await;
    let (swarm, disk) = (&mut running.swarm, Disk::mount(&running.folder.path().join("disk")));
    if !available("unshare and user namespaces, to mount a small disk", disk.is_some()) {
        return;
    }
    let disk = disk.unwrap();
    // Device 1 has a disk of its own, and reaches the board only through device 0.
    swarm.start_board(&[0]).unwrap();
    let keys_before = keys(swarm);
    disk.take_in(&mut swarm.devices[0].node, Kind::Node);
    swarm.restart_component(0).unwrap();
    disk.take_in(board(swarm), Kind::Board);
    disk.take_in(&mut swarm.verifier, Kind::Verifier);
    all_counted(swarm, 1).await;
    swarm.fleet.rotate_board_key(None).unwrap();

    let config = Config::read(&swarm.verifier.folder.join("verifier.toml")).unwrap();
    disk.stay_full_during(async {
        // A device that cannot write down a round must not prove in it. It still relays.
        let round = eventually("the node cannot attest", async || {
            let status = swarm.devices[0].node.status().await.unwrap();
            status.attestation_failure.contains(NO_SPACE).then_some(status.round)
        })
        .await;
        result_with(&mut swarm.verifier, round + 1, 1).await;
        logs(&swarm.verifier, "cannot record the result").await;
        let refusal = format!("{:#}", publish(swarm).await.unwrap_err());
        assert!(refusal.contains(NO_SPACE), "{refusal}");

        // A daemon also starts on a full disk.
        swarm.verifier.process.kill();
        fs::remove_file(Addresses::path(&config)).unwrap();
        fs::remove_dir_all(config.state.join("sled-1")).unwrap();
        disk.fill();
        let settled_rounds = |verifier: &Daemon| verifier.process.log().matches("the round has settled").count();
        let before = settled_rounds(&swarm.verifier);
        swarm.verifier.process = Process::daemon(&swarm.plan.program, Kind::Verifier, &swarm.verifier.folder).unwrap();
        eventually("the verifier is back", async || (settled_rounds(&swarm.verifier) > before).then_some(())).await;
    })
    .await;

    disk.make_room();
    assert_eq!(publish(swarm).await.unwrap(), 2);
    let (round, history) = (swarm.fleet.current_round().unwrap() + 1, config.state.join("history"));
    let is_later = |path: &PathBuf| path.file_stem().unwrap().to_str().unwrap().parse::<u64>().unwrap() > round;
    eventually("the verifier writes again", async || {
        let has_result = files::list(&history, "result").unwrap().iter().any(is_later);
        (has_result && Addresses::read(&config).is_ok() && config.state.join("sled-1/db").exists()).then_some(())
    })
    .await;
    swarm.verifier.restart().unwrap();
    assert_eq!(all_counted(swarm, round).await.policy, 2);

    assert!(keys(swarm) == keys_before);

    // The node's store works again too, though the node has run all along.
    swarm.board = None;
    let node = &mut swarm.devices[0].node;
    eventually("the node resumes a round with its proof", async || {
        node.folder.join("state/round-bundles/own.bundle").exists().then_some(())?;
        let (last_round, known) = (node.status().await.unwrap().round, node.process.log().len());
        node.restart().unwrap();
        let log = node.process.log();
        assert!(log[known..].contains("resuming"), "{log}");
        log[known..].contains(&format!("resuming round={last_round} attested=true")).then_some(())
    })
    .await;
}
