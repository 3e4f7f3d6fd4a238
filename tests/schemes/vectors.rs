//! Files that the real tools wrote, with their answers.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::{Answer, shared, shoal_with};
use crate::desk::Desk;

/// A flag, and its file within a case.
type Files = [(&'static str, &'static str)];

#[test]
fn groth16() {
    check("groth16", &[("key", "key")], &[("proof", "proof"), ("public", "public")], |case| {
        match case["note"].as_str().unwrap() {
            note if note.starts_with("[weak key]") => vec!["malformed"],
            note if note.starts_with("[any rejection]") => vec!["invalid", "malformed"],
            _ => vec![case["expect"].as_str().unwrap()],
        }
    });
}

#[test]
fn epid() {
    let anchor = [
        ("group", "group.bin"),
        ("ca", "ca.bin"),
        ("basename", "basename.bin"),
        ("privrl", "privrl.bin"),
        ("sigrl", "sigrl.bin"),
        ("grouprl", "grouprl.bin"),
        ("verifierrl", "verifierrl.bin"),
    ];
    let evidence = [("message", "message.bin"), ("signature", "signature.bin")];
    check("epid", &anchor, &evidence, |case| vec![case["expect"].as_str().unwrap()]);
}

#[test]
fn reflow() {
    let evidence = [
        ("seal", "seal.json"),
        ("signature", "signature.json"),
        ("passport", "passport.json"),
        ("document", "document.json"),
    ];
    check("reflow", &[("issuer", "issuer.json")], &evidence, |case| {
        match case.get("strict_expect").unwrap_or(&case["expect"]).as_str().unwrap() {
            "valid" => vec!["unauthenticated"],
            other => vec![other],
        }
    });
}

/// Puts each case to the command, to a service with the anchor supplied, and to one with the anchor configured.
fn check(scheme: &str, anchor: &Files, evidence: &Files, expected: fn(&Value) -> Vec<&str>) {
    let Some(folder) = shared(&format!("vectors/{scheme}")) else { return };
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(cases.len() >= 20);
    let desk = Desk::new();
    let daemon = desk.serve("");
    let query = ["query".to_owned(), format!("--server={}", daemon.addresses.rpc), scheme.to_owned()];

    for case in &cases {
        let described: Value = serde_json::from_slice(&fs::read(case.join("case.json")).unwrap()).unwrap();
        let run = |start: &[String], files: &[&Files]| {
            let flags = files.iter().flat_map(|files| present(case, files));
            let flags = flags.map(|(flag, path)| format!("--{flag}={}", path.display()));
            let Answer { code, json } = shoal_with(case, start.iter().cloned().chain(flags));
            assert_eq!(code, exit_code(&json["verdict"]), "{}: {json}", case.display());
            json
        };
        let here = run(&["verify".to_owned(), scheme.to_owned()], &[anchor, evidence]);
        assert!(expected(&described).contains(&here["verdict"].as_str().unwrap()), "{}: {here}", case.display());

        let supplied = run(&query, &[anchor, evidence]);
        let untrusted = if here["verdict"] == "valid" { "unauthenticated".into() } else { here["verdict"].clone() };
        assert_eq!((&supplied["verdict"], &supplied["trusted"]), (&untrusted, &false.into()), "{}", case.display());

        let setting = |(key, path): (&str, PathBuf)| match key {
            "issuer" => format!("issuers = [{path:?}]\n"),
            _ => format!("{key} = {path:?}\n"),
        };
        let name = case.file_name().unwrap().display();
        desk.configure(&format!("[{scheme}.{name}]\n{}", present(case, anchor).map(setting).collect::<String>()));
        let reloaded = desk.query("reload");
        let named = run(&[&query[..], &[format!("--anchor={name}")]].concat(), &[evidence]);
        if reloaded.code == 0 {
            assert_eq!(named["trusted"], true);
            here.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&named[key], value, "{name}: {key}"));
        } else {
            // The case is about its anchor, which the service refuses for the same reason.
            assert_eq!(reloaded.json["anchors"][0]["failure"], here["reason"]);
            assert_eq!((&named["verdict"], &named["trusted"]), (&"malformed".into(), &false.into()));
        }
    }
}

fn present<'a>(case: &'a Path, files: &'a Files) -> impl Iterator<Item = (&'static str, PathBuf)> + 'a {
    files.iter().map(|&(flag, file)| (flag, case.join(file))).filter(|(_, path)| path.exists())
}

fn exit_code(verdict: &Value) -> i32 {
    match verdict.as_str().unwrap() {
        "valid" => 0,
        "malformed" => 2,
        "unauthenticated" => 3,
        _ => 1,
    }
}
