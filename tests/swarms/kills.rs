//! `kill -9` of every kind of process, at random points of several rounds.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use shoal_proto::verifier::v1::GetRoundRequest;

use crate::rounds::{all_counted, board, keys, one_round_at_a_time, release_next};
use crate::start;

const SEED: u64 = 9;

/// Two kills a round fall within about the time that its proofs take.
const MAX_PAUSE: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Debug)]
enum Victim {
    Node(usize),
    Component(usize),
    Board,
    Verifier,
}

#[tokio::test(flavor = "multi_thread")]
async fn every_round_counts_every_device_whoever_is_killed_in_it() {
    use Victim::{Board, Component, Node, Verifier};

    let running = &mut start(2, one_round_at_a_time).await;
    let swarm = &mut running.swarm;
    swarm.start_board(&[0, 1]).unwrap();
    let (keys_before, mut random, mut rounds) = (keys(swarm), StdRng::seed_from_u64(SEED), Vec::new());
    let mut victims = [Node(0), Node(1), Component(0), Component(1), Board, Verifier].repeat(2);
    victims.shuffle(&mut random);
    for victims in victims.chunks(2) {
        let round = release_next(swarm).await;
        for &victim in victims {
            // Short pauses are the likelier, because the writes and the component's part come first.
            let pause = MAX_PAUSE.mul_f64(random.random::<f64>().powi(2));
            tokio::time::sleep(pause).await;
            println!("seed {SEED}: killing {victim:?} in round {round}, after {pause:.0?}");
            let restarted = match victim {
                Node(device) => swarm.devices[device].node.restart(),
                Component(device) => swarm.restart_component(device),
                Board => board(swarm).restart(),
                Verifier => swarm.verifier.restart(),
            };
            restarted.unwrap();
        }
        assert_eq!(all_counted(swarm, round).await.round, round);
        rounds.push(round);
    }

    swarm.verifier.restart().unwrap();
    for round in rounds {
        let request = GetRoundRequest { round, ..GetRoundRequest::default() };
        let result = swarm.verifier.client().await.unwrap().get_round(request).await.unwrap().into_inner();
        assert_eq!(result.appraisal.unwrap().devices, 2, "round {round}");
    }
    assert!(keys(swarm) == keys_before);
}
