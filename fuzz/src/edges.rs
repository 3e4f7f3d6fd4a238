//! The simulator's edge files and cost profiles.

use std::collections::BTreeSet;
use std::fs;
use std::rc::Rc;

use shoal_simulator::{Graph, Profile, Topology};

use crate::workshop::Workshop;
use crate::{Parser, if_accepted};

const EDGE_FILES: [&str; 4] = [
    "1 2\n2 3\n# a remark\n3 1\n",
    "\u{feff}Our site\r\nfrom,to,bandwidth_mbit,latency_ms,loss\r\n\"gate, north\",pump,24,1.5,0.01\r\npump,é,,,\r\n",
    "sep=;\nSource;Target;note\na;b;x\nb;a;y\n",
    "left\tright\n1\t2\n",
];

pub fn parsers(workshop: &Rc<Workshop>) -> Vec<Parser> {
    let (for_edges, for_profiles, saved) = (workshop.clone(), workshop.clone(), workshop.scratch("saved.toml"));
    Profile::PAPER.save(&saved).unwrap();
    vec![
        Parser::new("edge file", EDGE_FILES, move |text| {
            if_accepted(Topology::File(for_edges.file(text)).graph(None, Topology::DEFAULT_DEGREE, 0), check_graph)
        }),
        Parser::new("profile", [fs::read(&saved).unwrap()], move |text| {
            if_accepted(Profile::named(&for_profiles.file(text)), |profile| {
                profile.save(&saved).unwrap();
                assert_eq!(Profile::named(&saved).unwrap(), profile);
            })
        }),
    ]
}

/// What the simulator relies on: a connected graph with distinct names, no loops, no repeats and finite figures.
fn check_graph(graph: Graph) {
    assert!(graph.radius().is_some());
    assert_eq!(BTreeSet::from_iter(&graph.labels).len(), graph.nodes);
    let mut links = BTreeSet::new();
    for edge in &graph.edges {
        let [from, to] = edge.ends;
        assert!(from != to && links.insert((from.min(to), from.max(to))));
        let figures = [edge.bandwidth_mbit, edge.latency_ms, edge.loss];
        assert!(figures.into_iter().flatten().all(|figure| figure.is_finite() && figure >= 0.0));
    }
}
