//! `kill -9` in the middle of each command, and commands that run at once.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::common::{SHOAL, available};
use crate::site::{Site, each};

const SEED: u64 = 5;

/// Every command that writes, in an order in which each can run. `publish` writes nothing on the operator's side.
const SCRIPT: [&str; 31] = [
    "fleet init other",
    "fleet enroll fleet --name a --measure IMAGE --rounds 8 --out out/a",
    "fleet enroll fleet --inventory list.csv --measure IMAGE --rounds 8 --out out",
    "device request out/blind --out blind.request",
    "fleet answer fleet blind.request --out parcels",
    "device install out/blind parcels",
    "fleet update fleet --name a --firmware-version 2 --measure v2 --rounds 8 --out parcels",
    "fleet manufacturer rotate fleet",
    "fleet renew fleet --all --within 1d --rounds 9 --out parcels",
    "device install out/a parcels",
    "device install out/blind parcels",
    "fleet revoke fleet --name b",
    "fleet manufacturer retire fleet --id 1",
    "fleet policy fleet --add-context insurer",
    "fleet manufacturer create fleet --id 3",
    "fleet manufacturer revoke fleet --id 3",
    "fleet manufacturer init maker --fleet fleet/fleet.pub --id 2",
    "fleet manufacturer accept fleet maker/manufacturer.pub --out certificate",
    "fleet import maker certificate",
    "fleet manufacturer window maker --out window",
    "fleet import fleet window",
    "fleet enroll maker --name c --blind --measure IMAGE --rounds 8 --out out/c",
    "fleet revoke maker --name c --out request",
    "fleet import fleet request",
    "fleet manufacturer rotate maker",
    "fleet board fleet --out board",
    "fleet verifier fleet --out verifier",
    "fleet evict fleet --name board",
    "fleet rotate-board-key fleet",
    "fleet export fleet --out publication",
    "fleet release fleet --out round",
];

fn copy_of(site: &Site) -> Site {
    let copy = Site(tempfile::tempdir().unwrap());
    assert!(Command::new("cp").arg("-a").arg(site.root().join(".")).arg(copy.root()).status().unwrap().success());
    copy
}

/// What the folders amount to, without what is random or counts repetitions.
fn outcome(site: &Site) -> Value {
    let (folder, release) = (site.folder(), site.release(2));
    let (policy, terms) = (folder.newest_policy().unwrap(), release.round.policy().terms());
    let devices = folder.records().unwrap().into_iter().map(|record| {
        let issues: Vec<_> = record.issues.iter().map(|issue| (issue.firmware_version, issue.rounds.end)).collect();
        let attests = site.tag(&format!("out/{}", record.name), 2).is_ok();
        json!([record.name, record.standing(Some(&policy)).name(), issues, attests])
    });
    let challenges: Vec<_> =
        terms.manufacturers().into_iter().map(|id| (id, release.round.challenge(id).is_some())).collect();
    let names = |folder: &str| -> BTreeSet<String> {
        let entries = site.path(folder).read_dir().into_iter().flatten();
        entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| !name.starts_with('.'))
            .collect()
    };
    let files = ["", "parcels", "board", "verifier", "maker", "other"].map(names);
    json!([devices.collect::<Vec<_>>(), challenges, terms.contexts, release.revocations.devices.len(), files])
}

/// Runs the script. Each command is first run on copies by `kill`, for as long as that says to go on.
fn survives(mut kill: impl FnMut(&Site, &str, u32) -> bool) {
    let mut site = Site::new();
    let images = Site::new();
    site.write("list.csv", "name,blind\nb,no\nblind,yes\n");
    for line in SCRIPT {
        let line = line.replace("IMAGE", images.path("v1").to_str().unwrap());
        let whole = copy_of(&site);
        whole.ok(&line);
        let expected = outcome(&whole);
        for attempt in 1.. {
            let copy = copy_of(&site);
            if !kill(&copy, &line, attempt) {
                assert!(attempt > 1, "{line}: it was never killed");
                break;
            }
            outcome(&copy);
            let again = copy.run(&line);
            let was_done =
                ["already", "no earlier key", "in good standing"].map(|phrase| again.json.to_string().contains(phrase));
            assert!(again.code == 0 || was_done.contains(&true), "{line}, attempt {attempt}, seed {SEED}: {again:?}");
            assert_eq!(outcome(&copy), expected, "{line}, attempt {attempt}, seed {SEED}");
        }
        site = whole;
    }
}

