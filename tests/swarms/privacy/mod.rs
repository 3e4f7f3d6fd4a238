//! What a swarm gives away, judged from all that it emits over several rounds.
//!
//! Every search is also shown to find what it looks for, where that belongs or where the test has planted it.

mod recording;
mod search;
mod tap;

use std::collections::{BTreeMap, BTreeSet};

use prost::Message as _;
use shoal_attest::{Tag, format};
use shoal_proto::store::v1 as store;
use shoal_proto::wire::v1::frame::Body;
use shoal_proto::wire::v1::{Frame, Parts};
use shoal_swarm::{Message, TagSet};

use self::recording::{Named, Recording};
use self::search::Search;

#[tokio::test(flavor = "multi_thread")]
async fn a_swarm_gives_away_nothing_but_tags() {
    let recording = Recording::make().await;
    no_secret_name_or_serial_appears_anywhere(&recording);
    no_tag_appears_outside_bundles(&recording);
    only_tags_and_random_bytes_tell_bundles_apart(&recording);
    bundles_travel_unchanged_and_name_no_peer(&recording);
    nothing_of_one_rounds_tags_appears_in_another(&recording);

    let (frames, output_bytes) = (recording.wire.len(), recording.outputs.iter().map(|(_, bytes)| bytes.len()));
    let (wire_bytes, output_bytes) = (recording.wire_bytes(|_| true).len(), output_bytes.sum::<usize>());
    println!("searched {frames} frames of {wire_bytes} bytes, and {output_bytes} bytes of logs and answers");
}

fn no_secret_name_or_serial_appears_anywhere(recording: &Recording) {
    let (search, wire) = (Search::new(&recording.secrets), recording.wire_bytes(|_| true));
    search.assert_absent("the frames", &wire);
    search.assert_absent("the certificates", &recording.certificates);
    search.assert_absent("the results", &recording.results.concat());
    for attested in recording.rounds.values().flatten() {
        search.assert_absent("a device's own bundle", &attested.bundle);
    }
    recording.outputs.iter().for_each(|(place, bytes)| search.assert_absent(place, bytes));

    // A response is in no file, so those are planted.
    let responses = recording.secrets.iter().filter(|(name, _)| name.contains("response in"));
    let planted: Vec<u8> = responses.flat_map(|(_, response)| hex::encode(response).into_bytes()).collect();
    assert_eq!(search.find(&[&recording.private_files[..], &planted].concat()), names(&recording.secrets));
}

fn no_tag_appears_outside_bundles(recording: &Recording) {
    let rounds = recording.rounds.keys();
    let search = Search::new(&rounds.flat_map(|&round| recording.tags_and_digests(round)).collect::<Named>());
    recording.outputs.iter().for_each(|(place, bytes)| search.assert_absent(place, bytes));

    let found = search.find(&recording.results.concat());
    assert_eq!(found.len(), recording.rounds.values().flatten().count(), "the results hold every tag");
    let fleet = Search::new(&[("the fleet".to_owned(), recording.fleet_id.clone())]);
    assert!(recording.outputs.iter().any(|(_, bytes)| !fleet.find(bytes).is_empty()), "a status names its fleet");
    let planted = format!("{:?}", recording.rounds.values().next().unwrap()[0].tag);
    for (place, bytes) in &recording.outputs {
        assert_eq!(search.find(&[&bytes[..bytes.len().min(4096)], planted.as_bytes()].concat()).len(), 1, "{place}");
    }
}

fn only_tags_and_random_bytes_tell_bundles_apart(recording: &Recording) {
    for attested in recording.rounds.values() {
        let blanked = attested.iter().map(|attested| {
            let mut bundle: store::Bundle = format::decode(&attested.bundle).unwrap();
            assert_eq!(bundle.parts[0].tags, attested.tag);
            bundle.parts[0].tags.fill(0);
            bundle.parts[0].proof.fill(0);
            format::encode(&bundle)
        });
        assert_eq!(blanked.collect::<BTreeSet<_>>().len(), 1);
    }

    let of_device = |device: usize| recording.rounds.values().map(|all| all[device].bundle.clone()).collect();
    let mut bundles: Vec<Vec<Vec<u8>>> = (0..3).map(of_device).collect();
    let fixed = fixed_bytes(&bundles[0]);
    assert!(bundles.iter().all(|bundles| fixed_bytes(bundles) == fixed), "a fixed byte marks a device");

    let varying = fixed.iter().rposition(Option::is_none).unwrap();
    bundles[1].iter_mut().for_each(|bundle| bundle[varying] = 2);
    assert!(fixed_bytes(&bundles[1]) != fixed, "a planted manufacturer's number shows");
}

