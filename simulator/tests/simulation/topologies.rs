use std::collections::BTreeSet;

use shoal_simulator::{Graph, Topology};

use crate::SPARSE;

/// The radius from every node's distances, by widening a set until it holds all.
fn plain_radius(graph: &Graph) -> Option<usize> {
    let adjacency = graph.adjacency();
    let eccentricity = |start| {
        let mut reached = BTreeSet::from([start]);
        (0..graph.nodes).find(|_| {
            let complete = reached.len() == graph.nodes;
            reached.extend(reached.clone().into_iter().flat_map(|node: usize| &adjacency[node]));
            complete
        })
    };
    (0..graph.nodes).filter_map(eccentricity).min()
}

#[test]
fn every_topology_is_simple_and_connected_at_every_size() {
    for topology in SPARSE.iter().chain([&Topology::Complete]) {
        assert_eq!(topology.to_string().parse::<Topology>().unwrap(), *topology);
        for devices in 1..50 {
            let graph = topology.graph(Some(devices), 2.0 + (devices % 5) as f64, devices as u64).unwrap();
            let pairs: BTreeSet<_> = graph.edges.iter().map(|edge| BTreeSet::from(edge.ends)).collect();
            assert!(
                pairs.len() == graph.edges.len() && pairs.iter().all(|pair| pair.len() == 2),
                "{topology} {devices}"
            );
            assert!(graph.radius().is_some(), "{topology} {devices}");
            assert_eq!(graph.radius(), plain_radius(&graph), "{topology} {devices}");
        }
    }
}

#[test]
fn shapes_have_their_links_and_radius() {
    let shapes = [
        (Topology::Chain, 99, 50),
        (Topology::Ring, 100, 50),
        (Topology::Star, 99, 1),
        (Topology::Tree, 99, 6),
        (Topology::Grid, 180, 10),
        (Topology::Complete, 4950, 1),
    ];
    for (topology, links, radius) in shapes {
        let graph = topology.graph(Some(100), 6.0, 1).unwrap();
        assert_eq!((graph.edges.len(), graph.radius()), (links, Some(radius)), "{topology}");
    }
    for topology in [Topology::Random, Topology::Geometric] {
        let graph = topology.graph(Some(1000), Topology::DEFAULT_DEGREE, 1).unwrap();
        assert!((3000..3100).contains(&graph.edges.len()), "{topology}");
    }
}

#[test]
fn networks_past_the_limits_are_refused() {
    for (topology, devices, expected) in [
        (Topology::Chain, 0, "number of devices"),
        (Topology::Chain, usize::MAX, "number of devices"),
        (Topology::Complete, 5000, "the limit is 4000000"),
    ] {
        let error = topology.graph(Some(devices), 6.0, 1).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!("mesh".parse::<Topology>().unwrap_err().to_string().contains("neither a topology (chain, ring"));
}