fn quiet<'a>(command: &'a mut Command, site: &Site, line: &str) -> &'a mut Command {
    command.args(line.split_whitespace()).current_dir(site.root()).stdout(Stdio::null()).stderr(Stdio::null())
}

#[test]
fn each_command_survives_a_kill_at_random_times() {
    let mut random = StdRng::seed_from_u64(SEED);
    let mut duration = Default::default();
    survives(|site, line, attempt| {
        if attempt == 1 {
            let (copy, started) = (copy_of(site), Instant::now());
            assert!(quiet(&mut Command::new(SHOAL), &copy, line).status().unwrap().success());
            duration = started.elapsed();
        }
        let mut child = quiet(&mut Command::new(SHOAL), site, line).spawn().unwrap();
        thread::sleep(duration.mul_f64(random.random()));
        child.kill().and_then(|()| child.wait()).unwrap();
        attempt <= 3
    });
}

/// Each file is synced before it is moved into place, and its folder after, so these are all the states there are.
#[test]
fn each_command_survives_a_kill_at_every_sync() {
    if !available(
        "strace",
        Command::new("strace").args(["-qq", "-e", "trace=none", "true"]).status().is_ok_and(|status| status.success()),
    ) {
        return;
    }
    survives(|site, line, attempt| {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-e", "trace=fsync", "-e", &format!("inject=fsync:signal=KILL:when={attempt}"), SHOAL]);
        let status = quiet(strace.env("RAYON_NUM_THREADS", "1"), site, line).status().unwrap();
        assert!(status.success() || status.signal() == Some(9), "{line}: {status}");
        !status.success()
    });
}

#[test]
fn commands_that_run_at_once_lose_nothing() {
    let site = Site::new();
    let names: Vec<String> = (0..12).map(|index| format!("device-{index}")).collect();
    site.write("list.csv", format!("name\n{}\n", names.join("\n")));
    let at_once = |lines: Vec<String>| -> Vec<_> {
        let run = |line: &String| site.run(line);
        thread::scope(|scope| {
            let threads: Vec<_> = lines.iter().map(|line| scope.spawn(move || run(line))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    };
    let enrolled = at_once(vec!["fleet enroll fleet --inventory list.csv --measure v1 --out out".to_owned(); 3]);
    assert_eq!(enrolled.into_iter().map(|answer| answer.ok()["enrolled"].as_u64().unwrap()).sum::<u64>(), 12);

    let mut lines: Vec<_> = names[..6].iter().map(|name| format!("fleet revoke fleet --name {name}")).collect();
    lines.extend(
        ["manufacturer rotate fleet", "rotate-board-key fleet", "manufacturer create fleet --id 2"]
            .map(|line| format!("fleet {line}")),
    );
    lines.extend([("2", "v2"), ("3", "list.csv")].map(|(version, image)| {
        format!("fleet update fleet --name device-9 --firmware-version {version} --measure {image} --out parcels")
    }));
    at_once(lines).into_iter().for_each(|answer| drop(answer.ok()));
    let policy = site.ok("fleet policy fleet");
    assert_eq!(
        [&policy["policy"], &policy["revoked"], &each(&policy["manufacturers"], "keys")],
        [&json!(10), &json!(6), &json!([2, 1])]
    );
    assert_eq!(site.ok("fleet show fleet --name device-9")["firmware_versions"], json!([1, 2, 3]));
    assert!(names.iter().enumerate().all(|(index, name)| site.tag(&format!("out/{name}"), 2).is_ok() == (index >= 6)));

    let rivals = at_once((0..4).map(|_| "fleet init contested".to_owned()).collect());
    assert_eq!(rivals.iter().filter(|answer| answer.code == 0).count(), 1);
    site.ok("fleet release contested --out round");
}
