//! One suite of attacks on the statement, run against every back end with the prover's own checks bypassed.
//!
//! Each attack changes a witness or a bundle as little as it can, so that one constraint or one check stands in its way.

mod attacks;
#[path = "../common/mod.rs"]
mod common;
#[path = "../backends/toolchain.rs"]
mod toolchain;
mod world;

use std::sync::Arc;

use shoal_attest::backend::BackendKind;
use shoal_attest::{Fleet, FleetInfo};
use shoal_noir::{Noir, Toolchain};

macro_rules! suite {
    ($backend:ident, $world:expr) => {
        mod $backend {
            use super::*;

            static WORLD: std::sync::LazyLock<Option<world::World>> = std::sync::LazyLock::new(|| $world);

            suite!(@tests
                the_dishonest_prover_makes_a_valid_proof_of_an_honest_witness
                a_leaf_of_a_later_branch_opens
                a_wrong_response
                a_device_keeps_its_own_faulty_proof_to_itself
                a_forged_signature
                claims_that_the_manufacturer_did_not_sign
                a_credential_of_another_fleet
                an_unlisted_manufacturer
                a_listed_key_that_signs_for_another_manufacturer
                a_revoked_serial
                old_firmware
                another_rounds_challenge
                an_old_challenge_that_the_board_passes_off_as_new
                todays_challenge_with_an_old_policy
                a_future_round
                a_tag_of_the_provers_choice
                another_verifier_context
                bundles_of_two_rounds_merged
                one_device_counted_twice
                a_tag_added_changed_or_removed
                merges_of_any_depth_and_shape_look_alike
                a_tag_is_the_same_within_a_round_and_differs_between_rounds
                two_proofs_of_one_witness_differ
            );
        }
    };
    (@tests $($attack:ident)*) => {
        $(#[test]
        fn $attack() {
            if let Some(world) = &*WORLD {
                attacks::$attack(world);
            }
        })*
    };
}

suite!(plonky2, Some(world::World::of(BackendKind::Plonky2)));
suite!(groth16, Some(world::World::of(BackendKind::Groth16)));
suite!(noir, noir_world());

/// On the real reference points, of which there are too few to merge. `shoal-noir` has the attacks on its merge.
fn noir_world() -> Option<world::World> {
    let folder = toolchain::NOIR_DIR.as_ref()?;
    let toolchain = || Toolchain::at(folder).unwrap();
    Some(world::World::new(Arc::new(Noir::set_up(toolchain()).unwrap()), |public_file| {
        let info = FleetInfo::read(public_file).unwrap();
        let dishonest = shoal_noir::danger::dishonest(Noir::open(toolchain(), info.verifying_key()).unwrap());
        Fleet::new(info, Arc::new(dishonest))
    }))
}
