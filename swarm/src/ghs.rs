//! One run of the distributed minimum-spanning-tree algorithm of Gallager, Humblet and Spira (1983).
//!
//! Every node starts as a fragment of its own. A fragment finds its lightest outgoing link and connects over
//! it: two of equal level that chose the same link form one of the next level, and a lower one is absorbed.
//! A step that makes no sense is ignored, so a liar can stall a run but never crash a node.

use crate::api::DropReason;
use crate::message::{Fragment, MAX_LEVEL, Step};

/// An honest neighbour has at most a connect, a test and a report waiting.
pub(crate) const MAX_WAITING_STEPS: usize = 8;

pub(crate) struct Ghs<P> {
    /// In ascending order of peer.
    edges: Vec<Edge<P>>,
    /// Indices of the edges not known to be used or useless, lightest last.
    untested: Vec<usize>,
    fragment: Fragment,
    searching: bool,
    toward_core: Option<usize>,
    testing: Option<usize>,
    /// The lightest outgoing weight found in this search, and the edge that leads there.
    best: Option<(u64, usize)>,
    reports_due: usize,
    deferred: Vec<(usize, Step)>,
    halted_on: Option<usize>,
    /// Steps to send, for the caller to drain.
    pub outbox: Vec<(P, Step)>,
}

struct Edge<P> {
    peer: P,
    weight: u64,
    state: EdgeState,
    owes_report: bool,
    deferred: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum EdgeState {
    Untested,
    Branch,
    Rejected,
}

impl<P: Ord + Copy> Ghs<P> {
    /// `links` holds each peer, in ascending order, with the link's weight.
    pub fn start(links: impl Iterator<Item = (P, u64)>) -> Self {
        let edges: Vec<_> = links
            .map(|(peer, weight)| Edge { peer, weight, state: EdgeState::Untested, owes_report: false, deferred: 0 })
            .collect();
        let mut untested: Vec<usize> = (0..edges.len()).collect();
        untested.sort_by_key(|edge| std::cmp::Reverse(edges[*edge].weight));
        let mut run = Self {
            outbox: edges.iter().map(|edge| (edge.peer, Step::Start)).collect(),
            edges,
            untested,
            fragment: Fragment::default(),
            searching: false,
            toward_core: None,
            testing: None,
            best: None,
            reports_due: 0,
            deferred: Vec::new(),
            halted_on: None,
        };
        if let Some(lightest) = run.lightest_untested() {
            run.connect(lightest);
        }
        run
    }

    pub fn is_alone(&self) -> bool {
        self.edges.is_empty()
    }

    /// At the two ends of the finished tree's core link, the other end.
    pub fn core_partner(&self) -> Option<P> {
        self.halted_on.map(|edge| self.edges[edge].peer)
    }

    pub fn is_branch(&self, peer: P) -> bool {
        self.edge(peer).is_some_and(|edge| self.edges[edge].state == EdgeState::Branch)
    }

    fn edge(&self, peer: P) -> Option<usize> {
        self.edges.binary_search_by_key(&peer, |edge| edge.peer).ok()
    }

    pub fn handle(&mut self, from: P, step: Step) -> Result<(), DropReason> {
        // A link that came up after this run began belongs to the next one.
        let Some(edge) = self.edge(from) else { return Ok(()) };
        if !self.try_step(edge, step) {
            if usize::from(self.edges[edge].deferred) == MAX_WAITING_STEPS {
                return Err(DropReason::Breach("too many tree steps out of turn"));
            }
            self.edges[edge].deferred += 1;
            self.deferred.push((edge, step));
            return Ok(());
        }
        loop {
            let mut deferred = std::mem::take(&mut self.deferred);
            let before = deferred.len();
            deferred.retain(|&(edge, step)| {
                let done = self.try_step(edge, step);
                self.edges[edge].deferred -= u8::from(done);
                !done
            });
            self.deferred = deferred;
            if self.deferred.len() == before {
                return Ok(());
            }
        }
    }

