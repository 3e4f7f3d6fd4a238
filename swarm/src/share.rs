//! Spreads the result. Nodes offer each part that enters their result to all neighbours, and fetch the parts
//! that they lack, from one neighbour at first and from the others if it is slow.

use std::collections::BTreeMap;

use crate::api::{DropReason, Role};
use crate::archive::Archive;
use crate::link::{Io, Link, Rate};
use crate::message::{MAX_OFFER, MAX_OFFERED, Message};
use crate::selection::{Insertion, Part, Selection};
use crate::tags::{Bundle, PartId};

/// Parts that may be on their way over one link, or awaiting their verdict.
const FETCH_WINDOW: usize = 16;

pub(crate) struct Share<B> {
    pub selection: Selection<B>,
    /// Rises with each change of the result.
    pub version: u64,
    /// Rises when tags drop out of the result.
    pub holes: u64,
    /// How many copies of each part are on their way or being verified.
    fetching: BTreeMap<PartId, usize>,
    /// Whether neighbours' parts are passed on. An observer starts to when they conflict, since only the
    /// devices can make up for what a displaced part held.
    relays: bool,
}

/// Where a part of the result came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Here,
    Neighbour,
}

impl<B: Bundle> Share<B> {
    pub fn new(role: Role) -> Self {
        Self {
            selection: Selection::new(),
            version: 0,
            holes: 0,
            fetching: BTreeMap::new(),
            relays: role != Role::Observer,
        }
    }

    /// Puts a verified bundle in the result, if it belongs there.
    pub fn publish<P: Ord + Copy>(&mut self, io: &mut Io<P, B>, part: &Part<B>, source: Source) {
        let insertion = self.selection.insert(part);
        let offer = insertion != Insertion::Refused && (source == Source::Here || self.relays);
        for link in &mut io.links {
            let traffic = &mut link.traffic;
            forget(&mut traffic.offered, &part.id);
            // Even the neighbour that it came from may have lost it since, and need it back.
            if offer {
                traffic.to_offer.push(part.id);
            }
            // Parts that lost to a displaced one were not kept, and may be needed now.
            traffic.must_ask_again |= insertion == Insertion::LeftHoles;
        }
        self.version += u64::from(insertion != Insertion::Refused);
        self.holes += u64::from(insertion == Insertion::LeftHoles);
        if insertion != Insertion::Grew {
            self.note_conflict(io, part, insertion);
        }
    }

    fn note_conflict<P>(&mut self, io: &mut Io<P, B>, part: &Part<B>, insertion: Insertion) {
        let covered = || self.selection.parts().iter().any(|kept| part.bundle.tags().is_subset(kept.bundle.tags()));
        if !self.relays && (insertion == Insertion::LeftHoles || !covered()) {
            self.relays = true;
            io.links.iter_mut().for_each(|link| link.traffic.wants_offers_again = true);
        }
    }

    /// Forgets all offers of a part that the result has no place for, and that therefore needs no verdict.
    pub fn decline<P>(&mut self, io: &mut Io<P, B>, part: &Part<B>) {
        self.fetched(&part.id);
        for link in &mut io.links {
            forget(&mut link.traffic.offered, &part.id);
        }
        self.note_conflict(io, part, Insertion::Refused);
    }

    pub fn offer_all<P: Ord + Copy>(&self, io: &mut Io<P, B>, link: usize, archive: &Archive<P, B>) {
        let ids = self.selection.parts().iter().map(|part| part.id);
        io.links[link].traffic.to_offer = ids.filter(|id| self.relays || archive.contains(id)).collect();
    }

    pub fn handle_offer<P>(&self, link: &mut Link<P>, ids: Vec<PartId>) -> Result<(), DropReason> {
        let traffic = &mut link.traffic;
        for id in ids.into_iter().filter(|id| self.selection.get(id).is_none()) {
            traffic.offered.entry(id).or_default();
        }
        if traffic.offered.len() > MAX_OFFERED { Err(DropReason::Flooding) } else { Ok(()) }
    }

