//! What issuers and members must refuse, and what they must not show.

use shoal_epid::ErrorKind::{Invalid, Malformed};
use shoal_epid::*;

use crate::fixture::*;

#[test]
fn a_ca_key_survives_its_file() {
    let world = World::new(20);
    let file = world.ca_key.to_file();
    assert_eq!(CaKey::read(&file).unwrap().certificate(), CaCertificate::read(&world.ca).unwrap());
    assert_refused(CaKey::read(&world.ca), Malformed, "CA key: does not start with");
    assert_refused(CaKey::read(&replaced(&file, file.len() - 32, &[0; 32])), Malformed, "CA key scalar");
}

#[test]
fn an_issuer_needs_a_supported_id_and_the_key_of_its_group() {
    let mut world = World::new(21);
    assert_refused(create_group(&world.ca_key, GroupId([5; 16]), &mut world.rng), Malformed, "group key gid");
    let key = &world.created.issuer_key;
    assert_refused(Issuer::read(&world.group, &key[1..]), Malformed, "issuer key: expected 48 bytes, got 47");
    assert_refused(Issuer::read(&world.group, &flipped(key, 9)), Malformed, "issuer key gid");
    assert_refused(Issuer::read(&world.group, &flipped(key, 40)), Invalid, "issuer key gamma");
}

#[test]
fn each_field_of_a_join_request_is_checked() {
    let mut world = World::new(22);
    for form in Form::ALL {
        let (nonce, PendingJoin { request, .. }, _) = world.start_join(form);
        let mut admit = |nonce: &[u8], request: &[u8]| world.issuer.admit(nonce, request, &mut world.rng);
        assert_refused(admit(&nonce[1..], &request), Malformed, "join nonce: expected 32 bytes, got 31");
        assert_refused(admit(&nonce, &request[1..]), Malformed, "join request: expected 128 or 196 bytes");
        assert_refused(admit(&flipped(&nonce, 0), &request), Invalid, "join request c");
        assert_refused(admit(&nonce, &flipped(&request, 9)), Invalid, "join request F: is not a point");
        assert_refused(admit(&nonce, &replaced(&request, 0, &[0; 64])), Invalid, "join request F: is the identity");
        assert_refused(admit(&nonce, &flipped(&request, 70)), Invalid, "join request c");
        assert_refused(admit(&nonce, &flipped(&request, 100)), Invalid, "join request c");
        assert_refused(admit(&nonce, &replaced(&request, 96, &[0xff; 32])), Invalid, "join request s: is not below");
        if form == Form::Split {
            assert_refused(admit(&nonce, &flipped(&request, 140)), Invalid, "join request c");
            assert_refused(admit(&nonce, &flipped(&request, 163)), Invalid, "join request i and y");
            assert_refused(admit(&nonce, &flipped(&request, 180)), Invalid, "join request i and y");
        }
    }
}

#[test]
fn a_member_takes_only_a_credential_for_its_own_secret() {
    let mut world = World::new(23);
    let [(_, join, credential), (_, _, other)] = [(); 2].map(|()| world.start_join(Form::Ordinary));
    let complete = |secret: &[u8], credential: &[u8]| complete_join(&world.group, secret, credential);
    assert_refused(complete(&join.secret, &other), Invalid, "credential A");
    assert_refused(complete(&join.secret, &flipped(&credential, 100)), Invalid, "credential A");
    assert_refused(complete(&join.secret, &replaced(&credential, 16, &[0; 64])), Invalid, "credential A");
    assert_refused(complete(&join.secret, &flipped(&credential, 9)), Malformed, "credential gid");
    assert_refused(complete(&credential, &join.secret), Malformed, "join secret: does not start with");
    assert_refused(complete_join(&World::new(24).group, &join.secret, &credential), Malformed, "join secret gid");
}

#[test]
fn a_damaged_member_key_is_refused() {
    let mut world = World::new(25);
    let (key, compressed) = (world.join(Form::Split).to_file(), world.issuer.issue_compressed_key(&mut world.rng));
    let read = |key: &[u8]| Member::read(&world.group, key);
    assert_refused(read(&key[..112]), Malformed, "member key: expected 144 or 80 bytes, got 112");
    assert_refused(read(&flipped(&key, 9)), Malformed, "member key gid");
    assert_refused(read(&flipped(&key, 20)), Malformed, "member key A: is not a point");
    assert_refused(read(&replaced(&key, 112, &[0xff; 32])), Malformed, "member key f: is not below");
    assert_refused(read(&flipped(&key, 120)), Invalid, "member key A");
    assert_refused(read(&flipped(&compressed, 9)), Malformed, "member key gid");
    assert_refused(read(&replaced(&compressed, 16, &[0xff; 32])), Malformed, "member key A.x");
    assert_refused(read(&flipped(&compressed, 70)), Invalid, "member key A");
}

#[test]
fn a_presignature_serves_only_its_own_member_and_basename() {
    let mut world = World::new(26);
    let [member, other] = [(); 2].map(|()| world.join(Form::Ordinary));
    let file = member.precompute(None, &mut world.rng).unwrap().into_file();
    let mut sign = |member: &Member, file: &[u8], basename| {
        member.sign_precomputed(Presignature::read(file)?, MESSAGE, basename, None, &mut world.rng)
    };
    assert_refused(sign(&other, &file, None), Malformed, "presignature seal");
    assert_refused(sign(&member, &file, Some(b"")), Malformed, "presignature seal");
    assert_refused(sign(&member, &replaced(&file, file.len() - 32, &[0; 32]), None), Malformed, "presignature seal");
    assert_refused(sign(&member, &file[..100], None), Malformed, "presignature: expected");
}

#[test]
fn debug_output_shows_no_secret() {
    let mut world = World::new(27);
    let member = world.join(Form::Ordinary);
    let presignature = member.precompute(None, &mut world.rng).unwrap();
    let group = format!("{:?}", world.group);
    assert_eq!(format!("{:?}", world.ca_key), "CaKey { .. }");
    assert_eq!(format!("{:?}", world.issuer), format!("Issuer {{ group: {group}, .. }}"));
    assert_eq!(format!("{member:?}"), format!("Member {{ group: {group}, form: Ordinary, .. }}"));
    assert_eq!(format!("{presignature:?}"), "Presignature(SecretBytes { .. })");
}
