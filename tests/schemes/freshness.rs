//! Challenges, and the anchors that demand them.

use std::time::Duration;

use shoal_proto::verifier::v1::Verdict;

use crate::common::{SHOAL, shoal_with};
use crate::desk::{Desk, EPID_ANCHOR, GROTH16_ANCHOR, GROUP, SIGNED, Trapdoor, connect};

#[tokio::test]
async fn a_groth16_proof_answers_only_its_own_challenge() {
    let (desk, setup) = (Desk::new(), Trapdoor::new(1));
    desk.write("key.json", setup.key());
    let daemon = desk.serve(&format!("{GROTH16_ANCHOR}require-fresh = true\n[groth16.plain]\nkey = 'key.json'"));
    let connection = connect(&daemon).await;
    let challenge = async || connection.challenge().await.unwrap();
    let (first, second) = (challenge().await, challenge().await);
    let proof = setup.prove(&first.challenge.nonce_decimal);
    assert_eq!(first.challenge.nonce.len(), 31);

    let finding = first.answer("meter", proof.clone()).await.unwrap();
    assert_eq!((finding.verdict(), finding.fresh), (Verdict::Valid, true));
    let replayed = second.answer("meter", proof.clone()).await.unwrap();
    assert_eq!((replayed.verdict(), replayed.fresh), (Verdict::Stale, false));
    assert_eq!(connection.verify("meter", proof.clone()).await.unwrap().verdict(), Verdict::Stale);

    let unasked = connection.verify("plain", proof.clone()).await.unwrap();
    assert_eq!((unasked.verdict(), unasked.fresh), (Verdict::Valid, false));
    assert_eq!(challenge().await.answer("plain", proof).await.unwrap().verdict(), Verdict::Malformed);
    let open = challenge().await;
    let forged = Trapdoor::new(2).prove(&open.challenge.nonce_decimal);
    let finding = open.answer("meter", forged).await.unwrap();
    assert_eq!((finding.verdict(), finding.fresh), (Verdict::Invalid, false));
}

#[tokio::test]
async fn a_nonce_expires() {
    let (desk, setup) = (Desk::new(), Trapdoor::new(1));
    desk.write("key.json", setup.key());
    let daemon = desk.serve(&format!("rpc.nonce-lifetime = '1s'\n{GROTH16_ANCHOR}"));
    let open = connect(&daemon).await.challenge().await.unwrap();
    let proof = setup.prove(&open.challenge.nonce_decimal);
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let finding = open.answer("meter", proof).await.unwrap();
    assert_eq!((finding.verdict(), finding.reason.contains("expired")), (Verdict::Stale, true));
}

#[test]
fn the_command_answers_an_epid_challenge() {
    let desk = Desk::with_epid();
    let _daemon = desk.serve(&format!("{EPID_ANCHOR}require-fresh = true"));
    let line = format!("query --config verifier.toml epid --anchor chips {SIGNED}");
    let fresh = |script: &str| shoal_with(desk.folder(), line.split(' ').chain(["--fresh", script]));
    let sign = format!(
        "(cat \"$SHOAL_NONCE_FILE\"; echo report) > message && rm signature && \
         '{SHOAL}' epid sign {GROUP} --key member --message message --out signature"
    );
    assert_eq!(fresh(&sign).ok()["fresh"], true);
    fresh("true").refused(1, "stale", "nonce");
    desk.run(&line).refused(1, "stale", "challenge");
    fresh("false").refused(2, "error", "--fresh ended");
}
