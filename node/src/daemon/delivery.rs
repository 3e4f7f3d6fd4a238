//! Brings credentials to devices through the swarm.
//!
//! A board floods a notice of the parcels that it holds, whenever they change and at each round. A device that finds
//! its own in the list asks the neighbour that the notice first came from, which asks its own, up to the board. The
//! parcel comes back the same way. A neighbour that joins late gets the notice when its link comes up.

use std::time::UNIX_EPOCH;

use shoal_attest::parcel::{Label, Notice, Parcel};
use shoal_attest::{PublicKey, Result, format};
use shoal_proto::store::v1 as proto;
use shoal_proto::wire::v1::frame::Body;

use super::Daemon;
use super::requests::{Asker, Requests};

#[derive(Default)]
pub struct Delivery {
    notice: Option<Notice>,
    /// The next hop towards the board.
    upstream: Option<PublicKey>,
    requests: Requests,
    /// This device's parcels that it has already had.
    fetched: Vec<Label>,
    /// On a board: the round and the mailbag's edition that it last gave notice of, and the edition a tick ago.
    announced: Option<(u64, u64)>,
    last_edition: u64,
}

impl Delivery {
    pub fn new(fetched: Vec<Label>) -> Self {
        Self { fetched, ..Self::default() }
    }
}

impl Daemon {
    /// Gives notice of a board's parcels, once no more are arriving.
    pub(super) fn announce_parcels(&mut self) -> Result<()> {
        let round = self.round_number();
        let (Some(board), delivery) = (&mut self.board, &mut self.delivery) else { return Ok(()) };
        let edition = board.mailbag.edition();
        let is_at_rest = std::mem::replace(&mut delivery.last_edition, edition) == edition;
        if !is_at_rest || delivery.announced == Some((round, edition)) {
            return Ok(());
        }
        let has_changed = delivery.announced.replace((round, edition)).is_some_and(|(_, earlier)| earlier != edition);
        let now = board.now();
        board.mailbag.expire(now.try_into().unwrap_or(UNIX_EPOCH));
        let labels = board.mailbag.labels();
        if has_changed || !labels.is_empty() {
            let after_last = delivery.notice.as_ref().map_or(0, |notice| notice.issued.saturating_add(1));
            let issued = after_last.max(now.as_millisecond().unsigned_abs());
            let notice = Notice::sign(&self.fleet, &board.membership, issued, &labels)?;
            self.adopt_notice(notice, None);
        }
        Ok(())
    }

    pub(super) fn offer_notice(&mut self, to: &PublicKey) {
        if let Some(notice) = &self.delivery.notice {
            self.neighbours.send(to, Body::Notice(notice.signed().clone()));
        }
    }

    pub(super) fn handle_notice(&mut self, from: PublicKey, signed: proto::Notice) {
        if self.delivery.notice.as_ref().is_some_and(|held| *held.signed() == signed) {
            if self.delivery.upstream.is_none() && self.board.is_none() {
                self.delivery.upstream = Some(from);
                self.send_requests();
            }
            return;
        }
        match Notice::verify(&self.fleet, signed) {
            Ok(notice) if self.delivery.notice.as_ref().is_some_and(|held| held.issued >= notice.issued) => {}
            Ok(notice) if self.is_from_evicted_board(&notice) => {}
            Ok(notice) => self.adopt_notice(notice, Some(from)),
            Err(cause) => self.neighbours.ban(&from, &format!("it sent a bad notice: {cause}")),
        }
    }

    /// A stolen board could have dated its notice so that no other replaces it.
    pub(super) fn drop_notice_of_evicted_board(&mut self) {
        if self.delivery.notice.as_ref().is_some_and(|notice| self.is_from_evicted_board(notice)) {
            (self.delivery.notice, self.delivery.announced) = (None, None);
        }
    }

