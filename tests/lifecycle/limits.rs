//! Input past each limit of `docs/formats.md`, under a cap on memory and CPU time.

use std::process::Command;

use shoal_attest::policy::AcceptedKey;

use crate::common::{SHOAL, answer_of};
use crate::site::{Site, assert_fails};

#[track_caller]
fn refused_under_caps(site: &Site, line: &str, phrase: &str) {
    let mut command = Command::new("prlimit");
    command.args(["--data=400000000", "--cpu=30", SHOAL]).args(line.split_whitespace());
    // The stacks of threads count as data.
    let refusal =
        answer_of(command.env("RAYON_NUM_THREADS", "2").current_dir(site.root())).refused(2, "malformed", phrase);
    assert!(refusal.to_string().len() < 2000, "{line}: the refusal is no short message");
}

#[test]
fn an_endless_file_is_refused_in_the_place_of_any_input() {
    let site = Site::new();
    site.enroll("fleet", "a", "");
    for line in [
        "fleet enroll fleet --inventory /dev/zero --measure v1 --out never",
        "fleet revoke fleet --inventory /dev/zero",
        "fleet update fleet --all --firmware-version 2 --pcrs /dev/zero --out never",
        "fleet answer fleet /dev/zero --out parcels",
        "fleet audit fleet /dev/zero",
        "fleet import fleet /dev/zero",
        "fleet manufacturer init never --fleet /dev/zero --id 2",
        "fleet manufacturer accept fleet /dev/zero --out never",
        "attest a --round /dev/zero --out never",
        "aggregate /dev/zero --fleet fleet/fleet.pub --out never",
        "device install a /dev/zero",
    ] {
        refused_under_caps(&site, line, "larger than the limit");
    }
    refused_under_caps(&site, "component --check --config /dev/zero", "must be a regular file");
    refused_under_caps(&site, "fleet enroll fleet --name b --measure /dev/zero --out never", "is not a file");

    assert!(Command::new("mkfifo").arg(site.path("parcels/pipe.parcel")).status().unwrap().success());
    site.invalid("device install a parcels", "none of these");
}

#[test]
fn no_shape_of_a_text_file_takes_much_memory() {
    let site = Site::new();
    let dense_row = format!("x{}\n", ",a".repeat(30_000));
    let inventories: [(&dyn Fn() -> String, &str); 6] = [
        (&|| format!("name{}\nx\n", ",a".repeat(30_000_000)), "line 1: a row has at most"),
        (
            &|| format!("name\n{}", "\"\n\",,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,".repeat(1_500_000)),
            "line 2: a quotation",
        ),
        (&|| format!("name\n{}x", ",\n".repeat(3_000_000)), "lines"),
        (&|| format!("name\n{}", "x\n".repeat(250_001)), "at most 250000 rows"),
        (&|| format!("name,{}\n{}", "k".repeat(60_000), "x,1\n".repeat(250_000)), "no device named"),
        (&|| format!("name{}\n{}", ",k".repeat(30_000), dense_row.repeat(1000)), "no device named"),
    ];
    for (inventory, phrase) in inventories {
        site.write("list.csv", inventory());
        refused_under_caps(&site, "fleet revoke fleet --inventory list.csv", phrase);
    }
    for value in ["[".repeat(1_000_000), "{a=".repeat(300_000), format!("{{{}a=1}}", "a.".repeat(400_000))] {
        site.write("deep.toml", format!("format = 1\nkey = {value}"));
        refused_under_caps(&site, "fleet manufacturer init never --fleet deep.toml --id 2", "deep.toml: line ");
    }
}

#[test]
fn a_number_or_a_name_past_its_limit_is_refused() {
    let site = Site::new();
    let enroll = "fleet enroll fleet --measure v1 --out never";
    let contexts: String = (0..33).map(|index| format!(" --add-context {index}")).collect();
    for (line, phrase) in [
        (format!("{enroll} --name a --rounds 0"), "1 to 1048576 rounds"),
        (format!("{enroll} --name a --rounds 1048577"), "1 to 1048576 rounds"),
        (format!("{enroll} --name {}", "n".repeat(257)), "1 to 256 bytes"),
        (format!("fleet policy fleet{contexts}"), "at most 32 verifier contexts"),
        (format!("fleet policy fleet --add-context {}", "c".repeat(65)), "at most 64 bytes"),
        ("fleet init never --period 367d".to_owned(), "366 days"),
        ("fleet init never --period 1500ms".to_owned(), "whole number of seconds"),
        ("fleet export fleet --window 16384d --out never".to_owned(), "at most 16384 rounds"),
        ("fleet export fleet --window 500000000000y --out never".to_owned(), "at most 16384 rounds"),
        ("device check absent --timeout 500000000000y".to_owned(), "to a day"),
    ] {
        refused_under_caps(&site, &line, phrase);
    }
    let too_many_keys = site.folder().amend_policy(None, |terms, _| {
        terms.keys = (1..=65).map(|manufacturer| AcceptedKey { manufacturer, ..terms.keys[0].clone() }).collect();
        Ok(())
    });
    assert_fails(too_many_keys, "at most 64 manufacturer keys");
    assert!(!site.path("never").exists());
}

#[test]
fn each_row_may_have_its_own_number_of_rounds() {
    let site = Site::new();
    let rows: String = (1..=12).map(|rounds| format!("d{rounds},{rounds}\n")).collect();
    site.write("list.csv", format!("name,rounds\n{rows}"));
    site.ok("fleet enroll fleet --inventory list.csv --measure v1 --out out");
    assert!(site.tag("out/d1", 1).is_ok() && site.tag("out/d12", 7).is_ok());
    site.assert_shut_out("out/d1", 2, "covers rounds 1 to 1");
}
