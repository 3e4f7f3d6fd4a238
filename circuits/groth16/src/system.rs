//! Rank-1 constraint systems. The circuit is written once and run twice over: on linear combinations for the setup, and
//! on plain values for each proof, so that a prover never builds a matrix.

use std::collections::BTreeMap;

use ark_ff::{AdditiveGroup, Field};
use shoal_bn254::field::{Fr, Linear};
use shoal_bn254::rule::Rule;
use zeroize::ZeroizeOnDrop;

/// Variable 0 is the constant 1. The others are numbered as they are made.
pub trait System {
    type Wire: Linear;

    /// A new variable, which is free until a constraint binds it.
    fn variable(&mut self, value: Fr) -> Self::Wire;

    /// Demands `left * right = product`.
    fn enforce(&mut self, left: &Self::Wire, right: &Self::Wire, product: &Self::Wire);

    /// For computing hints. The shape of a circuit must not depend on it.
    fn value(wire: &Self::Wire) -> Fr;

    /// Names the constraints that `write` makes. Only the tests' system ever leaves them out.
    fn rule<T>(&mut self, _rule: Rule, write: impl FnOnce(&mut Self) -> T) -> T {
        write(self)
    }

    /// Names one use of a wire, in the same way.
    fn bind(&mut self, _rule: Rule, wire: &Self::Wire) -> Self::Wire {
        wire.clone()
    }
}

/// The value of each variable, and of both factors and the product of each constraint.
#[derive(ZeroizeOnDrop)]
pub struct Assignment {
    pub variables: Vec<Fr>,
    pub columns: [Vec<Fr>; 3],
}

impl Assignment {
    /// With room for the whole circuit, no reallocation leaves a copy of the witness behind.
    pub fn with_capacity(capacity: usize) -> Self {
        let [mut variables, left, right, product] = [(); 4].map(|()| Vec::with_capacity(capacity));
        variables.push(Fr::ONE);
        Self { variables, columns: [left, right, product] }
    }

    pub fn is_satisfied(&self) -> bool {
        let [left, right, product] = &self.columns;
        left.iter().zip(right).zip(product).all(|((left, right), product)| left * right == *product)
    }
}

impl System for Assignment {
    type Wire = Fr;

    fn variable(&mut self, value: Fr) -> Fr {
        self.variables.push(value);
        value
    }

    fn enforce(&mut self, left: &Fr, right: &Fr, product: &Fr) {
        for (column, value) in self.columns.iter_mut().zip([left, right, product]) {
            column.push(*value);
        }
    }

    fn value(wire: &Fr) -> Fr {
        *wire
    }
}

/// The coefficient of each variable.
#[derive(Clone)]
pub struct Combination(pub BTreeMap<usize, Fr>);

impl Linear for Combination {
    fn constant(value: Fr) -> Self {
        Self([(0, value)].into())
    }

    fn plus(&self, other: &Self) -> Self {
        let mut sum = self.0.clone();
        for (variable, coefficient) in &other.0 {
            *sum.entry(*variable).or_default() += coefficient;
        }
        Self(sum)
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&other.times(-Fr::ONE))
    }

    fn times(&self, factor: Fr) -> Self {
        Self(self.0.iter().map(|(variable, coefficient)| (*variable, factor * coefficient)).collect())
    }
}

pub struct Matrices {
    pub variables: usize,
    pub rows: Vec<[Combination; 3]>,
}

impl Default for Matrices {
    fn default() -> Self {
        Self { variables: 1, rows: Vec::new() }
    }
}

impl System for Matrices {
    type Wire = Combination;

    fn variable(&mut self, _value: Fr) -> Combination {
        self.variables += 1;
        Combination([(self.variables - 1, Fr::ONE)].into())
    }

    fn enforce(&mut self, left: &Combination, right: &Combination, product: &Combination) {
        self.rows.push([left, right, product].map(Combination::clone));
    }

    fn value(_wire: &Combination) -> Fr {
        Fr::ZERO
    }
}
