//! What the tests that run over several rounds share.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use shoal_attest::files;
use shoal_node::local::{Daemon, LocalSwarm, Plan};
use shoal_proto::verifier::v1::{Appraisal, RoundResult};

use crate::common::eventually;

/// Rounds that follow the clock. On a loaded machine some may pass without a result.
pub fn short_rounds(plan: &mut Plan) {
    plan.period = Duration::from_secs(3);
    plan.configure = |config| config.swarm.patience = Duration::from_secs(4);
}

/// Each round stays the swarm's current one until [`release_next`], however long its proofs take.
pub fn one_round_at_a_time(plan: &mut Plan) {
    short_rounds(plan);
    plan.window = Some(Duration::ZERO);
}

pub fn board(swarm: &mut LocalSwarm) -> &mut Daemon {
    swarm.board.as_mut().unwrap()
}

/// Gives the board the challenges of one later round, and returns its number once it is out.
pub async fn release_next(swarm: &mut LocalSwarm) -> u64 {
    let last = board(swarm).status().await.unwrap().round;
    eventually("the board releases a round", async || {
        (swarm.fleet.current_round().unwrap() > last).then_some(())?;
        let (address, publication) =
            (board(swarm).addresses.listen[0].clone(), swarm.fleet.publication(Some(Duration::ZERO)).unwrap());
        let round = shoal_node::publish(&swarm.fleet, &publication, &address).await.unwrap().last_round;
        (board(swarm).status().await.unwrap().round == round).then_some(round)
    })
    .await
}

/// Waits for a settled result of `round` or a later one, which the operator's audit finds every device in.
pub async fn all_counted(swarm: &mut LocalSwarm, round: u64) -> Appraisal {
    let devices = swarm.devices.len();
    let result = result_with(&mut swarm.verifier, round, devices as u64).await;
    let bundle = shoal_verifier::appraisal::verify(swarm.fleet.fleet(), &result.bundle).unwrap();
    assert_eq!((bundle.devices(), swarm.fleet.audit(&bundle).unwrap().present.len()), (devices, devices));
    result.appraisal.unwrap()
}

pub async fn result_with(daemon: &mut Daemon, round: u64, devices: u64) -> RoundResult {
    eventually(&format!("{devices} devices are counted from round {round} on"), async || {
        let is_it = |found: &Appraisal| found.round >= round && found.devices >= devices;
        daemon.latest(0).await.unwrap().filter(|result| result.settled && result.appraisal.as_ref().is_some_and(is_it))
    })
    .await
}

pub async fn logs(daemon: &Daemon, phrase: &str) {
    let what = format!("{} logs {phrase:?}", daemon.folder.display());
    eventually(&what, async || daemon.process.log().contains(phrase).then_some(())).await;
}

/// Every key and credential of the daemons and their components.
pub fn keys(swarm: &LocalSwarm) -> BTreeMap<PathBuf, Vec<u8>> {
    let daemons = swarm.devices.iter().map(|device| &device.node).chain(&swarm.board).chain([&swarm.verifier]);
    let kinds = [("", "key"), ("component", "key"), ("credentials", "credential")];
    let paths = daemons.flat_map(|daemon| kinds.map(|(folder, kind)| files::list(&daemon.folder.join(folder), kind)));
    let keys: BTreeMap<_, _> =
        paths.flat_map(Result::unwrap).map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    assert_eq!(keys.len(), 4 * swarm.devices.len() + 2);
    keys
}
