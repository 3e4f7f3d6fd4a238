//! Which way bundles flow: each node's group and parent.
//!
//! With the tree strategy, the group is a finished run of GHS, and spreads along its branches. In gossip,
//! every bundle starts as a cluster of its own. A cluster that has merged what it holds takes its size as its
//! weight and opens, and a stronger neighbour's name then spreads through it. A node's cluster only ever gets
//! stronger, so parents never form a cycle. Either way, the root walks to the centre of its group.

use crate::api::{Role, Strategy};
use crate::link::{Io, Link};
use crate::message::{Forecast, Group, Phase, Shape, Status};
use crate::tree::Tree;

pub(crate) struct Route<P> {
    pub group: Option<Group>,
    pub place: Place<P>,
    pub gossiping: bool,
    /// The root has left the centre for a node that can merge, and must not walk back.
    anchored: bool,
    /// The parent has yet to be told that it is the root, and whether it is anchored.
    pub handover: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place<P> {
    Adrift,
    Root,
    Below(P),
}

/// What a node knows of its subtree once all its children have reported.
#[derive(Clone, Copy)]
pub(crate) struct Survey {
    pub shape: Shape,
    /// The pieces that the children will send, if they have all said so in this round.
    pub forecast: Option<Forecast>,
}

impl<P: Ord + Copy> Route<P> {
    pub fn new(strategy: Strategy) -> Self {
        let gossiping = strategy == Strategy::Gossip;
        Self { group: None, place: Place::Adrift, gossiping, anchored: false, handover: None }
    }

    pub fn parent(&self) -> Option<P> {
        match self.place {
            Place::Below(parent) => Some(parent),
            _ => None,
        }
    }

    pub fn is_child(&self, link: &Link<P>) -> bool {
        link.heard.child && self.place != Place::Below(link.peer)
    }

    fn enter(&mut self, group: Option<Group>, place: Place<P>) {
        *self = Self { group, place, gossiping: self.gossiping, anchored: false, handover: None };
    }

    /// Abandons the tree for the rest of the round.
    pub fn start_gossip(&mut self) {
        self.gossiping = true;
        self.enter(None, Place::Adrift);
    }

    pub fn found_cluster<B>(&mut self, io: &mut Io<P, B>, weight: u32) {
        self.enter(Some(Group::Cluster { weight, nonce: io.random() }), Place::Root);
    }

    pub fn link_down<B>(&mut self, io: &mut Io<P, B>, peer: P) {
        if self.place == Place::Below(peer) {
            match self.group {
                // Outweighing the old cluster keeps this node from joining one of its own descendants.
                Some(Group::Cluster { weight, .. }) => self.found_cluster(io, weight.saturating_add(1)),
                _ => self.enter(None, Place::Adrift),
            }
        }
    }

    pub fn handle_lead(&mut self, from: P, status: &Status, anchored: bool) {
        if self.place == Place::Below(from) && status.child && status.group == self.group {
            self.enter(self.group, Place::Root);
            self.anchored = anchored;
        }
    }

    /// Takes on a new group from the finished tree or, in gossip, from the parent.
    pub fn follow<B>(&mut self, io: &Io<P, B>, tree: &Tree<P>) {
        if self.gossiping {
            if let Some(parent) = self.parent().and_then(|parent| io.link(parent))
                && parent.heard.group > self.group
            {
                self.enter(parent.heard.group, self.place);
            }
            return;
        }
        let group = Some(Group::Tree(tree.generation));
        if self.group == group || !tree.is_current() {
            return;
        }
        if tree.starts_here(io) {
            self.enter(group, Place::Root);
        } else if let Some(link) = io.members().find(|link| link.heard.group == group && tree.is_branch(link.peer)) {
            self.enter(group, Place::Below(link.peer));
        }
    }