    pub fn handle_want<P: Ord + Copy>(&self, io: &mut Io<P, B>, link: usize, id: PartId) -> Result<(), DropReason> {
        let Link { peer, traffic, .. } = &mut io.links[link];
        traffic.credit =
            traffic.credit.checked_sub(1).ok_or(DropReason::Breach("it asked for more than was offered"))?;
        let peer = *peer;
        io.send(peer, self.selection.get(&id).map_or(Message::Gone(id), |part| Message::Part(part.bundle.clone())));
        Ok(())
    }

    /// Accounts for the answer to a request. The part still counts as on its way until [`Self::fetched`].
    pub fn answered<P>(link: &mut Link<P>, id: &PartId) -> Result<(), DropReason> {
        let asked = &mut link.traffic.asked;
        let index = asked.iter().position(|asked| asked == id);
        asked.swap_remove(index.ok_or(DropReason::Breach("it sent a part that was not asked for"))?);
        Ok(())
    }

    pub fn fetched(&mut self, id: &PartId) {
        match self.fetching.get_mut(id) {
            Some(copies) if *copies > 1 => *copies -= 1,
            _ => drop(forget(&mut self.fetching, id)),
        }
    }

    /// Whether everything that this neighbour has offered has been dealt with.
    pub fn caught_up_with<P>(link: &Link<P>) -> bool {
        link.traffic.offered.is_empty() && link.traffic.asked.is_empty() && link.traffic.parts_unchecked == 0
    }

    pub fn advance<P: Ord + Copy>(&mut self, io: &mut Io<P, B>, archive: &Archive<P, B>) {
        let again = Rate { interval: io.config.patience / 16, burst: 4 };
        for link in 0..io.links.len() {
            let traffic = &io.links[link].traffic;
            if traffic.wants_offers_again && io.reached(traffic.offers_again.ready_at(again)) {
                let traffic = &mut io.links[link].traffic;
                traffic.wants_offers_again = false;
                traffic.offers_again.spend(io.now, again);
                self.offer_all(io, link, archive);
            }
            if !io.links[link].traffic.offered.is_empty() {
                self.fetch(io, link);
            }
        }
    }

    fn fetch<P: Ord + Copy>(&mut self, io: &mut Io<P, B>, link: usize) {
        let traffic = &mut io.links[link].traffic;
        let room = FETCH_WINDOW.saturating_sub(traffic.asked.len() + traffic.parts_unchecked);
        let mut offered = std::mem::take(&mut traffic.offered);
        let mut wanted = Vec::new();
        for (id, waiting_since) in offered.iter_mut().rev() {
            if wanted.len() == room {
                break;
            }
            // The wait is this link's own, so a neighbour that offers and withholds cannot restart it.
            if !self.fetching.contains_key(id) || {
                let since = *waiting_since.get_or_insert(io.now);
                io.reached(since + io.config.patience / 4)
            } {
                wanted.push(*id);
            }
        }
        for id in wanted {
            forget(&mut offered, &id);
            *self.fetching.entry(id).or_default() += 1;
            io.links[link].traffic.asked.push(id);
            io.send(io.links[link].peer, Message::Want(id));
        }
        io.links[link].traffic.offered = offered;
    }
}

/// Sends what a link's accounts say is due. It goes before the status, which may refer to it.
pub(crate) fn flush_offers<P: Ord + Copy, B>(io: &mut Io<P, B>, link: usize) {
    let Link { peer, traffic, .. } = &mut io.links[link];
    let (peer, mut ids) = (*peer, std::mem::take(&mut traffic.to_offer));
    // The order in which parts arrived would show which were made here or nearby.
    ids.sort_unstable();
    traffic.credit += ids.len();
    if std::mem::take(&mut traffic.must_ask_again) {
        io.send(peer, Message::OfferAgain);
    }
    for chunk in ids.chunks(MAX_OFFER) {
        io.send(peer, Message::Offer(chunk.to_vec()));
    }
}

/// Removes an entry, and frees the node that an emptied map would keep for the rest of the round.
fn forget<V>(map: &mut BTreeMap<PartId, V>, id: &PartId) -> bool {
    let found = map.remove(id).is_some();
    if found && map.is_empty() {
        *map = BTreeMap::new();
    }
    found
}
