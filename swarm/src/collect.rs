//! Merges the pieces that a node owns, and passes them toward the root.
//!
//! Children forecast how many pieces of each rank they will send. A node merges pieces of equal rank, as in
//! binary addition, and forwards the odd one of each rank at once. A piece of 2^k tags is then k merges deep
//! on any topology, and no piece waits for a merge that it is not part of. The root merges whatever it has.

use crate::api::Strategy;
use crate::archive::{Archive, Custody};
use crate::link::{Io, LinkId};
use crate::message::{Forecast, Message, Prover};
use crate::route::{Place, Route};
use crate::selection::Part;
use crate::tags::Bundle;
use crate::work::{Client, Work};

/// Pieces that may be unconfirmed on one link. `Message::Taken` confirms half as many.
pub(crate) const PIECE_WINDOW: u8 = 16;

/// All its pieces, held or being merged, are disjoint.
pub(crate) struct Collector<P, B> {
    /// Greatest first. In their order of arrival, a neighbour that is given a pair would know which one was made here.
    held: Vec<Part<B>>,
    merging: Vec<Merging<P, B>>,
}

struct Merging<P, B> {
    /// `None` for this node's own prover.
    helper: Option<LinkId<P>>,
    inputs: [Part<B>; 2],
}

impl<P: Ord + Copy, B: Bundle> Collector<P, B> {
    pub fn new() -> Self {
        Self { held: Vec::new(), merging: Vec::new() }
    }

    pub fn held(&self) -> &[Part<B>] {
        &self.held
    }

    pub fn take_held(&mut self) -> Vec<Part<B>> {
        std::mem::take(&mut self.held)
    }

    pub fn is_merging(&self) -> bool {
        !self.merging.is_empty()
    }

    pub fn overlaps(&self, part: &Part<B>) -> bool {
        self.held.iter().chain(self.merging.iter().flat_map(|merging| &merging.inputs)).any(|own| own.overlaps(part))
    }

    /// The part must be verified and mergeable, and must not overlap the others.
    pub fn hold(&mut self, part: Part<B>) {
        let slot = self.held.partition_point(|greater| greater.id > part.id);
        self.held.insert(slot, part);
    }

    /// Whether the bundle claims exactly the tags of the pair that this helper was given.
    pub fn is_answer(&self, helper: LinkId<P>, bundle: &B) -> bool {
        self.merging.iter().find(|merging| merging.helper == Some(helper)).is_some_and(|Merging { inputs, .. }| {
            bundle.is_mergeable()
                && bundle.tags().len() == inputs[0].len() + inputs[1].len()
                && inputs.iter().all(|input| input.bundle.tags().is_subset(bundle.tags()))
        })
    }

    /// Ends a merge. Without a result, its inputs are held again.
    pub fn finish(&mut self, archive: &mut Archive<P, B>, helper: Option<LinkId<P>>, merged: Option<Part<B>>) {
        let Some(index) = self.merging.iter().position(|merging| merging.helper == helper) else { return };
        let inputs = self.merging.swap_remove(index).inputs;
        match merged {
            Some(merged) => {
                archive.record(&merged, Custody::Here);
                self.hold(merged);
            }
            None => inputs.into_iter().for_each(|input| self.hold(input)),
        }
    }

    /// Whether pairs get merged here. Giving them to the parent would only send them up twice.
    pub fn can_merge(io: &Io<P, B>, route: &Route<P>, own_prover: Prover) -> bool {
        let hands_off = io.config.strategy != Strategy::PaperTree || route.place == Place::Root;
        own_prover != Prover::Absent
            || hands_off && io.members().any(|link| link.merges() && route.parent() != Some(link.peer))
    }

    /// Gives pairs to this node's prover and then to idle neighbours. Call only if [`Self::can_merge`].
    pub fn start_merges(&mut self, io: &mut Io<P, B>, work: &mut Work<P, B>, is_root: bool) {
        let every_hop = io.config.strategy == Strategy::PaperTree;
        let mut unasked = 0..io.links.len();
        // Smallest first: those have the most merges still ahead of them.
        let mut end = self.held.len();
        while end >= 2 {
            let [left, right] = [&self.held[end - 2], &self.held[end - 1]];
            if !is_root && !every_hop && Forecast::rank(left.len()) != Forecast::rank(right.len()) {
                end -= 1;
                continue;
            }
            let (left, right) = (left.bundle.clone(), right.bundle.clone());
            let helper = match work.state(io) {
                Prover::Idle => {
                    work.merge(io, Client::Collector, left, right);
                    None
                }
                Prover::Busy if every_hop => return,
                _ => {
                    let Some(link) = unasked.find(|link| {
                        let link = &io.links[*link];
                        link.merges() && link.heard.prover == Prover::Idle && !link.traffic.job_out
                    }) else {
                        return;
                    };
                    io.links[link].traffic.job_out = true;
                    io.send(io.links[link].peer, Message::Job { left, right });
                    Some(io.links[link].id())
                }
            };
            let inputs = [self.held.remove(end - 1), self.held.remove(end - 2)];
            self.merging.push(Merging { helper, inputs });
            end -= 2;
        }
    }

    /// What this node will send to its parent, given the pieces that it has yet to get.
    pub fn forecast(&self, strategy: Strategy, can_merge: bool, expected: Forecast) -> Forecast {
        let mut all = expected;
        self.held.iter().for_each(|part| all.add_piece(part.len()));
        self.merging.iter().for_each(|Merging { inputs, .. }| all.add_piece(inputs[0].len() + inputs[1].len()));
        if !can_merge || all.is_empty() {
            return all;
        }
        if strategy != Strategy::PaperTree {
            return all.carried();
        }
        // One piece, whose rank is known only at the end. Until then, name one that is never held.
        let mut one = Forecast::default();
        match &self.held[..] {
            [last] if expected.is_empty() && !self.is_merging() => one.add_piece(last.len()),
            _ => one.add_piece(usize::MAX),
        }
        one
    }

    /// Sends the parent the held pieces that it has been told to expect. Returns whether there were any.
    pub fn forward(&mut self, io: &mut Io<P, B>, archive: &mut Archive<P, B>, parent: usize) -> bool {
        let before = self.held.len();
        for index in (0..before).rev() {
            let link = &mut io.links[parent];
            let Some(remaining) = link.sent.forecast.as_mut().filter(|_| link.traffic.pieces_out < PIECE_WINDOW) else {
                break;
            };
            let promised = &mut remaining.0[Forecast::rank(self.held[index].len())];
            if *promised > 0 {
                *promised -= 1;
                link.traffic.pieces_out += 1;
                let (peer, remaining, part) = (link.peer, *remaining, self.held.remove(index));
                archive.record(&part, Custody::Neighbour(peer));
                io.send(peer, Message::Piece { bundle: part.bundle, remaining });
            }
        }
        self.held.len() < before
    }
}
