//! Decoding with a limit on the number of fields.
//!
//! A limit on bytes is not enough: two bytes can add an empty item to a list, which may take a hundred in memory.

use prost::Message;
use prost::bytes::Buf;

/// Enough for any message but those that hold a revocation list.
pub const FEW_FIELDS: usize = 20_000;

/// Enough for one revocation list at its limit.
pub const LIST_FIELDS: usize = 1_100_000;

/// Enough for the three such lists that fit into a publication.
pub const MANY_FIELDS: usize = 3 * LIST_FIELDS;

/// prost reads a field's key and then its value, or its length and its bytes.
const READS_PER_FIELD: usize = 3;

/// Decodes a message of up to about `max_fields` fields, nested ones included. The error is the cause.
pub fn decode<M: Message + Default>(bytes: &[u8], max_fields: usize) -> Result<M, String> {
    let mut metered = Metered { bytes, reads_left: max_fields * READS_PER_FIELD };
    let decoded = M::decode(&mut metered);
    if metered.reads_left == 0 {
        return Err(format!("it has more than the limit of {max_fields} fields"));
    }
    decoded.map_err(|cause| cause.to_string())
}

/// prost has no such limit of its own. Once the reads are used up this shows it bytes that are no field, so it stops.
struct Metered<'a> {
    bytes: &'a [u8],
    reads_left: usize,
}

impl Buf for Metered<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        const ENDLESS_NUMBER: &[u8] = &[0xff; 256];
        if self.reads_left == 0 { &ENDLESS_NUMBER[..self.bytes.len().min(ENDLESS_NUMBER.len())] } else { self.bytes }
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.reads_left = self.reads_left.saturating_sub(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::v1::{Bundle, DeviceId, Part, Revocations};

    #[test]
    fn a_flood_of_empty_items_is_refused_at_any_limit() {
        let part = Part { proof: vec![1; 300], tags: vec![2; 32] };
        let parts = [vec![part; 3], vec![Part::default(); 100_000]].concat();
        let bytes = Bundle { parts, ..Bundle::default() }.encode_to_vec();
        for limit in (0..40).chain([FEW_FIELDS]) {
            assert!(decode::<Bundle>(&bytes, limit).unwrap_err().contains("more than the limit"));
        }
    }

    #[test]
    fn the_largest_honest_messages_fit() {
        let bundle = Bundle { parts: vec![Part { proof: vec![1; 200], tags: vec![2; 32] }; 4096], ..Bundle::default() };
        assert_eq!(decode(&bundle.encode_to_vec(), FEW_FIELDS), Ok(bundle));
        let devices = vec![DeviceId { manufacturer: 1000, serial: 7 }; 250_000];
        let list = Revocations { devices, evicted_keys: vec![vec![3; 32]; 250_000] };
        assert!(decode(&list.encode_to_vec(), LIST_FIELDS) == Ok(list));
    }
}
