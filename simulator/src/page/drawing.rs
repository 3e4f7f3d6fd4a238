//! A picture of a network with its tree.

use std::f64::consts::TAU;

use shoal_swarm::Role;

use super::escape;
use crate::engine::Simulation;
use crate::graph::{Graph, breadth_first};
use crate::outcome::{Outcome, children};

const MAX_NODES: usize = 2000;
const MAX_EDGES: usize = 20_000;

/// A network as a run left it.
pub struct Drawing {
    pub(super) topology: String,
    pub(super) strategy: &'static str,
    graph: Graph,
    parents: Vec<Option<usize>>,
    /// Each node's CSS classes.
    classes: Vec<String>,
}

impl Drawing {
    /// `None` for a network that is too large to make out.
    pub fn of(simulation: &Simulation, outcome: &Outcome) -> Option<Self> {
        let scenario = simulation.scenario;
        if scenario.graph.nodes > MAX_NODES || scenario.graph.edges.len() > MAX_EDGES {
            return None;
        }
        let classes = scenario.nodes.iter().enumerate().map(|(index, node)| {
            let swarm = simulation.swarm(index);
            let marks = [
                ("node", true),
                ("root", swarm.is_some_and(|swarm| swarm.snapshot().is_root)),
                ("light", node.role != Role::Full),
                ("faulty", swarm.is_none() || node.tampered || node.misbehaviour.is_some()),
            ];
            marks.iter().filter(|(_, applies)| *applies).map(|(class, _)| *class).collect::<Vec<_>>().join(" ")
        });
        Some(Self {
            topology: outcome.topology.clone(),
            strategy: outcome.strategy,
            graph: scenario.graph.clone(),
            parents: simulation.parents(),
            classes: classes.collect(),
        })
    }

    pub(super) fn nodes(&self) -> usize {
        self.graph.nodes
    }

    pub(super) fn figure(&self) -> String {
        let positions =
            if self.graph.positions.is_empty() { self.radial_positions() } else { self.graph.positions.clone() };
        let points: Vec<[f64; 2]> =
            positions.iter().map(|position| position.map(|share| 10.0 + 280.0 * share)).collect();
        let line = |[from, to]: [usize; 2]| {
            format!("M{:.1} {:.1}L{:.1} {:.1}", points[from][0], points[from][1], points[to][0], points[to][1])
        };
        let links: String = self.graph.edges.iter().map(|edge| line(edge.ends)).collect();
        let branches: String =
            self.parents.iter().enumerate().filter_map(|(node, parent)| Some(line([node, (*parent)?]))).collect();
        let radius = (22.0 / (self.nodes() as f64).sqrt()).clamp(0.8, 4.0);
        let is_root = |node: &usize| self.classes[*node].contains("root");
        let (roots, others): (Vec<usize>, Vec<usize>) = (0..self.nodes()).partition(is_root);
        let circle = |node: usize| {
            let ([x, y], class) = (points[node], &self.classes[node]);
            let radius = if is_root(&node) { radius + 3.0 } else { radius };
            let label = self.graph.labels.get(node).map_or(node.to_string(), |label| escape(label));
            format!(
                r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="{radius:.1}"><title>{label}</title></circle>"#
            )
        };
        let circles: String = others.into_iter().chain(roots).map(circle).collect();
        let (title, nodes, strategy) = (escape(&self.topology), self.nodes(), self.strategy);
        format!(
            r#"<figure><figcaption>{title} <span>{nodes} nodes, {strategy} strategy</span></figcaption>
<svg viewBox="0 0 300 300" role="img" aria-label="{title} with its tree"><path class="link" d="{links}"/>
<path class="branch" d="{branches}"/>{circles}</svg></figure>"#
        )
    }

    /// Puts each node on the ring of its depth, in a wedge as wide as its share of the leaves.
    fn radial_positions(&self) -> Vec<[f64; 2]> {
        let (children, hub) = (children(&self.parents), self.nodes());
        let centre = if let [root] = children[hub][..] { root } else { hub };
        let (order, depths) = breadth_first(&children, centre);
        let mut leaves = vec![1.0; hub + 1];
        for &node in order.iter().rev() {
            leaves[node] = children[node].iter().map(|child| leaves[*child]).sum::<f64>().max(1.0);
        }
        let deepest = order.last().map_or(1, |node| depths[*node].max(1));
        let (mut wedge_starts, mut positions) = (vec![0.0; hub + 1], vec![[0.0; 2]; hub + 1]);
        for node in order {
            let (sine, cosine) = (TAU * (wedge_starts[node] + leaves[node] / 2.0) / leaves[centre]).sin_cos();
            let distance = depths[node] as f64 / deepest as f64 / 2.0;
            positions[node] = [0.5 + distance * cosine, 0.5 + distance * sine];
            let mut start = wedge_starts[node];
            for &child in &children[node] {
                wedge_starts[child] = start;
                start += leaves[child];
            }
        }
        positions
    }
}
