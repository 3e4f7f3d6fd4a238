use ark_ff::{AdditiveGroup, Field};
use shoal_attest::hashing::Domain;
use shoal_bn254::field::Fr;
use shoal_bn254::rule::Rule;

use super::execution::{Attempt, accepts, count_bound_hints};
use super::forgeries::{self, Forgery};
use super::{Case, show_each_is_needed, without_input};
use crate::circuits::ATTESTATION;
use crate::claim::{self, Claim};
use crate::recursion::test_setup::TestSetup;

#[test]
fn each_rule_stops_a_forgery_that_all_others_let_through() {
    let Some(setup) = TestSetup::new() else { return };
    assert!(accepts(ATTESTATION.compiled, &attempt(forgeries::honest(), |_| ()), &setup));
    let shared = forgeries::rules().into_iter().filter_map(|rule| {
        let attempts = forgeries::against(rule)?.map(|forgery| attempt(forgery, |_| ()));
        Some(Case { rule: format!("{rule:?}"), rewrites: rewrites(rule), attempts })
    });
    let own = |rule: &str, rewrites, change: fn(&mut Claim)| {
        let attempts = [(); 2].map(|()| attempt(forgeries::honest(), change));
        Case { rule: rule.to_owned(), rewrites, attempts }
    };
    // The hash's other input is the counter, which is the prover's to choose.
    let (counter, point) = claim::lift(Fr::ZERO);
    let mut invented = own("Hashed(TagToGroup, 0)", without_input(Domain::TagToGroup, 0), |_| ());
    for Attempt { parameters, .. } in &mut invented.attempts {
        (parameters[1], parameters[2], parameters[5]) = (point.x, point.y, counter);
    }
    let own = [
        own("TagOnCurve", Vec::new(), |claim| claim.aggregated_tag.y += Fr::ONE),
        own("CountIsOne", Vec::new(), |claim| claim.count += Fr::ONE),
        own("NoKeys", Vec::new(), |claim| claim.keys += Fr::ONE),
        invented,
    ];
    show_each_is_needed("attestation", &ATTESTATION, &shared.chain(own).collect::<Vec<_>>(), &[], &setup);
}

#[test]
fn no_hint_is_free() {
    let Some(setup) = TestSetup::new() else { return };
    let hints = count_bound_hints(ATTESTATION.compiled, &attempt(forgeries::honest(), |_| ()).parameters, &setup);
    assert!(hints > 0);
    println!("{hints} hinted values are bound");
}

pub fn attempt(Forgery { context, tag, inputs, hint }: Forgery, change: impl FnOnce(&mut Claim)) -> Attempt {
    let (counter, aggregated_tag) = claim::lift(tag);
    let mut claim = Claim { context, aggregated_tag, count: Fr::ONE, keys: Fr::ZERO };
    change(&mut claim);
    Attempt { parameters: [&claim.public_inputs()[..], &[counter], &inputs.flatten()].concat(), hint }
}

pub fn rewrites(rule: Rule) -> Vec<(&'static str, String)> {
    let (old, new) = match rule {
        Rule::Hashed(domain, position) => return without_input(domain, position),
        Rule::Firmware => ("value.to_le_bytes::<(BITS + 7) / 8>()", "[0 as u8; (BITS + 7) / 8]"),
        Rule::IndexBits(_) => ("index.to_le_bits::<DEPTH>()", "shared::unchecked_bits::<DEPTH>(index)"),
        Rule::Challenge => ("challenge.to_be_bits::<128>()", "[false; 128]"),
        Rule::DigitLow => ("low: bool", "low: Field"),
        Rule::DigitHigh => ("high: bool", "high: Field"),
        Rule::DigitSign => ("is_positive: bool", "is_positive: Field"),
        Rule::DistinctPoints => ("wire(other.y - self.y) / run", "unchecked_quotient(other.y - self.y, run)"),
        _ => return Vec::new(),
    };
    vec![(old, new.to_owned())]
}
