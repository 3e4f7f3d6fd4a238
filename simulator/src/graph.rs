//! A network of devices.

use std::collections::VecDeque;

/// An undirected graph without loops or repeated edges, on the nodes `0..nodes`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// The topology's name, or the edge file's.
    pub name: String,
    pub nodes: usize,
    pub edges: Vec<Edge>,
    /// What an edge file calls each node. Empty for a generated graph.
    pub labels: Vec<String>,
    /// Places in the unit square, for topologies that have them.
    pub positions: Vec<[f64; 2]>,
}

/// A link. Where a figure is absent, the scenario's applies.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Edge {
    pub ends: [usize; 2],
    pub bandwidth_mbit: Option<f64>,
    pub latency_ms: Option<f64>,
    pub loss: Option<f64>,
}

impl Edge {
    pub fn new(from: usize, to: usize) -> Self {
        Self { ends: [from, to], ..Self::default() }
    }
}

impl Graph {
    pub const MAX_NODES: usize = 1_000_000;
    pub const MAX_EDGES: usize = 4_000_000;

    /// Each node's neighbours.
    pub fn adjacency(&self) -> Vec<Vec<usize>> {
        let mut adjacency = vec![Vec::new(); self.nodes];
        for &Edge { ends: [from, to], .. } in &self.edges {
            adjacency[from].push(to);
            adjacency[to].push(from);
        }
        adjacency
    }

    /// The hops from the most central node to the one farthest from it; `None` unless the graph is connected.
    pub fn radius(&self) -> Option<usize> {
        let adjacency = self.adjacency();
        // No node is more central than its distance to any other. Measuring from the best candidate and
        // then from the node farthest from it soon makes that bound tight (Dragan, Habib and Viennot).
        let mut at_least = vec![0; self.nodes];
        let mut radius = usize::MAX;
        loop {
            let candidate = (0..self.nodes).min_by_key(|node| at_least[*node])?;
            if at_least[candidate] >= radius {
                return Some(radius);
            }
            let (order, hops) = breadth_first(&adjacency, candidate);
            let farthest = *order.get(self.nodes - 1)?;
            radius = radius.min(hops[farthest]);
            // On a ring every node would need a search of its own.
            if adjacency.iter().all(|neighbours| neighbours.len() == 2) {
                return Some(radius);
            }
            for (bound, hops) in at_least.iter_mut().zip(breadth_first(&adjacency, farthest).1) {
                *bound = hops.max(*bound);
            }
        }
    }
}

/// The nodes in reach of `start`, nearest first, and every node's distance (`usize::MAX` if out of reach).
pub(crate) fn breadth_first(adjacency: &[Vec<usize>], start: usize) -> (Vec<usize>, Vec<usize>) {
    let mut hops = vec![usize::MAX; adjacency.len()];
    let (mut order, mut queue) = (Vec::new(), VecDeque::from([start]));
    hops[start] = 0;
    while let Some(node) = queue.pop_front() {
        order.push(node);
        for &next in &adjacency[node] {
            if hops[next] == usize::MAX {
                hops[next] = hops[node] + 1;
                queue.push_back(next);
            }
        }
    }
    (order, hops)
}
