//! Many devices at once.

use std::fs;

use serde_json::json;

use crate::site::{Site, each};

const ENROLL: &str = "fleet enroll fleet --inventory list.csv --measure v1 --rounds 8 --out out";

#[test]
fn bad_rows_are_named_and_the_same_command_finishes_the_job() {
    let site = Site::new();
    let good = "\u{feff}Name;Measure;Firmware version;Light;Site\r\na;;;;x\r\n../Zoë 7;v2;2;TRUE;x\r\n";
    site.write("list.csv", format!("{good}c;absent;;;\r\n\r\na;;;;\r\nd;;two;;\r\n;;1;;\r\ne;;;;x;y\r\n"));
    let first = site.malformed(ENROLL, "5 failed");
    let causes =
        ["line 4, \"c\": ./absent", "line 6, \"a\": the name", "line 7, \"d\"", "line 8: the name", "line 9, \"e\""];
    for (failure, cause) in first["failures"].as_array().unwrap().iter().zip(causes) {
        assert!(failure.as_str().unwrap().starts_with(cause), "{failure}");
    }
    assert_eq!((&first["enrolled"], fs::read_dir(site.path("out")).unwrap().count()), (&json!(2), 2));
    let tag = site.tag("out/a", 1).unwrap();

    site.write("list.csv", format!("{good}c;;;;\r\n"));
    let second = site.ok(ENROLL);
    assert_eq!((&second["enrolled"], &second["already_enrolled"]), (&json!(1), &json!(2)));
    assert_eq!(site.tag("out/a", 1).unwrap(), tag);
    let unusual = second["devices"][1]["folder"].as_str().unwrap();
    assert!(unusual.starts_with("out/_._Zo__7+") && site.tag(unusual, 1).is_ok(), "{unusual}");
    assert!(fs::read_to_string(site.path(unusual).join("node.toml")).unwrap().contains("light = true"));

    let devices = &site.ok("fleet list fleet")["devices"];
    assert_eq!(each(devices, "name"), json!(["../Zoë 7", "a", "c"]));
    assert_eq!(each(devices, "firmware_versions"), json!([[2], [1], [1]]));
    assert_eq!(site.ok("fleet show fleet --name c")["credentials"][0]["last_round"], 8);
    site.malformed("fleet show fleet --name d", "no device named");
    site.malformed(&ENROLL.replace("v1", "v2"), "other firmware");
}

#[test]
fn many_devices_are_revoked_in_one_policy_or_not_at_all() {
    let site = Site::new();
    site.write("list.csv", "name\na\nb\nc\n");
    site.ok(ENROLL);
    site.malformed("fleet revoke fleet --name a --name z", "no device named \"z\"");
    site.ok("fleet revoke fleet --name a");
    site.write("stolen.csv", "name,reason\na,lost\nb,stolen\nb,again\n");
    let revoked = site.ok("fleet revoke fleet --inventory stolen.csv");
    assert_eq!((&revoked["policy"], &revoked["revoked"]), (&json!(3), &json!(1)));
    site.malformed("fleet revoke fleet --inventory stolen.csv", "already revoked");

    assert!(site.tag("out/b", 1).is_ok() && site.tag("out/c", 2).is_ok());
    site.assert_shut_out("out/b", 2, "revoked");
    assert_eq!(each(&site.ok("fleet list fleet")["devices"], "state"), json!(["revoked", "revoked", "active"]));
    site.malformed("fleet renew fleet --name b --out parcels", "revoked");
    assert_eq!(site.ok("fleet renew fleet --all --out parcels")["devices"], 1);
}