    pub(super) fn handle_parcel_request(&mut self, from: PublicKey, label: &[u8]) {
        let Ok(label) = format::fixed(label, "label") else {
            return self.neighbours.ban(&from, "it asked for a parcel by a malformed label");
        };
        if let Some(parcel) = self.board.as_mut().and_then(|board| board.mailbag.get(&label)) {
            self.neighbours.send(&from, Body::Parcel(parcel.to_proto()));
        } else if self.delivery.notice.as_ref().is_some_and(|notice| notice.lists(&label)) {
            self.delivery.requests.add(label, Asker::Neighbour(from));
            self.send_requests();
        }
    }

    /// Only the parcel that a label was made from has that label, so a relay cannot put another in its place.
    pub(super) fn handle_parcel(&mut self, from: PublicKey, parcel: proto::Parcel) {
        let parcel = match Parcel::from_proto(parcel) {
            Ok(parcel) => parcel,
            Err(cause) => return self.neighbours.ban(&from, &format!("it sent a bad parcel: {cause}")),
        };
        for asker in self.delivery.requests.answer(&parcel.label()) {
            match asker {
                Asker::Neighbour(key) => self.neighbours.send(&key, Body::Parcel(parcel.to_proto())),
                Asker::Own => self.receive_own(&parcel),
            }
        }
        self.send_requests();
    }

    pub(super) fn handle_operators_parcel(&mut self, from: PublicKey, parcel: proto::Parcel) {
        let Some(board) = &mut self.board else { return };
        match Parcel::from_proto(parcel).and_then(|parcel| board.mailbag.add(&parcel).map(|()| parcel.label())) {
            Ok(label) => self.neighbours.send(&from, Body::ParcelStored(label.into())),
            Err(cause) => self.neighbours.close(&from, &cause.to_string()),
        }
    }

    /// Forgets what was under way over a link that has ended or been replaced.
    pub(super) fn forget_deliveries_over(&mut self, neighbour: PublicKey) {
        let delivery = &mut self.delivery;
        delivery.requests.forget(neighbour);
        if delivery.upstream.take_if(|upstream| *upstream == neighbour).is_some() {
            delivery.requests.start_over();
        }
    }

    fn adopt_notice(&mut self, notice: Notice, upstream: Option<PublicKey>) {
        let delivery = &mut self.delivery;
        // Everyone downstream asks again on hearing the new notice.
        (delivery.upstream, delivery.requests) = (upstream, Requests::default());
        if let Some(credentials) = &self.credentials {
            let own = credentials.parcel_key.recognise(notice.labels());
            own.into_iter()
                .filter(|label| !delivery.fetched.contains(label))
                .for_each(|label| delivery.requests.add(label, Asker::Own));
        }
        delivery.notice = Some(notice);
        for key in self.neighbours.members(|neighbour| Some(neighbour.link.member.key) != upstream) {
            self.offer_notice(&key);
        }
        self.send_requests();
    }

    fn is_from_evicted_board(&self, notice: &Notice) -> bool {
        self.revocations.as_ref().is_some_and(|known| notice.board.is_evicted(&known.list))
    }

    fn send_requests(&mut self) {
        let Some(upstream) = self.delivery.upstream else { return };
        while let Some(label) = self.delivery.requests.poll_send() {
            self.neighbours.send(&upstream, Body::WantParcel(label.into()));
        }
    }

    fn receive_own(&mut self, parcel: &Parcel) {
        /// More than a device is sent while a board keeps a parcel.
        const REMEMBERED: usize = 1024;

        let Some(device) = &self.device else { return };
        let installed = super::credentials::install(device, &self.fleet, parcel);
        // A full disk may pass, so that parcel is asked for again under the next notice.
        if !matches!(
            installed.inspect_err(|cause| tracing::warn!("refusing a parcel: {cause}")),
            Err(shoal_attest::Error::Io { .. })
        ) {
            let fetched = &mut self.delivery.fetched;
            fetched.push(parcel.label());
            fetched.drain(..fetched.len().saturating_sub(REMEMBERED));
            self.store.keep_fetched(fetched);
        }
    }
}
