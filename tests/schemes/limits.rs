//! Input past a limit.

use std::fs::File;

use shoal_proto::verifier::v1::item::Evidence;
use shoal_proto::verifier::v1::{EpidEvidence, Groth16Evidence, Item, ReflowEvidence, Verdict};
use shoal_verifier::server::MAX_MESSAGE_BYTES;
use tonic::Code;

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
    assert_eq!(connection.verify("chips", desk.signed()).await.unwrap().verdict(), Verdict::Valid);
}

#[test]
fn the_command_stops_reading_a_file_that_is_too_large() {
    let desk = Desk::with_epid();
    File::create(desk.path("huge")).unwrap().set_len(1 << 36).unwrap();
    for line in [
        "groth16 --key huge --proof huge",
        &format!("epid {GROUP} --message huge --signature signature"),
        "reflow --seal huge --document huge",
    ] {
        desk.run(&format!("verify {line}")).refused(2, "malformed", "huge: the file is larger than the limit");
    }
}
