//! Staleness, the webhook, tokens and metrics.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use ear::{Ear, RawValue, TrustTier};
use jiff::Timestamp;
use serde_json::Value;
use shoal_proto::verifier::v1::Verdict;

use crate::desk::{Desk, EPID_ANCHOR, GROTH16_ANCHOR, GROUP, SIGNED, Trapdoor, connect};
use crate::site::{HOUR, PAGE, Site, assert_holds, command, fetch, has_tool, output_of, repository_file};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_watcher_is_told_when_the_result_goes_stale() {
    let site = Site::new(Desk::new(), SECOND, Duration::ZERO);
    site.remember(1, 8, 0);
    // On a slow machine the result may be stale before the watcher sees it, and then it gets longer.
    for margin in (1..8).map(|attempt| 1 << attempt) {
        let grace = site.schedule.round_at(Timestamp::now()) + margin;
        let daemon = site.serve(&format!("{PAGE}results.grace = '{grace}s'"));
        let mut results = connect(&daemon).await.watch(8).await.unwrap();
        let mut next = async || results.message().await.unwrap().unwrap().appraisal.unwrap().verdict();
        if next().await == Verdict::Valid {
            assert_eq!(next().await, Verdict::Stale);
            site.desk.query("latest").refused(1, "stale", "round 1");
            assert_holds(&fetch(&daemon, "GET /metrics"), &["{verdict=\"stale\"} 1", "{verdict=\"valid\"} 0"]);
            return assert_holds(&fetch(&daemon, "GET /"), &[">stale</h2>", "Stale for"]);
        }
    }
    panic!("the result was never fresh");
}

fn receive(hook: &TcpListener, status: u16) -> Value {
    let mut request = BufReader::new(hook.accept().unwrap().0);
    let head: Vec<_> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "POST /hook-secret HTTP/1.1");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
    let event = serde_json::from_reader(request.by_ref().take(length)).unwrap();
    write!(request.get_mut(), "HTTP/1.1 {status} Status\r\ncontent-length: 0\r\n\r\n").unwrap();
    event
}

#[test]
fn the_webhook_hears_of_each_missed_round_and_of_recovery() {
    let (site, hook) = (Site::new(Desk::new(), SECOND, Duration::ZERO), TcpListener::bind("127.0.0.1:0").unwrap());
    // Of every four rounds, one brings nothing, one too few, and two enough.
    (1..400).filter(|round| round % 4 > 0).for_each(|round| site.remember(round, 6 + round % 4, 0));
    let url = format!("http://{}/hook-secret", hook.local_addr().unwrap());
    let daemon = site.serve(&format!("{PAGE}[results]\nexpected-devices = 8\nwebhook = '{url}'"));

    assert_eq!(receive(&hook, 500), receive(&hook, 204));
    let mut seen = std::collections::BTreeSet::new();
    while seen.len() < 3 {
        let event = receive(&hook, 204);
        let place = event["round"].as_u64().unwrap() % 4;
        let expected = [
            ("missed", "no-result", 0),
            ("missed", "too-few", 7),
            ("recovered", "valid", 8),
            ("recovered", "valid", 9),
        ];
        let (kind, verdict, devices) = expected[place as usize];
        assert!(event["event"] == kind && event["verdict"] == verdict && event["devices"] == devices, "{event}");
        assert_eq!(event["expected"], 8);
        seen.insert(verdict);
    }
    assert!(!fetch(&daemon, "GET /metrics").contains("shoal_missed_rounds_total 0"));
    let log = daemon.process.log();
    assert!(log.contains("the webhook answered 500") && !log.contains("hook-secret"), "{log}");
}

fn open_token(desk: &Desk, public_key: &str, token: &str) -> Result<Ear, ear::Error> {
    let key = jsonwebtoken::DecodingKey::from_ec_pem(&desk.read(public_key)).unwrap();
    Ear::from_jwt(token, jsonwebtoken::Algorithm::ES256, &key)
}

