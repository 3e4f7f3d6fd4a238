
// The tests add this to `shared/src/lib.nr`: hints that take the place of what they remove.

pub fn free(value: Field) -> Field {
    // Safety: none, which is the point.
    unsafe { free_hint(value) }
}

unconstrained fn free_hint(value: Field) -> Field {
    value
}

/// Numbers that add up to the value as its bits would.
pub fn unchecked_bits<let N: u32>(value: Field) -> [Field; N] {
    // Safety: only their sum is checked.
    let bits = unsafe { bits_hint::<N>(value) };
    let mut sum = 0;
    for i in 0..N {
        sum = 2 * sum + bits[N - 1 - i];
    }
    assert_eq(sum, value);
    bits
}

unconstrained fn bits_hint<let N: u32>(value: Field) -> [Field; N] {
    value.to_le_bits::<N>().map(|bit| bit as Field)
}

/// Allows zero over zero.
pub fn unchecked_quotient(dividend: Field, divisor: Field) -> Field {
    // Safety: only the product is checked.
    let quotient = unsafe { quotient_hint(dividend, divisor) };
    assert_eq(quotient * divisor, dividend);
    quotient
}

unconstrained fn quotient_hint(dividend: Field, divisor: Field) -> Field {
    if divisor == 0 { 0 } else { dividend / divisor }
}
