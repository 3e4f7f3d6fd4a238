//! One suite of attacks on the statement, run against every back end with the prover's own checks bypassed.
//!
//! Each attack changes a witness or a bundle as little as it can, so that one constraint or one check stands in its way.

mod attacks;
mod world;

use shoal_attest::backend::BackendKind;

macro_rules! suite {
    ($backend:ident, $world:expr) => {
        mod $backend {
            use super::*;

            static WORLD: std::sync::LazyLock<Option<world::World>> = std::sync::LazyLock::new(|| $world);

            suite!(@tests
                the_dishonest_prover_makes_a_valid_proof_of_an_honest_witness
                a_wrong_response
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
