//! Named network shapes.

use std::collections::BTreeSet;
use std::f64::consts::{PI, TAU};
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::graph::{Edge, Graph};
use crate::{Error, check_range, edge_file, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Chain,
    Ring,
    Star,
    /// A balanced binary tree.
    Tree,
    Grid,
    /// Links between random pairs.
    Random,
    /// Random places in a square, with links between the nearest pairs.
    Geometric,
    Complete,
    File(PathBuf),
}

const NAMES: [(&str, Topology); 8] = [
    ("chain", Topology::Chain),
    ("ring", Topology::Ring),
    ("star", Topology::Star),
    ("tree", Topology::Tree),
    ("grid", Topology::Grid),
    ("random", Topology::Random),
    ("geometric", Topology::Geometric),
    ("complete", Topology::Complete),
];

impl FromStr for Topology {
    type Err = Error;

    /// A topology's name, or else the path of an edge file.
    fn from_str(text: &str) -> Result<Self, Error> {
        match NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some((_, topology)) => Ok(topology),
            None if PathBuf::from(text).exists() => Ok(Self::File(text.into())),
            None => {
                let names = NAMES.map(|(name, _)| name).join(", ");
                Err(Error::Invalid(format!("{text:?} is neither a topology ({names}) nor a file of edges")))
            }
        }
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => formatter.pad(&printable(path.file_name().unwrap_or(path.as_os_str()).display())),
            _ => formatter.pad(NAMES.iter().find(|(_, topology)| topology == self).map_or("", |(name, _)| name)),
        }
    }
}

impl Topology {
    pub const DEFAULT_DEGREE: f64 = 6.0;

    /// A connected graph. An edge file has its own number of devices, which `devices` must match if given.
    /// `mean_degree` and `seed` shape `Random` and `Geometric`.
    pub fn graph(&self, devices: Option<usize>, mean_degree: f64, seed: u64) -> Result<Graph, Error> {
        let graph = match (self, devices) {
            (Self::File(path), _) => edge_file::read(path)?,
            (_, Some(devices)) => self.generate(devices, mean_degree, seed).map_err(Error::Invalid)?,
            (_, None) => return Err(Error::Invalid(format!("the {self} topology needs a number of devices"))),
        };
        match devices {
            Some(devices) if devices != graph.nodes => {
                Err(Error::Invalid(format!("{self} has {} devices, but {devices} were asked for", graph.nodes)))
            }
            _ => Ok(Graph { name: self.to_string(), ..graph }),
        }
    }

    fn generate(&self, nodes: usize, mean_degree: f64, seed: u64) -> Result<Graph, String> {
        check_range("the number of devices", nodes as f64, 1.0..=Graph::MAX_NODES as f64)?;
        check_range("the mean degree", mean_degree, 2.0..=1000.0)?;
        let all_pairs = nodes * (nodes - 1) / 2;
        let links = match self {
            Self::Complete => all_pairs,
            Self::Random | Self::Geometric => all_pairs.min((nodes as f64 * mean_degree / 2.0) as usize),
            _ => nodes,
        };
        if links > Graph::MAX_EDGES {
            return Err(format!("that network has {links} links, and the limit is {}", Graph::MAX_EDGES));
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let width = (nodes as f64).sqrt().ceil() as usize;
        let cell = |column: usize, row: usize| [column, row].map(|index| (index as f64 + 0.5) / width as f64);
        let positions: Vec<[f64; 2]> = (0..nodes)
            .filter_map(|node| {
                let (column, row) = (node % width, node / width);
                let (sine, cosine) = (TAU * node as f64 / nodes as f64).sin_cos();
                match self {
                    Self::Chain if row % 2 == 1 => Some(cell(width - 1 - column, row)),
                    Self::Chain | Self::Grid => Some(cell(column, row)),
                    Self::Ring | Self::Complete => Some([0.5 + cosine / 2.0, 0.5 + sine / 2.0]),
                    Self::Geometric => Some([random.random(), random.random()]),
                    _ => None,
                }
            })
            .collect();
        let chain = (1..nodes).map(|node| (node - 1, node));
        let pairs: Vec<(usize, usize)> = match self {
            Self::Chain => chain.collect(),
            Self::Ring => chain.chain((nodes > 2).then_some((0, nodes - 1))).collect(),
            Self::Star => (1..nodes).map(|node| (0, node)).collect(),
            Self::Tree => (1..nodes).map(|node| ((node - 1) / 2, node)).collect(),
            Self::Grid => {
                let down = (width..nodes).map(|node| (node - width, node));
                chain.filter(|(_, node)| node % width != 0).chain(down).collect()
            }
            Self::Random => random_pairs(nodes, links, &mut random),
            Self::Geometric => nearest_pairs(&positions, links),
            Self::Complete | Self::File(_) => (0..nodes).flat_map(|to| (0..to).map(move |from| (from, to))).collect(),
        };
        let edges = pairs.into_iter().map(|(from, to)| Edge::new(from, to)).collect();
        Ok(Graph { nodes, edges, positions, ..Graph::default() })
    }
}

/// `links` random pairs, and then those that join what is still apart.
fn random_pairs(nodes: usize, links: usize, random: &mut Xoshiro256PlusPlus) -> Vec<(usize, usize)> {
    let (mut pairs, mut components) = (BTreeSet::new(), Components::new(nodes));
    while pairs.len() < links || components.count > 1 {
        let (from, to) = (random.random_range(0..nodes), random.random_range(0..nodes));
        if components.join(from, to) || from != to && pairs.len() < links {
            pairs.insert((from.min(to), from.max(to)));
        }
    }
    pairs.into_iter().collect()
}

/// The `links` nearest pairs, and then the nearest that join what is still apart.
fn nearest_pairs(positions: &[[f64; 2]], links: usize) -> Vec<(usize, usize)> {
    let nodes = positions.len();
    let mut from_left: Vec<usize> = (0..nodes).collect();
    from_left.sort_by(|one, other| positions[*one][0].total_cmp(&positions[*other][0]));
    let mut reach = (4.0 * links.max(1) as f64 / PI).sqrt() / nodes as f64;
    loop {
        let mut candidates = Vec::new();
        for (index, &from) in from_left.iter().enumerate() {
            let [x, y] = positions[from];
            for &to in from_left[index + 1..].iter().take_while(|to| positions[**to][0] - x <= reach) {
                let squared = (positions[to][0] - x).powi(2) + (positions[to][1] - y).powi(2);
                if squared <= reach * reach {
                    candidates.push((squared, from, to));
                }
            }
        }
        candidates.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (mut pairs, mut components) = (Vec::new(), Components::new(nodes));
        for (_, from, to) in candidates {
            if components.join(from, to) || pairs.len() < links {
                pairs.push((from, to));
            }
        }
        if components.count == 1 && pairs.len() >= links {
            return pairs;
        }
        reach *= 1.5;
    }
}

/// Union-find.
struct Components {
    leaders: Vec<usize>,
    count: usize,
}

impl Components {
    fn new(nodes: usize) -> Self {
        Self { leaders: (0..nodes).collect(), count: nodes }
    }

    /// Whether the two were apart.
    fn join(&mut self, one: usize, other: usize) -> bool {
        let [one, other] = [one, other].map(|mut node| {
            while self.leaders[node] != node {
                self.leaders[node] = self.leaders[self.leaders[node]];
                node = self.leaders[node];
            }
            node
        });
        self.leaders[one] = other;
        self.count -= usize::from(one != other);
        one != other
    }
}