    /// False if the step must wait.
    fn try_step(&mut self, edge: usize, step: Step) -> bool {
        match step {
            Step::Connect { level } if level < self.fragment.level => {
                self.edges[edge].state = EdgeState::Branch;
                self.initiate(edge);
            }
            Step::Connect { .. } if self.edges[edge].state == EdgeState::Untested => return false,
            Step::Connect { .. } => {
                let level = (self.fragment.level + 1).min(MAX_LEVEL);
                let fragment = Fragment { level, name: self.edges[edge].weight };
                self.send(edge, Step::Initiate { fragment, searching: true });
            }
            Step::Initiate { fragment, searching }
                if (self.fragment.level + 1..=MAX_LEVEL).contains(&fragment.level)
                    && self.edges[edge].state == EdgeState::Branch =>
            {
                self.join(edge, fragment, searching);
            }
            Step::Test { fragment } if fragment.level > self.fragment.level => return false,
            Step::Test { fragment } if fragment != self.fragment => self.send(edge, Step::Accept),
            Step::Test { .. } if self.testing != Some(edge) => {
                self.reject(edge);
                self.send(edge, Step::Reject);
            }
            // When two tests cross, each is the other's rejection.
            Step::Test { .. } | Step::Reject if self.testing == Some(edge) => {
                self.reject(edge);
                self.test();
            }
            Step::Accept if self.testing == Some(edge) => {
                self.testing = None;
                self.consider(Some(self.edges[edge].weight), edge);
            }
            Step::Report { lightest } if self.edges[edge].owes_report => {
                self.edges[edge].owes_report = false;
                self.reports_due -= 1;
                self.consider(lightest, edge);
            }
            Step::Report { .. } if self.toward_core == Some(edge) && self.searching => return false,
            Step::Report { lightest } if self.toward_core == Some(edge) => match (self.best, lightest) {
                (None, None) => self.halted_on = Some(edge),
                (Some((ours, _)), theirs) if theirs.is_none_or(|theirs| ours < theirs) => self.change_root(),
                _ => {}
            },
            Step::ChangeRoot if self.toward_core == Some(edge) => self.change_root(),
            _ => {}
        }
        true
    }

    fn join(&mut self, toward_core: usize, fragment: Fragment, searching: bool) {
        self.fragment = fragment;
        self.searching = searching;
        self.toward_core = Some(toward_core);
        self.best = None;
        for edge in 0..self.edges.len() {
            if edge != toward_core && self.edges[edge].state == EdgeState::Branch {
                self.initiate(edge);
            }
        }
        if searching {
            self.test();
        }
    }

    fn initiate(&mut self, edge: usize) {
        self.send(edge, Step::Initiate { fragment: self.fragment, searching: self.searching });
        if self.searching && !self.edges[edge].owes_report {
            self.edges[edge].owes_report = true;
            self.reports_due += 1;
        }
    }

    fn lightest_untested(&mut self) -> Option<usize> {
        while self.untested.pop_if(|edge| self.edges[*edge].state != EdgeState::Untested).is_some() {}
        self.untested.last().copied()
    }

    fn test(&mut self) {
        self.testing = self.lightest_untested();
        match self.testing {
            Some(edge) => self.send(edge, Step::Test { fragment: self.fragment }),
            None => self.report(),
        }
    }

    fn reject(&mut self, edge: usize) {
        if self.edges[edge].state == EdgeState::Untested {
            self.edges[edge].state = EdgeState::Rejected;
        }
    }

    fn consider(&mut self, weight: Option<u64>, edge: usize) {
        self.best = self.best.into_iter().chain(weight.map(|weight| (weight, edge))).min();
        self.report();
    }

    fn report(&mut self) {
        if let Some(toward_core) = self.toward_core
            && self.searching
            && self.reports_due == 0
            && self.testing.is_none()
        {
            self.searching = false;
            self.send(toward_core, Step::Report { lightest: self.best.map(|(weight, _)| weight) });
        }
    }

    /// Taking the edge means that a liar who repeats itself is not echoed to honest neighbours.
    fn change_root(&mut self) {
        match self.best.take() {
            Some((_, edge)) if self.edges[edge].state == EdgeState::Branch => self.send(edge, Step::ChangeRoot),
            Some((_, edge)) => self.connect(edge),
            None => {}
        }
    }

    fn connect(&mut self, edge: usize) {
        self.edges[edge].state = EdgeState::Branch;
        self.send(edge, Step::Connect { level: self.fragment.level });
    }

    fn send(&mut self, edge: usize, step: Step) {
        self.outbox.push((self.edges[edge].peer, step));
    }
}
