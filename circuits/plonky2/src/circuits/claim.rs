//! The public inputs of a bundle's proof.

use std::array::from_fn;

use plonky2::iop::target::Target;

use crate::gadgets::Builder;
use crate::rules::Rule;

/// Holds targets within a circuit, and field elements outside.
#[derive(Clone, Copy)]
pub struct Claim<T> {
    pub context: [T; 4],
    pub aggregated_tag: [T; 10],
    pub count: T,
    /// The digest of the merge circuit's verifying key. A circuit cannot hold its own, so every proof passes it on and
    /// the final verifier pins it.
    pub merge_key: [T; 4],
}

impl<T: Copy> Claim<T> {
    pub fn from_public_inputs(inputs: &[T]) -> Self {
        Self {
            context: from_fn(|i| inputs[i]),
            aggregated_tag: from_fn(|i| inputs[4 + i]),
            count: inputs[14],
            merge_key: from_fn(|i| inputs[15 + i]),
        }
    }

    pub fn public_inputs(&self) -> Vec<T> {
        [&self.context[..], &self.aggregated_tag, &[self.count], &self.merge_key].concat()
    }
}

impl Claim<Target> {
    pub fn publish(&self, builder: &mut Builder, rule: Rule) {
        let inputs = rule.bind(builder, self.public_inputs());
        builder.register_public_inputs(&inputs);
    }
}