#[tokio::test]
async fn verdicts_come_as_signed_tokens() {
    let (site, setup) = (Site::new(Desk::with_epid(), HOUR, Duration::ZERO), Trapdoor::new(1));
    let desk = &site.desk;
    desk.ok("certificates tls");
    desk.ok("certificates other");
    desk.write("key.json", setup.key());
    site.remember(1, 8, 0);
    let daemon = site.serve(&format!("results.token-key = 'tls/token.key'\n{EPID_ANCHOR}{GROTH16_ANCHOR}"));

    let (named, supplied) = (format!("epid --anchor chips {SIGNED}"), format!("epid {GROUP} {SIGNED}"));
    for (call, scheme, status, claim) in [
        ("latest", "swarm", TrustTier::Affirming, ("devices", RawValue::Integer(8))),
        ("latest --expect 9", "swarm", TrustTier::Warning, ("expected", RawValue::Integer(9))),
        ("latest --min-policy 2", "swarm", TrustTier::Contraindicated, ("devices", RawValue::Integer(0))),
        ("verify message", "swarm", TrustTier::None, ("verdict", RawValue::String("malformed".into()))),
        (&named, "epid", TrustTier::Affirming, ("anchor", RawValue::String("chips".into()))),
        (&supplied, "epid", TrustTier::None, ("trusted", RawValue::Bool(false))),
    ] {
        let answer = desk.query(call).json;
        let token = answer["token"].as_str().unwrap();
        let appraisal = &open_token(desk, "tls/token.pub", token).unwrap().submods[scheme];
        assert_eq!((appraisal.status, &appraisal.verifier_claims[claim.0]), (status, &claim.1), "{call}");
        assert!(open_token(desk, "other/token.pub", token).is_err());
    }

    let latest = desk.query("latest").ok();
    let fresh_until: Timestamp = latest["fresh_until"].as_str().unwrap().parse().unwrap();
    assert_eq!(
        open_token(desk, "tls/token.pub", latest["token"].as_str().unwrap()).unwrap().exp,
        Some(fresh_until.as_second())
    );
    assert_eq!(desk.query(&format!("latest --at {}", Timestamp::now())).ok()["token"], Value::Null);

    let open = connect(&daemon).await.challenge().await.unwrap();
    let (nonce, proof) = (open.challenge.nonce.clone(), setup.prove(&open.challenge.nonce_decimal));
    let token = open.answer("meter", proof).await.unwrap().token;
    assert_eq!(open_token(desk, "tls/token.pub", &token).unwrap().nonce, Some(nonce.as_slice().try_into().unwrap()));
}

#[test]
fn metrics_count_checks_and_name_nothing() {
    let site = Site::new(Desk::with_epid(), HOUR, Duration::ZERO);
    site.remember(1, 7, 0);
    let daemon = site.serve(&format!("{PAGE}results.expected-devices = 8\n{EPID_ANCHOR}"));
    site.desk.query(&format!("epid --anchor chips {SIGNED}")).ok();
    site.desk.query("round 5").refused(2, "error", "NotFound");
    site.desk.write("group/group.bin", "");
    site.desk.query("reload").refused(2, "malformed", "not reloaded");
    let metrics = fetch(&daemon, "GET /metrics");
    let expected = [
        "shoal_checks_total{scheme=\"epid\",verdict=\"valid\"} 1",
        "shoal_rpc_calls_total{method=\"VerifyBatch\",code=\"Ok\"} 1",
        "shoal_rpc_calls_total{method=\"GetRound\",code=\"NotFound\"} 1",
        "shoal_result_verdict{verdict=\"too-few\"} 1",
        "shoal_result_devices 7",
        "shoal_expected_devices 8",
        "shoal_anchor_failures 1",
    ];
    assert_holds(&metrics, &expected);
    assert!(!metrics.contains("chips"), "{metrics}");

    // A board adds the metrics of its window, and warns because this one is short.
    let other = Desk::new();
    other.ok("fleet init fleet --period 1s");
    other.ok("fleet board fleet --out keys --window 1h");
    other.write("board.toml", format!("format = 1\nfolder = 'keys'\n{PAGE}"));
    let board = shoal_node::local::Daemon::start(
        crate::common::SHOAL.as_ref(),
        shoal_node::config::Kind::Board,
        other.folder(),
    );
    let board = board.unwrap();
    let status = other.ok("board status --config board.toml");
    assert!(status["last_covered_round"].as_u64() >= Some(3600));
    assert_holds(status["warning"].as_str().unwrap(), &["shoal fleet publish"]);
    let metrics = metrics + &fetch(&board, "GET /metrics");
    assert_holds(&metrics, &["shoal_coverage_ending 1"]);

    let [rules, manual] =
        ["deploy/alerts.yml", "docs/operations.md"].map(|file| std::fs::read_to_string(repository_file(file)).unwrap());
    let words = rules.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    assert_holds(&metrics, &words.filter(|word| word.starts_with("shoal_")).collect::<Vec<_>>());
    let served = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_holds(&manual, &served.collect::<Vec<_>>());
    if has_tool(&other, "promtool", &["--version"]) {
        output_of(command(&other, "promtool").args(["check", "rules"]).arg(repository_file("deploy/alerts.yml")));
    }
}
