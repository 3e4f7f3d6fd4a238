//! Every constraint is needed, and together they leave the prover no choice.

#[path = "../../../bn254/forgeries/mod.rs"]
mod forgeries;

use ark_ff::{AdditiveGroup, Zero};
use shoal_bn254::field::{Fr, Linear};
use shoal_bn254::rule::Rule;

use self::forgeries::{Forgery, Hint};
use super::{PUBLIC_VARIABLES, ROWS, build};
use crate::system::{Assignment, Combination, Matrices, System};

/// The circuit with at most one rule left out, and with a forger's hint.
struct Weakened<S> {
    inner: S,
    left_out: Option<Rule>,
    hint: Hint,
    /// The rules that are being written, from the outermost.
    open: Vec<Rule>,
    met: Vec<Rule>,
    row_has_a_rule: Vec<bool>,
}

impl<S: System> Weakened<S> {
    fn build(inner: S, left_out: Option<Rule>, Forgery { context, tag, inputs, hint }: &Forgery) -> Self {
        let (open, met, row_has_a_rule) = Default::default();
        let mut system = Self { inner, left_out, hint: hint.clone(), open, met, row_has_a_rule };
        build(&mut system, *context, *tag, inputs);
        system
    }
}

impl<S: System> System for Weakened<S> {
    type Wire = S::Wire;

    fn variable(&mut self, value: Fr) -> S::Wire {
        self.inner.variable(match &mut self.hint {
            Hint::Value { honest, forged } if value == *honest => *forged,
            // The lowest bit has no variable.
            Hint::IndexBits { tree, bits } if self.open == [Rule::IndexBits(*tree)] => bits.remove(1),
            _ => value,
        })
    }

    fn enforce(&mut self, left: &S::Wire, right: &S::Wire, product: &S::Wire) {
        if self.left_out.is_none_or(|rule| !self.open.contains(&rule)) {
            self.row_has_a_rule.push(!self.open.is_empty());
            self.inner.enforce(left, right, product);
        }
    }

    fn value(wire: &S::Wire) -> Fr {
        S::value(wire)
    }

    fn rule<T>(&mut self, rule: Rule, write: impl FnOnce(&mut Self) -> T) -> T {
        self.met.push(rule);
        self.open.push(rule);
        let result = write(self);
        self.open.pop();
        result
    }

    fn bind(&mut self, rule: Rule, wire: &S::Wire) -> S::Wire {
        self.met.push(rule);
        if self.left_out == Some(rule) { Linear::constant(Fr::ZERO) } else { wire.clone() }
    }
}

fn assign(left_out: Option<Rule>, forgery: &Forgery) -> Weakened<Assignment> {
    Weakened::build(Assignment::with_capacity(2 * ROWS), left_out, forgery)
}

#[test]
fn each_rule_stops_a_forgery_that_all_others_let_through() {
    let (honest, rules) = (assign(None, &forgeries::honest()), forgeries::rules());
    assert!(honest.inner.is_satisfied());
    assert_eq!(honest.met.iter().find(|rule| !rules.contains(rule)), None, "a rule is not listed");
    assert_eq!(rules.iter().find(|rule| !honest.met.contains(rule)), None, "the circuit has lost a rule");

    let mut shown = 0;
    for &rule in &rules {
        let Some([for_whole, for_weakened]) = forgeries::against(rule) else { continue };
        for forgery in [&for_whole, &for_weakened] {
            assert!(!assign(None, forgery).inner.is_satisfied(), "the circuit takes the forgery against {rule:?}");
        }
        assert!(assign(Some(rule), &for_weakened).inner.is_satisfied(), "another rule stands in for {rule:?}");
        shown += 1;
    }
    println!("{shown} of {} rules have a forgery", rules.len());
}

/// A variable is determined if a constraint holds it and no other undetermined one, or if it is a bit of a range check.
/// Starting from the inputs, that must reach every variable: no hint is left to the prover's choice. A row that is under
/// no rule must compute a variable, so it too cannot be lost unnoticed.
#[test]
fn the_inputs_determine_every_variable() {
    let honest = forgeries::honest();
    let Weakened { inner: matrices, row_has_a_rule, .. } = Weakened::build(Matrices::default(), None, &honest);
    let assignment = assign(None, &honest).inner;
    assert!(matrices.rows.len() <= ROWS, "{} constraints", matrices.rows.len());
    assert_eq!(matrices.variables, assignment.variables.len());

    const NAMED_INPUTS: usize = 18;
    let inputs = &honest.inputs;
    let siblings = [&inputs.roster_siblings[..], &inputs.response_siblings, &inputs.gap_siblings].concat();
    let is_input = |(index, value)| index < PUBLIC_VARIABLES + NAMED_INPUTS || siblings.contains(value);
    let mut known: Vec<bool> = assignment.variables.iter().enumerate().map(is_input).collect();
    assert_eq!(known.iter().filter(|&&known| known).count(), PUBLIC_VARIABLES + NAMED_INPUTS + siblings.len());
    let value = |wire: &Combination| wire.0.iter().map(|(&at, weight)| assignment.variables[at] * weight).sum::<Fr>();
    for (index, row) in matrices.rows.iter().enumerate() {
        assert_eq!(row.each_ref().map(value), assignment.columns.each_ref().map(|column| column[index]));
        let [left, right, product] = row.each_ref().map(|wire| {
            let unknown = wire.0.iter().filter(|&(&at, weight)| !known[at] && !weight.is_zero());
            unknown.map(|(&at, _)| at).collect::<Vec<_>>()
        });
        match (&left[..], &right[..], &product[..]) {
            ([], [], &[result]) => known[result] = true,
            ([], &[quotient], []) if !value(&row[0]).is_zero() => known[quotient] = true,
            _ if !row_has_a_rule[index] => panic!("constraint {index} computes nothing, and is under no rule"),
            ([], [], []) => {}
            (&[bit], _, _) if row[0].0 == row[1].0 && row[0].0 == row[2].0 => known[bit] = true,
            _ => panic!("constraint {index} leaves a choice"),
        }
    }
    assert_eq!(known.iter().position(|known| !known), None);
}
