//! Certificates, group keys, signatures and messages that the verifier must refuse.

use p256::ecdsa::Signature;
use shoal_epid::ErrorKind::{Invalid, Malformed};
use shoal_epid::*;

use crate::fixture::*;

/// On the twist, but outside its subgroup of prime order.
const STRAY_TWIST_POINT: [&str; 4] = [
    "0000000000000000000000000000000000000000000000000000000000000001",
    "0000000000000000000000000000000000000000000000000000000000000000",
    "7c31775ff0a45454833eac39f20070b04b52130b6f1673680112549dae63e614",
    "8db6e1319258fab6bf6e8eb49d92d7dbfaf77e7d203d1df4476c33122423f3cc",
];

#[test]
fn a_bad_certificate_is_malformed() {
    let world = World::new(10);
    let read = |ca: &[u8]| Group::read(ca, &world.created.group, None);
    assert_refused(read(b""), Malformed, "CA certificate header: is missing");
    assert_refused(read(b"-----BEGIN CERTIFICATE-----"), Malformed, "CA certificate header: is not 02000011");
    assert_refused(read(&world.created.group), Malformed, "CA certificate header: is that of a group key");
    assert_refused(read(&world.ca[..323]), Malformed, "CA certificate: expected 324 bytes, got 323");
    assert_refused(read(&flipped(&world.ca, 10)), Malformed, "CA certificate key");
    for parameter in 0..6 {
        assert_refused(read(&flipped(&world.ca, 68 + 32 * parameter)), Malformed, "CA certificate curve");
    }
    read(&flipped(&world.ca, 300)).expect("the root's signature is not checked");
}

#[test]
fn a_group_file_is_checked_for_shape_then_signature_then_content() {
    let world = World::new(11);
    let file = &world.created.group;
    let read = |file: &[u8]| Group::read(&world.ca, file, None);
    assert_refused(read(&replaced(file, 0, &[1])), Malformed, "group key header: is that of EPID 1.1");
    assert_refused(read(&[file, &b"\n"[..]].concat()), Malformed, "group key: expected 340 bytes");
    assert_refused(read(&World::new(12).created.group), Invalid, "group key CA signature");
    assert_refused(read(&replaced(file, 276, &[0; 64])), Invalid, "group key CA signature");

    let stray = hex::decode(STRAY_TWIST_POINT.concat()).unwrap();
    for (spoilt, reason) in [
        (replaced(file, 4, &[0x10]), "group key gid"),
        (replaced(file, 5, &[4]), "group key gid"),
        (flipped(file, 30), "group key h1: is not a point"),
        (replaced(file, 20, &[0; 64]), "group key h1: is the identity"),
        (flipped(file, 90), "group key h2: is not a point"),
        (replaced(file, 84, &[0; 64]), "group key h2: is the identity"),
        (flipped(file, 160), "group key w: is not a point"),
        (replaced(file, 148, &[0; 128]), "group key w: does not have the prime order"),
        (replaced(file, 148, &stray), "group key w: does not have the prime order"),
    ] {
        assert_refused(read(&spoilt), Invalid, "group key CA signature");
        assert_refused(read(&world.signed_again(&spoilt)), Malformed, reason);
    }
}

#[test]
fn a_group_file_may_have_further_records_spare_id_bits_and_either_s() {
    let world = World::new(13);
    let file = &world.created.group;
    let read = |file: &[u8]| Group::read(&world.ca, file, None).unwrap();
    assert_eq!(read(&[file, &[7; 340][..]].concat()).id(), world.group.id());
    assert_eq!(read(&world.signed_again(&replaced(file, 4, &[0x0f, 0xf1]))).hash(), HashAlgorithm::Sha384);
    let (r, s) = Signature::from_slice(&file[276..]).unwrap().split_scalars();
    read(&replaced(file, 276, &Signature::from_scalars(r, -s).unwrap().to_bytes()));
}