    /// For a cluster that borders on others: its root takes on the weight of the tags that it has or expects,
    /// or a member of an open cluster joins a stronger neighbour. Returns whether the group changed.
    pub fn regroup<B>(&mut self, io: &mut Io<P, B>, tags: u32, open: bool) -> bool {
        let Some(Group::Cluster { weight, .. }) = self.group else { return false };
        // Every member must hear of a new weight, so a cluster that is still growing announces it in steps.
        let outgrown = if open { tags > weight } else { tags / 2 >= weight.max(1) };
        let strongest = io.members().map(|link| (link.heard.group, link.peer)).max();
        if self.place == Place::Root && outgrown {
            self.found_cluster(io, tags);
        } else if let Some((group, peer)) = strongest.filter(|(group, _)| open && *group > self.group) {
            self.enter(group, Place::Below(peer));
        } else {
            return false;
        }
        true
    }

    pub fn survey<B>(&self, io: &mut Io<P, B>, tree: &Tree<P>, merges: bool) -> Option<Survey> {
        let group = self.group?;
        if !self.gossiping && (group != Group::Tree(tree.generation) || !tree.is_current()) {
            return None;
        }
        let mut shape = Shape { height: 0, merger_distance: merges.then_some(0), whole: true };
        let mut forecast = Some(Forecast::default());
        let mut newest_stranger = None;
        for link in &io.links {
            let heard = &link.heard;
            if link.weight.is_none() {
                newest_stranger = newest_stranger.max((link.role != Role::Observer).then_some(link.up_since));
            } else if heard.group != self.group {
                let about_to_join = heard.group < self.group && (heard.open || heard.child);
                if !self.gossiping || about_to_join {
                    return None;
                }
                shape.whole = false;
            } else if self.is_child(link) {
                let below = heard.shape?;
                let distance = below.merger_distance.map(|distance| distance.saturating_add(1));
                shape.height = shape.height.max(below.height.saturating_add(1));
                shape.merger_distance = shape.merger_distance.into_iter().chain(distance).min();
                shape.whole &= below.whole;
                match (&mut forecast, &heard.forecast) {
                    (Some(forecast), Some(more)) => forecast.add(more),
                    _ => forecast = None,
                }
            }
        }
        // A new neighbour is about to say hello. One that stays silent is no part of the swarm.
        if let Some(since) = newest_stranger {
            shape.whole &= io.reached(since + io.config.patience / 4);
        }
        Some(Survey { shape, forecast })
    }

    /// Moves the root one hop toward the centre or, if nobody merges there, toward a node that does.
    /// Call only at the root, with a complete survey. Returns whether it moved.
    pub fn walk<B>(&mut self, io: &Io<P, B>, collecting: bool, can_merge: bool) -> bool {
        // A cluster's root with nothing to collect stays put, or it would flee from the cluster that swallows it.
        let stays = self.anchored || self.gossiping && !collecting;
        let children =
            || io.members().filter(|link| self.is_child(link)).filter_map(|link| Some((link.heard.shape?, link.peer)));
        let toward_centre = children().max_by_key(|(shape, _)| shape.height).filter(|(tallest, peer)| {
            let others = children().filter(|(_, other)| other != peer).map(|(shape, _)| shape.height.saturating_add(1));
            !stays && tallest.height > others.max().unwrap_or(0)
        });
        let toward_merger = || children().filter_map(|(shape, peer)| Some((shape.merger_distance?, peer))).min();
        let (next, anchored) = match toward_centre {
            Some((_, peer)) => (peer, false),
            None if can_merge => return false,
            None => match toward_merger() {
                Some((_, peer)) => (peer, true),
                None => return false,
            },
        };
        self.place = Place::Below(next);
        self.handover = Some(anchored);
        true
    }

    /// The parent's link, if what it last said was meant for its child in this group.
    pub fn parent_link<'a, B>(&self, io: &'a Io<P, B>) -> Option<&'a Link<P>> {
        io.link(self.parent()?).filter(|link| link.heard.group == self.group && !link.heard.child)
    }

    /// The phase that every child's subtree has reached with the result that has this checksum.
    pub fn agreed_below<B>(&self, io: &Io<P, B>, checksum: u128) -> Phase {
        let agreed = |heard: &Status| if heard.checksum == checksum { heard.phase } else { Phase::Gathering };
        io.members().filter(|link| self.is_child(link)).map(|link| agreed(&link.heard)).min().unwrap_or(Phase::Settled)
    }
}
