//! Input past a limit.

use std::fs::File;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use shoal_proto::verifier::v1::anchor::Scheme;
use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{
    Anchor, EpidAnchor, EpidEvidence, Groth16Anchor, Groth16Evidence, Item, ReflowEvidence, Verdict,
};
use shoal_verifier::schemes::Prepared;
use shoal_verifier::server::MAX_MESSAGE_BYTES;
use tonic::Code;

use crate::common::{SHOAL, answer_of};
use crate::desk::{Desk, EPID_ANCHOR, GROTH16_ANCHOR, GROUP, Trapdoor, connect};

#[tokio::test]
async fn the_service_refuses_what_is_too_large() {
    let desk = Desk::with_epid();
    desk.write("key.json", Trapdoor::new(1).key());
    let daemon = desk.serve(&format!("{EPID_ANCHOR}{GROTH16_ANCHOR}[reflow.lot]"));
    let connection = connect(&daemon).await;
    let message = |bytes| Evidence::Epid(EpidEvidence { signature: desk.read("signature"), message: vec![0; bytes] });
    let documents =
        |documents| Evidence::Reflow(ReflowEvidence { seal: Some(b"{}".into()), documents, ..Default::default() });

    for (anchor, evidence, phrase) in [
        ("chips", message((16 << 20) + 1), "limit"),
        ("meter", Evidence::Groth16(Groth16Evidence { proof: vec![b' '; (1 << 20) + 1], public: None }), "limit"),
        ("lot", documents(vec![vec![b' '; (1 << 20) + 1]]), "limit"),
        ("lot", documents(vec![b"[1]".into(); 10_001]), "limit"),
        ("lot", documents(vec![["[".repeat(100), "]".repeat(100)].concat().into()]), "64"),
    ] {
        let finding = connection.verify(anchor, evidence).await.unwrap();
        assert!(finding.verdict() == Verdict::Malformed && finding.reason.contains(phrase), "{finding:?}");
    }

    for (evidence, phrase) in
        [(message(MAX_MESSAGE_BYTES), "the limit is"), (documents(vec![vec![]; 70_000]), "fields")]
    {
        let status = connection.verify("chips", evidence).await.unwrap_err();
        assert!(status.code() == Code::OutOfRange && status.message().contains(phrase), "{status}");
    }
    let batch = async |items| connection.verify_batch(vec![Item::default(); items], None).await;
    assert_eq!(batch(1024).await.unwrap().len(), 1024);
    assert_eq!(batch(1025).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(batch(70_000).await.unwrap_err().code(), Code::OutOfRange);

    // A refused anchor is every item's reason, so the reason must not grow with the anchor.
    let supplied = EpidAnchor { hash: Some("x".repeat(100_000)), ..Default::default() };
    let items = vec![Item { anchor: String::new(), evidence: Some(desk.signed()) }; 2];
    let findings = connection.verify_batch(items, Some(Anchor { scheme: Some(Scheme::Epid(supplied)) })).await.unwrap();
    assert!(findings.iter().all(|finding| finding.reason.starts_with("hash: ") && finding.reason.len() < 100));
    assert_eq!(connection.verify("chips", desk.signed()).await.unwrap().verdict(), Verdict::Valid);
}

#[test]
fn a_batch_of_wide_proofs_is_bounded_and_stops_with_its_caller() {
    let mut key: serde_json::Value = serde_json::from_slice(&Trapdoor::new(1).key()).unwrap();
    (key["IC"], key["nPublic"]) = (vec![key["IC"][1].clone(); 10_001].into(), 10_000.into());
    let anchor = Groth16Anchor { key: key.to_string().into(), nonce_input: None };
    let prepared = Prepared::new(Anchor { scheme: Some(Scheme::Groth16(anchor)) }).unwrap();
    let evidence = Trapdoor::new(1).prove("1");
    assert!(prepared.verify(&[&evidence; 105], &|| false)[0].reason.contains("1050000 public inputs in all"));

    let looks = AtomicUsize::new(0);
    let findings = prepared.verify(&[&evidence; 104], &|| looks.fetch_add(1, Ordering::Relaxed) > 0);
    assert!(findings[0].reason.contains("the key takes 10000") && findings[103].reason.contains("the call ended"));
}

#[test]
fn the_command_refuses_huge_endless_and_deep_files_in_bounded_memory() {
    let desk = Desk::with_epid();
    for (name, bytes) in [("huge", 1 << 36), ("large", 4 << 20)] {
        File::create(desk.path(name)).unwrap().set_len(bytes).unwrap();
    }
    desk.write("key", Trapdoor::new(1).key());
    desk.write("deep", "[".repeat(500_000) + &"]".repeat(500_000));
    desk.write("wide", format!(r#"{{"IC": [{}0]}}"#, r#"{"":0},"#.repeat(590_000)));
    desk.write("members", format!(r#"{{{}"":0}}"#, r#""":0,"#.repeat(830_000)));
    let refuses = |line: &str, phrase: &str| {
        let mut command = Command::new("prlimit");
        command.args(["--data=400000000", "--cpu=60", SHOAL]).args(line.split_whitespace());
        answer_of(command.current_dir(desk.folder()).env("RAYON_NUM_THREADS", "2").env("TOKIO_WORKER_THREADS", "2"))
            .refused(2, "malformed", phrase);
    };
    for file in ["huge", "/dev/zero"] {
        for line in [
            format!("verify groth16 --key {file} --proof {file}"),
            format!("verify groth16 --key key --proof {file}"),
            format!("verify epid {GROUP} --message {file} --signature signature"),
            format!("verify epid {GROUP} --message message --signature signature --sigrl {file}"),
            format!("verify reflow --seal {file} --document {file}"),
            format!("epid sign {GROUP} --key {file} --message message --out out"),
            format!("reflow identity --document {file} --out out"),
        ] {
            refuses(&line, &format!("{file}: the file is larger than the limit"));
        }
    }
    refuses("reflow digest /dev/zero --out out", "larger than the limit");
    refuses(&format!("reflow identity --out out --document {}", "large ".repeat(10_000)), "bytes in all");
    refuses(&format!("verify epid {GROUP} --message large --signature large --each {}", ". ".repeat(1024)), "batch");
    refuses("verify groth16 --key wide --proof wide", "JSON values");
    refuses("verify groth16 --key key --proof deep --public deep", "JSON values");
    refuses("reflow identity --document deep --out out", "nested deeper");
    refuses("reflow request --keyring members --out out", "appears twice");
}