#[test]
fn each_field_of_a_signature_is_checked() {
    let mut world = World::new(14);
    let verifier = Verifier::new(&world.files()).unwrap();
    let check = |signature: &[u8]| verifier.verify(signature, MESSAGE, None);
    for form in Form::ALL {
        let member = world.join(form);
        let signature = world.sign(&member, None, None);
        for (offset, field) in [(0, "B"), (64, "K"), (128, "T")] {
            assert_refused(check(&flipped(&signature, offset + 9)), Invalid, &format!("signature {field}: is not a"));
            let reason = if field == "B" { "signature B: is the identity" } else { "signature c" };
            assert_refused(check(&replaced(&signature, offset, &[0; 64])), Invalid, reason);
        }
        for (offset, field) in (192..).step_by(32).zip(["c", "sx", "sf", "sa", "sb"]) {
            let unreduced = replaced(&signature, offset, &hex::decode(GROUP_ORDER).unwrap());
            assert_refused(check(&unreduced), Invalid, &format!("signature {field}: is not below"));
            assert_refused(check(&flipped(&signature, offset + 9)), Invalid, "signature c: does not match");
        }
        assert_refused(check(&replaced(&signature, 64, &[0; 288])), Invalid, "signature c: does not match");
        if form == Form::Split {
            assert_refused(check(&replaced(&signature, 352, &[0xff; 32])), Invalid, "signature c: does not match");
        }
    }
}

#[test]
fn a_signature_of_another_group_or_basename_is_invalid() {
    let mut world = World::new(15);
    let member = world.join(Form::Ordinary);
    let [random, named] = [None, BASENAME].map(|basename| world.sign(&member, basename, None));
    assert_refused(verify(World::new(16).files(), &random, None), Invalid, "signature c");
    assert_refused(verify(world.files(), &random, Some(b"")), Invalid, "signature B");
    assert_refused(verify(world.files(), &named, Some(b"another")), Invalid, "signature B");
    verify(world.files(), &named, None).expect("with no basename any base passes");
}

#[test]
fn a_wrong_length_is_reported_beside_the_expected_one() {
    let mut world = World::new(17);
    let (member, list) = (world.join(Form::Ordinary), world.sig_rl(2));
    let signature = world.sign(&member, None, Some(&list));
    let error = verify(world.files(), &signature[..679], None).unwrap_err();
    assert_eq!(
        error.to_string(),
        "signature length: got 679 bytes, expected 392 + 192n for the split form, \
         or 680 for the ordinary form with 2 proofs"
    );
    for length in [0, 359, 360, 392] {
        assert_refused(verify(world.files(), &signature[..length], None), Malformed, "signature length");
    }
    assert_refused(verify(world.files(), &replaced(&signature, 356, &[0xff; 4]), None), Malformed, "signature length");
}

#[test]
fn messages_basenames_and_signatures_stop_at_their_limits() {
    let mut world = World::new(18);
    let member = world.join(Form::Ordinary);
    let verifier = Verifier::new(&world.files()).unwrap();
    let long = vec![0; limits::MAX_MESSAGE_BYTES + 1];
    let (message, basename) = (&long[1..], Some(&long[..limits::MAX_BASENAME_BYTES]));
    let signature = member.sign(message, basename, None, &mut world.rng).unwrap();
    verifier.verify(&signature, message, basename).unwrap();

    let long_basename = Some(&long[..=limits::MAX_BASENAME_BYTES]);
    assert_refused(verifier.verify(&signature, &long, None), Malformed, "message: 16777217 bytes are more");
    assert_refused(verifier.verify(&signature, b"", long_basename), Malformed, "basename: 65537 bytes are more");
    assert_refused(member.sign(&long, None, None, &mut world.rng), Malformed, "message");
    assert_refused(member.sign(b"", long_basename, None, &mut world.rng), Malformed, "basename");

    let count = limits::MAX_SIG_RL_ENTRIES as u32 + 1;
    let mut overlong = replaced(&signature, 356, &count.to_be_bytes());
    overlong.resize(Form::Ordinary.signature_bytes(count) as usize, 0);
    assert_refused(verifier.verify(&overlong, message, None), Malformed, "signature n: 16385 proofs are more");

    let list = world.sig_rl(limits::MAX_PROOF_HASH_BYTES / message.len() + 1);
    assert_refused(member.sign(message, None, Some(&list), &mut world.rng), Malformed, "message");
    let list_file = list.sign(&world.ca_key).unwrap();
    let verifier = Verifier::new(&VerifierFiles { sig_rl: Some(&list_file), ..world.files() }).unwrap();
    assert_refused(verifier.verify(&signature, message, None), Malformed, "message");
}
