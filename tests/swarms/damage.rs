//! Files that rot: the store, the round ledger and the circuit cache.

use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use shoal_attest::files;
use shoal_node::local::{Daemon, LocalSwarm};
use shoal_proto::verifier::v1::Attestation;

use crate::common::eventually;
use crate::rounds::{all_counted, keys, logs, one_round_at_a_time, release_next};
use crate::{set_environment, start};

const SEED: u64 = 3;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Truncate,
    FlipBit,
}

impl Harm {
    /// To every file at or below `path`, in place. Returns how many there were.
    fn apply(self, path: &Path, random: &mut StdRng) -> usize {
        if let Ok(entries) = fs::read_dir(path) {
            let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            return paths.iter().map(|path| self.apply(path, random)).sum();
        }
        let Some(mut bytes) = fs::read(path).ok().filter(|bytes| !bytes.is_empty()) else { return 0 };
        let position = random.random_range(0..bytes.len());
        match self {
            Self::Truncate => bytes.truncate(position),
            Self::FlipBit => bytes[position] ^= 1 << random.random_range(0..8),
        }
        fs::write(path, bytes).map_or(0, |()| 1)
    }
}

fn daemons(swarm: &mut LocalSwarm) -> [&mut Daemon; 3] {
    [&mut swarm.devices[0].node, swarm.board.as_mut().unwrap(), &mut swarm.verifier]
}

async fn count_next_round(swarm: &mut LocalSwarm) -> u64 {
    let round = release_next(swarm).await;
    all_counted(swarm, round).await.round
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_store_costs_a_proof_and_nothing_else() {
    let running = &mut start(1, one_round_at_a_time).await;
    let swarm = &mut running.swarm;
    swarm.start_board(&[0]).unwrap();
    let (keys_before, mut random) = (keys(swarm), StdRng::seed_from_u64(SEED));
    count_next_round(swarm).await;
    for (harm, restarts) in
        [(Harm::FlipBit, false), (Harm::FlipBit, true), (Harm::Truncate, false), (Harm::Truncate, true)]
    {
        println!("seed {SEED}: {harm:?}, restarts: {restarts}");
        for daemon in daemons(swarm) {
            let store =
                ["sled-1", "round-bundles", "revocations.round"].map(|name| daemon.folder.join("state").join(name));
            assert!(store.iter().map(|path| harm.apply(path, &mut random)).sum::<usize>() >= 3);
            if restarts {
                daemon.restart().unwrap();
            }
        }
        count_next_round(swarm).await;
    }

    // Within a round, the node proves again.
    let node = &mut swarm.devices[0].node;
    let round = node.status().await.unwrap().round;
    fs::remove_dir_all(node.folder.join("state/sled-1.damaged")).ok();
    fs::write(node.folder.join("state/sled-1/conf"), [0x55; 200]).unwrap();
    node.restart().unwrap();
    eventually("the node has proved again", async || {
        let status = node.status().await.unwrap();
        ((status.round, status.attestations_proved) == (round, 1)).then_some(())
    })
    .await;
    assert_eq!(fs::read(node.folder.join("state/sled-1.damaged/conf")).unwrap(), [0x55; 200]);
    assert!(keys(swarm) == keys_before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_ledger_costs_the_round_that_was_under_way() {
    let running = &mut start(1, one_round_at_a_time).await;
    let swarm = &mut running.swarm;
    swarm.start_board(&[0]).unwrap();
    let round = count_next_round(swarm).await;
    let node = &mut swarm.devices[0].node;
    assert_eq!(Harm::FlipBit.apply(&node.folder.join("rounds.ledger"), &mut StdRng::seed_from_u64(SEED)), 1);
    fs::remove_dir_all(node.folder.join("state/round-bundles")).unwrap();
    node.restart().unwrap();
    let has_failed = async || Some(node.status().await.unwrap()).filter(|now| now.attestation() == Attestation::Failed);
    let reason = eventually("the node refuses to prove", has_failed).await.attestation_failure;
    assert!(reason.contains(&format!("only after round {round}")), "{reason}");
    assert!(node.folder.join("rounds.damaged").exists());
    count_next_round(swarm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_circuit_is_built_again() {
    let running = &mut start(1, |plan| {
        one_round_at_a_time(plan);
        plan.light = vec![0];
        set_environment(plan, &format!("SHOAL_CACHE_DIR='{}/cache'", plan.folder.display()));
    })
    .await;
    let (swarm, mut random) = (&mut running.swarm, StdRng::seed_from_u64(SEED));
    let circuits = files::list(&running.folder.path().join("cache"), "circuit").unwrap();
    let contents = || circuits.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
    let whole = contents();
    for (index, harm) in [Harm::FlipBit, Harm::Truncate].into_iter().enumerate() {
        assert_eq!(harm.apply(&circuits[index], &mut random), 1);
    }
    swarm.devices[0].node.restart().unwrap();
    swarm.wait_until_ready().await.unwrap();
    logs(&swarm.devices[0].node, "circuit again").await;
    assert!(contents() == whole);
    swarm.start_board(&[0]).unwrap();
    count_next_round(swarm).await;
}
