//! What both circuits use.

/// The values of `Domain` in `attest/src/hashing.rs`.
pub mod domain {
    pub global ROUND_CONTEXT: Field = 1;
    pub global ROSTER_LEAF: Field = 2;
    pub global ROSTER_NODE: Field = 3;
    pub global GAP_LEAF: Field = 4;
    pub global GAP_NODE: Field = 5;
    pub global RESPONSE_LEAF: Field = 6;
    pub global RESPONSE_NODE: Field = 7;
    pub global CREDENTIAL: Field = 8;
    pub global TAG_KEY_COMMITMENT: Field = 9;
    pub global TAG: Field = 10;
    pub global MANUFACTURER_KEY: Field = 11;
    pub global SIGNATURE_CHALLENGE: Field = 12;
    pub global TAG_TO_GROUP: Field = 13;
    pub global VERIFYING_KEY: Field = 14;
}

/// The public inputs of every proof.
pub struct Claim {
    pub context: Field,
    pub aggregated_tag: Point,
    pub count: Field,
    /// Zero in an attestation. In a merge, the hash of the two verifying keys that were allowed anywhere beneath it.
    /// A circuit cannot hold its own key, so the final verifier pins this.
    pub keys: Field,
}

/// A finite point of Grumpkin.
pub struct Point {
    pub x: Field,
    pub y: Field,
}

impl Point {
    /// The curve has prime order, so this is also the check of the subgroup.
    pub fn assert_on_curve(self) {
        assert_eq(self.y * self.y, self.x * self.x * self.x - 17); // Rule: KeyOnCurve
    }

    /// Refuses equal and opposite points: a division constrains its divisor to have an inverse.
    pub fn add(self, other: Self) -> Self {
        let run = wire(other.x - self.x);
        self.along(wire(wire(other.y - self.y) / run), run) // Rule: DistinctPoints
    }

    pub fn double(self) -> Self {
        self.along(wire(3 * self.x * self.x / (2 * self.y)), 0)
    }

    /// The sum with the point that lies `run` further along x on the line of this slope.
    fn along(self, slope: Field, run: Field) -> Self {
        let x = wire(slope * slope - 2 * self.x - run);
        Self { x, y: wire(slope * wire(self.x - x) - self.y) }
    }
}

/// Gives a value a wire of its own. The compiler would otherwise repeat its terms at each use, in more gates.
pub fn wire(value: Field) -> Field {
    if !std::runtime::is_unconstrained() {
        std::as_witness(value);
    }
    value
}

/// A Poseidon2 sponge of rate 3, with the domain and the input's length in its capacity.
pub fn hash<let N: u32>(domain: Field, inputs: [Field; N]) -> Field {
    let mut state = [0, 0, 0, N as Field * 0x10000000000000000 + domain];
    for i in 0..N {
        state[i % 3] += inputs[i]; // Rule: Hashed
        if (i % 3 == 2) | (i == N - 1) {
            state = std::hash::poseidon2_permutation(state);
        }
    }
    state[0]
}
