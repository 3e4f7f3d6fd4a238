//! `shoal sim` refuses what is past its limits, under a cap on memory and CPU time.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use crate::common::{SHOAL, answer_of, swarm_turn};

#[track_caller]
fn assert_refused(folder: &Path, options: &str, phrase: &str) {
    let mut command = Command::new("prlimit");
    command.current_dir(folder).args(["--data=500000000", "--cpu=20", SHOAL, "sim"]).args(options.split(' '));
    answer_of(&mut command).refused(2, "malformed", phrase);
}

#[tokio::test]
async fn huge_and_endless_files_are_refused() {
    let (_turn, folder) = (swarm_turn().await, tempfile::tempdir().unwrap());
    assert_refused(folder.path(), "--topology /dev/zero", "larger than 134217728 bytes");
    assert_refused(folder.path(), "--profile /dev/zero", "larger than 65536 bytes");
    let mut too_many = String::new();
    (0..=500_000).for_each(|link| writeln!(too_many, "{},{}", 2 * link, 2 * link + 1).unwrap());
    let files = [
        ("--topology", "1,2\n".repeat(10_000_000), "limit of 9000000 lines"),
        ("--topology", ",".repeat(30_000_000), "line 1 is longer than the limit"),
        ("--topology", format!("a,{}", "b".repeat(257)), "limit of 256 bytes"),
        ("--topology", too_many, "the limit is 1000000 devices"),
        ("--profile", format!("version = {}", "[".repeat(4000)), "recurs"),
    ];
    for (option, text, phrase) in files {
        std::fs::write(folder.path().join("file"), text).unwrap();
        assert_refused(folder.path(), &format!("{option} file"), phrase);
    }
}

#[tokio::test]
async fn options_past_their_limits_are_refused() {
    let (_turn, folder) = (swarm_turn().await, tempfile::tempdir().unwrap());
    let cases = [
        ("--devices 1000001", "number of devices must be from 1 to 1000000"),
        ("--devices 18446744073709551615", "number of devices"),
        ("--devices 1", "at least 2 nodes"),
        ("--topology complete --devices 1000000", "the limit is 4000000"),
        ("--devices 100000 --degree 1000", "the limit is 4000000"),
        ("--degree nan", "mean degree"),
        ("--topology chain --devices 20000 --light 1", "where nobody merges"),
        ("--bandwidth 0", "bandwidth"),
        ("--latency 500000000000y", "latency"),
        ("--loss 1", "loss"),
        ("--cores 0", "cores"),
        ("--jitter inf", "jitter"),
        ("--period 500000000000y", "period"),
        ("--patience 0s", "patience"),
        ("--churn 1 --churn-window 500000000000y --downtime 500000000000y", "30 days"),
        ("--detection 31d", "30 days"),
        ("--tamper 18446744073709551615 --misbehave lie=18446744073709551615", "than the 100 there are"),
    ];
    cases.into_iter().for_each(|(options, phrase)| assert_refused(folder.path(), options, phrase));
    let sizes = ["10"; 100].join(",");
    assert_refused(folder.path(), &format!("sweep --out page.html --devices {sizes}"), "the limit is 1000");
}
