//! The bytes that Zenroom 5.31 and later hash for a number in a document.

use std::ops::RangeInclusive;

/// Whole numbers in this range are taken for Unix times.
const TIMESTAMPS: RangeInclusive<f64> = 1_500_000_000.0..=4_102_444_800.0;
const MAX_INTEGER_DIGITS: usize = 15;

pub(crate) struct HashedNumber {
    pub bytes: Vec<u8>,
    /// What the number is hashed as, where that loses some of its digits.
    pub rounded_to: Option<f64>,
}

/// Encodes a JSON number literal, or says why Zenroom refuses it.
pub(crate) fn encode(literal: &str) -> Result<HashedNumber, &'static str> {
    let digits = literal.trim_start_matches('-');
    if digits.len() > MAX_INTEGER_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("is an integer of 16 or more digits; put it in a string");
    }
    let float = literal.parse::<f32>().ok().filter(|float| float.is_finite());
    let float = float.ok_or("is too large for a 32-bit float; put it in a string")?;
    let integer = literal.parse::<i32>().ok();
    let value = integer.map_or(f64::from(float), f64::from);
    let (bytes, kept) = if TIMESTAMPS.contains(&value) {
        let length = if value <= f64::from(i32::MAX) { 4 } else { 8 };
        ((value as u64).to_le_bytes()[..length].to_vec(), value)
    } else {
        let text = print(integer.map_or_else(|| to_seven_digits(value), |integer| integer as f32));
        let kept = to_seven_digits(text.parse().expect("a finite float was printed"));
        (text.into_bytes(), kept)
    };
    Ok(HashedNumber { bytes, rounded_to: (literal.parse() != Ok(kept)).then_some(kept) })
}

fn to_seven_digits<Float: std::str::FromStr<Err: std::fmt::Debug>>(value: f64) -> Float {
    format!("{value:.6e}").parse().expect("a float was printed")
}

/// C's `%e` above a million, and otherwise its `%f` without trailing zeros.
fn print(value: f32) -> String {
    if value <= 1e6 {
        return format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').into();
    }
    let text = format!("{value:.6e}");
    let (mantissa, exponent) = text.split_once('e').expect("the format has an exponent");
    format!("{mantissa}e+{exponent:0>2}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_zenroom_writes_them() {
        for (literal, bytes, rounded_to) in [
            ("100.0", &b"100"[..], None),
            ("21.37", b"21.370001", None),
            ("12345.678", b"12345.679688", Some(12345.68)),
            ("0.0000001", b"0", Some(0.0)),
            ("-0", b"0", None),
            ("-0.0", b"-0", None),
            ("1000000", b"1000000", None),
            ("12345678", b"1.234568e+07", Some(12_345_680.0)),
            ("-16777217", b"-16777216", Some(-16_777_220.0)),
            ("1422779638", b"1.422780e+09", Some(1_422_780_000.0)),
            ("1700000001", &[0x01, 0xf1, 0x53, 0x65], None),
            ("1700000001.0", &[0x00, 0xf1, 0x53, 0x65], Some(1.7e9)),
            ("3000000001", &[0x00, 0x5e, 0xd0, 0xb2, 0, 0, 0, 0], Some(3e9)),
        ] {
            let number = encode(literal).unwrap();
            assert_eq!((&number.bytes[..], number.rounded_to), (bytes, rounded_to), "{literal}");
        }
    }
}