/// For each position, the byte that all the bundles have there. They must be of one length.
fn fixed_bytes(bundles: &[Vec<u8>]) -> Vec<Option<u8>> {
    assert!(bundles.iter().all(|bundle| bundle.len() == bundles[0].len()));
    let is_fixed = |position: usize, byte: u8| bundles.iter().all(|bundle| bundle[position] == byte);
    bundles[0].iter().enumerate().map(|(position, &byte)| is_fixed(position, byte).then_some(byte)).collect()
}

fn bundles_travel_unchanged_and_name_no_peer(recording: &Recording) {
    let search = Search::new(&recording.network_keys);
    search.assert_absent("the frames", &recording.wire_bytes(|_| true));
    search.assert_absent("the results", &recording.results.concat());
    assert_eq!(search.find(&recording.certificates), names(&recording.network_keys));

    let mut taps_by_bundle: BTreeMap<Vec<u8>, BTreeSet<usize>> = BTreeMap::new();
    let mut proof_lengths = BTreeSet::new();
    for heard in &recording.wire {
        let Body::Swarm(frame) = &heard.body else { continue };
        let decoded = prost::Message::decode(&*frame.message).unwrap();
        let message = Message::from_proto(decoded, |bytes| Parts::decode(&*bytes)).unwrap();
        assert!(message.to_proto(Parts::encode_to_vec).encode_to_vec() == frame.message, "a frame hides a field");
        // These patterns name every field, so one that is added beside a bundle or its name has to be judged here.
        let (bundles, ids) = match message {
            Message::Piece { bundle, remaining: _counts } => (vec![bundle], vec![]),
            Message::JobDone(Some(bundle)) | Message::Part(bundle) => (vec![bundle], vec![]),
            Message::Job { left, right } => (vec![left, right], vec![]),
            Message::Offer(ids) => (vec![], ids),
            Message::Want(id) | Message::Gone(id) => (vec![], vec![id]),
            _ => continue,
        };
        // A round may have passed while the taps were laid.
        let Some(attested) = recording.rounds.get(&frame.round) else { continue };
        let known = recording.tags_and_digests(frame.round);
        assert!(
            ids.iter().all(|id| known.iter().any(|(_, digest)| *digest == id.digest)),
            "a name is not of tags alone"
        );
        for store::Part { proof, tags } in bundles.into_iter().flat_map(|Parts { parts }| parts) {
            let listed: &[Tag] = tags.as_chunks().0;
            assert!(listed.is_sorted(), "the order of tags shows their path");
            if let Some(origin) = attested.iter().find(|attested| listed == [attested.tag]) {
                assert!(format::decode::<store::Bundle>(&origin.bundle).unwrap().parts[0].proof == proof);
            }
            proof_lengths.insert(proof.len());
            taps_by_bundle.entry([tags, proof].concat()).or_default().insert(heard.tap);
        }
    }
    assert_eq!(proof_lengths.len(), 1, "a proof's length shows how it was merged");
    assert!(taps_by_bundle.values().any(|taps| taps.len() > 1), "some bundle was forwarded");
}

fn nothing_of_one_rounds_tags_appears_in_another(recording: &Recording) {
    let all: Named = recording.rounds.keys().flat_map(|&round| recording.tags_and_digests(round)).collect();
    let search = Search::new(&all);
    for (&round, attested) in &recording.rounds {
        let frames = recording.wire_bytes(|body| matches!(body, Body::Swarm(frame) if frame.round == round));
        let (found, own) = (search.find(&frames), recording.tags_and_digests(round));
        assert!(found.is_subset(&names(&own)), "round {round} has {found:?}");
        assert!(found.len() > attested.len(), "round {round} has its own tags and a digest, not just {found:?}");
    }
    let others = recording.wire_bytes(|body| !matches!(body, Body::Swarm(_)));
    search.assert_absent("the frames that belong to no round's bundles", &others);
}

fn names(values: &Named) -> BTreeSet<&str> {
    values.iter().map(|(name, _)| name.as_str()).collect()
}

impl Recording {
    fn wire_bytes(&self, chosen: impl Fn(&Body) -> bool) -> Vec<u8> {
        let bodies = self.wire.iter().map(|heard| &heard.body).filter(|body| chosen(body));
        bodies.map(|body| Frame { version: 1, body: Some(body.clone()) }.encode_to_vec()).collect::<Vec<_>>().concat()
    }

    /// A round's tags, and the digest by which the swarm names each set of them.
    fn tags_and_digests(&self, round: u64) -> Named {
        let tags: Vec<Tag> = self.rounds[&round].iter().map(|attested| attested.tag).collect();
        let digest = |set: usize| {
            let members = tags.iter().enumerate().filter(|(device, _)| set >> device & 1 == 1).map(|(_, tag)| *tag);
            (format!("the digest of set {set:b} in round {round}"), TagSet::new(members).unwrap().digest().into())
        };
        let named = tags.iter().enumerate().map(|(device, tag)| (format!("tag {device} of round {round}"), tag.into()));
        named.chain((1..1 << tags.len()).map(digest)).collect()
    }
}
