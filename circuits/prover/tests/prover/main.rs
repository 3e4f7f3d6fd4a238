//! The prover through its public interface, judged by the library's verifier.

mod proofs;
mod refusals;
mod storage;

use plonky2::field::ops::Square;
use plonky2::field::types::Field;
use plonky2::fri::FriReductionStrategy;
use plonky2::hash::poseidon::PoseidonHash;
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartialWitness, WitnessWrite};
use plonky2::plonk::circuit_builder::CircuitBuilder;
use plonky2::plonk::circuit_data::CircuitConfig;
use shoal_prover::{C, Circuit, D, F};

type Builder = CircuitBuilder<F, D>;

const SECRET: u64 = 987_654_321;

fn plain() -> CircuitConfig {
    CircuitConfig::standard_recursion_config()
}

fn hiding() -> CircuitConfig {
    let mut config = CircuitConfig::standard_recursion_zk_config();
    config.fri_config.reduction_strategy = FriReductionStrategy::ConstantArityBits(1, 1);
    config
}

/// "I know a nonzero 32-bit secret with this square", with a hash and a table look-up for variety.
struct Sample {
    circuit: Circuit,
    secret: Target,
    square: Target,
    digest: Target,
}

impl Sample {
    fn new(config: CircuitConfig) -> Self {
        let mut builder = Builder::new(config);
        let [secret, square] = builder.add_virtual_target_arr();
        let computed = builder.square(secret);
        builder.connect(computed, square);
        let bits = builder.split_le(secret, 32);
        let inverse = builder.inverse(secret);
        let digest = builder.hash_n_to_hash_no_pad::<PoseidonHash>(vec![secret, inverse]).elements;
        let index = builder.le_sum(bits[..2].iter());
        let chosen = builder.random_access(index, digest.to_vec());
        builder.register_public_inputs(&[square, chosen]);
        Self { circuit: Circuit::new(builder.build::<C>()).unwrap(), secret, square, digest: digest[0] }
    }

    fn inputs(&self, secret: u64, square: F) -> PartialWitness<F> {
        let mut inputs = PartialWitness::new();
        inputs.set_target(self.secret, F::from_canonical_u64(secret)).unwrap();
        inputs.set_target(self.square, square).unwrap();
        inputs
    }

    fn honest_inputs(&self) -> PartialWitness<F> {
        self.inputs(SECRET, F::from_canonical_u64(SECRET).square())
    }
}
