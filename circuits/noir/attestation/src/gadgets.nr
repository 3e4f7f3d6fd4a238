use shared::hash;

global TWO_TO_THE_128: Field = 0x100000000000000000000000000000000;
/// The field's modulus without its low 128 bits.
global MODULUS_HIGH: Field = 0x30644e72e131a029b85045b68181585d;

/// The index must have no more bits than the tree has levels.
pub fn merkle_root<let DEPTH: u32>(domain: Field, leaf: Field, index: Field, siblings: [Field; DEPTH]) -> Field {
    let is_right = index.to_le_bits::<DEPTH>(); // Rule: IndexBits
    let mut node = leaf;
    for level in 0..DEPTH {
        let swap = is_right[level] as Field * (siblings[level] - node);
        node = hash(domain, [node + swap, siblings[level] - swap]);
    }
    node
}

/// A negative difference wraps to far above 2^BITS.
pub fn assert_at_least<let BITS: u32>(larger: Field, smaller: Field) {
    assert_fits::<BITS>(larger - smaller); // Rule: Firmware
}

/// By bytes: a wider range check would bring in a table of 2,700 gates, and double the proof's domain. The last
/// line only makes the width exact: every use would be sound with whole bytes.
fn assert_fits<let BITS: u32>(value: Field) {
    let bytes = value.to_le_bytes::<(BITS + 7) / 8>(); // Rule: Firmware
    (bytes[(BITS - 1) / 8] as Field).assert_max_bit_size::<(BITS - 1) % 8 + 1>(); // Implied
}

/// The low 128 bits. The high half stays below the modulus's, so the halves cannot be those of `value` plus the modulus.
pub fn low_half(value: Field) -> Field {
    // Safety: the three range checks leave one choice.
    let low = unsafe { low_half_hint(value) };
    let high = (value - low) / TWO_TO_THE_128;
    assert_fits::<128>(low); // Rule: LowHalfFits
    assert_fits::<126>(high); // Rule: HighHalfFits
    assert_at_least::<126>(MODULUS_HIGH - 1, high); // Rule: HighHalfIsBelowModulus
    low
}

unconstrained fn low_half_hint(value: Field) -> Field {
    value as u128 as Field
}
