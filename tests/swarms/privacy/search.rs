//! Looks for values in every form in which a program might write them.
//!
//! Each eight bytes are sought by themselves: they are one element of Plonky2's field, and a part of a secret is
//! too much.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::process::{Command, Stdio};

const FILTER_BITS: u32 = 22;

pub struct Search {
    /// Each form with its value's name, by its first eight bytes.
    forms: HashMap<u64, Vec<(Vec<u8>, String)>>,
    /// Spares nearly all positions the look-up.
    filter: Vec<bool>,
}

impl Search {
    /// Each value has at least eight bytes. A number is given in little-endian order.
    pub fn new(values: &[(String, Vec<u8>)]) -> Self {
        let mut search = Self { forms: HashMap::new(), filter: vec![false; 1 << FILTER_BITS] };
        for (name, value) in values {
            let reversed: Vec<u8> = value.iter().rev().copied().collect();
            let words = value.as_chunks().0.iter().flat_map(|word| forms_of_word(*word));
            for form in words.chain([decimal(value), decimal(&reversed)]) {
                let start = u64::from_be_bytes(*form.first_chunk().unwrap());
                search.filter[slot(start)] = true;
                search.forms.entry(start).or_default().push((form, name.clone()));
            }
        }
        search
    }

    /// The names of the values that occur.
    pub fn find(&self, bytes: &[u8]) -> BTreeSet<&str> {
        let (mut found, mut window) = (BTreeSet::new(), 0);
        for (end, &byte) in (1usize..).zip(bytes) {
            window = window << 8 | u64::from(byte);
            if self.filter[slot(window)] && end >= 8 {
                let forms = self.forms.get(&window).into_iter().flatten();
                found.extend(forms.filter(|(form, _)| bytes[end - 8..].starts_with(form)).map(|(_, name)| &**name));
            }
        }
        found
    }

    #[track_caller]
    pub fn assert_absent(&self, place: &str, bytes: &[u8]) {
        assert_eq!(self.find(bytes), BTreeSet::new(), "in {place}");
    }
}

fn slot(window: u64) -> usize {
    (window.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

fn forms_of_word(word: [u8; 8]) -> Vec<Vec<u8>> {
    let (little, big) = (u64::from_le_bytes(word), u64::from_be_bytes(word));
    let list = |text: String| text.trim_matches(['[', ']']).to_owned();
    let mut texts = vec![list(format!("{word:?}")), list(format!("{word:x?}")), list(format!("{word:02x?}"))];
    texts.extend([texts[0].replace(' ', ""), word.escape_ascii().to_string()]);
    let mut forms = vec![word.to_vec(), big.to_le_bytes().to_vec()];
    for number in [little, big] {
        texts.extend([format!("{number}"), format!("{number:x}"), format!("{number:X}")]);
        let mut varint = Vec::new();
        prost::encoding::encode_varint(number, &mut varint);
        // The rare short one would turn up by chance.
        forms.extend((varint.len() >= 8).then_some(varint));
    }
    // Base64 spells the same bytes in three ways, by what comes before them.
    for (last_two, skipped_bits) in ["+/", "-_"].into_iter().flat_map(|last| [0, 2, 4].map(|bits| (last, bits))) {
        let alphabet: Vec<char> = ('A'..='Z').chain('a'..='z').chain('0'..='9').chain(last_two.chars()).collect();
        texts.push((0..10).map(|index| alphabet[(big << (skipped_bits + 6 * index) >> 58) as usize]).collect());
    }
    forms.extend(texts.into_iter().map(String::into_bytes));
    forms
}

/// Of a big-endian number of any length, as an element of a large field is printed.
fn decimal(number: &[u8]) -> Vec<u8> {
    let mut digits: Vec<u8> = Vec::new();
    for &byte in number {
        let mut carry = u32::from(byte);
        for digit in &mut digits {
            carry += u32::from(*digit) << 8;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        while carry > 0 {
            digits.push((carry % 10) as u8);
            carry /= 10;
        }
    }
    digits.iter().rev().map(|digit| b'0' + digit).collect()
}

fn encoded_by_coreutils(option: &str, bytes: &[u8]) -> Vec<u8> {
    let mut command = Command::new("basenc");
    let mut child = command.arg(option).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(bytes).unwrap();
    child.wait_with_output().unwrap().stdout
}

#[test]
fn the_search_finds_each_form_as_others_write_it() {
    // The first byte keeps it within BN254's field.
    let value: Vec<u8> = (0..32u8).map(|index| index.wrapping_mul(151).wrapping_add(11)).collect();
    let search = Search::new(&[("it".to_owned(), value.clone())]);
    let element = u64::from_le_bytes(value.as_chunks().0[2]);
    let large = value
        .iter()
        .fold(ark_bn254::Fr::from(0), |sum, &byte| sum * ark_bn254::Fr::from(256) + ark_bn254::Fr::from(byte));
    let texts = [
        hex::encode(&value),
        format!("{value:?}"),
        format!("{value:02x?}"),
        serde_json::json!(value).to_string(),
        value.escape_ascii().to_string(),
        element.to_string(),
        format!("{element:#x}"),
        large.to_string(),
    ];
    let mut forms: Vec<Vec<u8>> = texts.map(String::into_bytes).into();
    let varint = prost::Message::encode_to_vec(&element);
    forms.extend([value.clone(), value[8..16].into(), element.to_be_bytes().into(), varint]);
    for option in ["--base64", "--base64url", "--base16"] {
        forms.extend((0..3).map(|before| encoded_by_coreutils(option, &[&[7; 2][..before], &value].concat())));
    }
    for form in forms {
        let text = [b"before ", &form[..], b" after"].concat();
        assert_eq!(search.find(&text), BTreeSet::from(["it"]), "{}", text.escape_ascii());
    }
    search.assert_absent("another value", format!("{:?}", [3; 32]).as_bytes());
}
