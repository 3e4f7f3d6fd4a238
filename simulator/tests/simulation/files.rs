//! What the simulator reads and writes.

use shoal_simulator::{Drawing, Graph, Profile, Scenario, Simulation, Strategy, Topology, page, to_csv};
use tempfile::NamedTempFile;

fn saved(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

fn edges(contents: impl AsRef<[u8]>) -> Result<Graph, String> {
    Topology::File(saved(contents).path().into()).graph(None, 6.0, 1).map_err(|error| error.to_string())
}

#[test]
fn edge_files_give_one_graph_however_they_are_saved() {
    let forms = [
        "1,2\n2,3\n3,4",
        "1 2\n2   3\n  3\t4\n",
        "\u{feff}from,to\r\n1,2\r\n2,3\r\n3,4\r\n\r\n",
        "left right\n1 2\n2 3\n3 4\n",
        "# a comment, with a comma\n1\t2\n\n2\t3\n3\t4\n",
        "Plant 7;;\n;;\n\"Source\";\"Target\";\n\"1\";\"2\";\n2 ; 3;\n3;4;\n;;\n",
        ",target,source,note\r0,2,1,\"near, indoors\"\r1,3,2\r2,4,3,far\r",
        "sep=;\n１;2\n2;3\n3;4\n",
        "1,2\n2,1\n2,3\n3,4\n3,2\n",
        "1E+00,2E+00\n2,3.0\n3,4.00\n",
        "\"1\",\"2\"\n\"2\",\"3\"\n\"3\",\"4\"",
    ];
    for text in forms {
        let graph = edges(text).unwrap();
        let ends: Vec<_> = graph.edges.iter().map(|edge| edge.ends).collect();
        assert_eq!((graph.labels.join(" "), ends), ("1 2 3 4".into(), vec![[0, 1], [1, 2], [2, 3]]), "{text:?}");
    }
}

#[test]
fn edge_files_may_name_devices_and_describe_links() {
    let graph =
        edges("from,to,latency_ms,Bandwidth (Mbit),loss\nroof cam,hub,2.5,,\nhub,\"door, east\",,1,0.1\n").unwrap();
    assert_eq!(graph.labels, ["roof cam", "hub", "door, east"]);
    let figures: Vec<_> = graph.edges.iter().map(|edge| [edge.latency_ms, edge.bandwidth_mbit, edge.loss]).collect();
    assert_eq!(figures, [[Some(2.5), None, None], [None, Some(1.0), Some(0.1)]]);
    assert_eq!(edges("hub 1\n1 2\n").unwrap().nodes, 3, "a first link was taken for a header");
}

#[test]
fn bad_edge_files_get_their_cause() {
    let cases: [(&[u8], &str); 17] = [
        (b"1,2\n02,3\n", "differ only in case or leading zeros"),
        (b"from,to\na,\"b\nc\",d\n", "line 2: a quoted cell does not end on its line"),
        (b"a,\x1b[2Jb\n", "line 1: the name \"\\u{1b}[2Jb\" holds a control character"),
        (b"1,1.0\n", "linked to itself"),
        (b"1,2\n#REF!,2\n", "line 2: \"#REF!\" stands where"),
        (b"hub,a\na,Hub\n", "differ only in case"),
        (b"", "lists no links"),
        (b"from,to\n", "lists no links"),
        (b"1,2\r\n2,3\r\n4\r\n", "line 3: a link needs two devices"),
        (b"1,2\n2,2\n", "line 2: \"2\" is linked to itself"),
        (b"1 2 0.5\n", "line 1: 3 columns where 2 were expected"),
        (b"a,b\nc,d\n", "no path leads from \"a\" to \"c\""),
        (b"from;to;loss\n1;2;0,1\n", "line 2: loss is \"0,1\""),
        (b"from,to,loss\n1,2,5\n", "line 2: loss must be from 0 to 0.9"),
        (b"from,to,latency\n1,2,5\n", "call it latency_ms"),
        (b"from,to,loss\n1,2,0.1\n2,1,0.2\n", "line 3: \"2\" and \"1\" are already linked"),
        (b"\xff\xfe1\0,\x002\0", "save it as UTF-8"),
    ];
    for (contents, expected) in cases {
        let error = edges(contents).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let error = Topology::File(saved("1,2").path().into()).graph(Some(3), 6.0, 1).unwrap_err().to_string();
    assert!(error.contains("has 2 devices, but 3 were asked for"), "{error}");
}

#[test]
fn control_characters_in_files_and_their_names_do_not_reach_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("site\n\u{1b}[2J");
    std::fs::write(&path, "1,2").unwrap();
    let name = Topology::File(path.clone()).graph(None, 6.0, 1).unwrap().name;
    assert_eq!(name, r"site\n\u{1b}[2J");
    std::fs::write(&path, "\u{1b}[2J").unwrap();
    let errors = [Topology::File(path.clone()).graph(None, 6.0, 1).unwrap_err(), Profile::named(&path).unwrap_err()];
    for error in errors.map(|error| error.to_string()) {
        assert!(error.contains(&name) && !error.contains('\u{1b}'), "{error:?}");
    }
}

#[test]
fn profiles_are_saved_and_read() {
    let profile = Profile { verify_seconds: 0.007, parallel_speedup: 1.9, bandwidth_mbit: 5000.0, ..Profile::PAPER };
    let file = saved("");
    profile.save(file.path()).unwrap();
    assert_eq!(Profile::named(file.path()).unwrap(), profile);

    let typed =
        "\u{feff}attest-seconds = 2\r\nmerge-seconds = 0.356\r\nverify-seconds = 0\r\nbundle-bytes = 130_000\r\n";
    assert_eq!(Profile::named(saved(typed).path()).unwrap(), Profile::named("paper".as_ref()).unwrap());
    let cases = [
        (format!("{typed}version = 2"), "has version 2"),
        (format!("{typed}speedup = 2"), "unknown field `speedup`"),
        (typed.replace("0.356", "nan"), "merge-seconds must be from 0"),
        (typed.replace("verify", "#"), "missing field `verify-seconds`"),
        ("#".repeat(70_000), "larger than"),
    ];
    for (text, expected) in cases {
        let error = Profile::named(saved(text).path()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn names_stay_text_in_the_page_and_the_spreadsheet() {
    let graph = Graph { name: "=1+<script>\",".into(), ..edges("<script>,b\nb,c\n").unwrap() };
    let scenario = Scenario::new(graph, Strategy::Tree, 1);
    let run = Simulation::run(&scenario, |_| {}).unwrap();
    let outcomes = [run.outcome()];

    let html = page(&scenario, &outcomes, &[Drawing::of(&run, &outcomes[0]).unwrap()]);
    assert!(html.contains("<title>&lt;script&gt;</title>") && html.contains("node root"));
    assert!(!["<script", "http", "NaN", "inf"].iter().any(|text| html.contains(text)));

    let csv = to_csv(&outcomes).unwrap();
    let mut reader = csv::Reader::from_reader(&csv[..]);
    let row: std::collections::BTreeMap<String, String> = reader.deserialize().next().unwrap().unwrap();
    assert_eq!([&row["topology"], &row["devices"], &row["radius"]], ["'=1+<script>\",", "3", "1"]);
    assert_eq!(row["seconds"].parse(), Ok(outcomes[0].seconds));
}
