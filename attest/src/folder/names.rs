//! What a device may be called, and the names of files that follow from it.

use crate::hashing::sha256;
use crate::text::is_unprintable;
use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 256;

pub(super) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.trim() != name || name.contains(is_unprintable) {
        return Err(Error::usage(format!(
            "a device's name has 1 to {MAX_NAME_BYTES} bytes, no invisible or control characters and no space at either end"
        )));
    }
    Ok(())
}

/// A file name for a device: its own name if that is plain, and else what is plain of it with a hash of the whole.
pub fn file_stem(name: &str) -> String {
    const MAX_LETTERS: usize = 64;
    let is_plain =
        |(index, letter): (usize, char)| letter.is_ascii_alphanumeric() || (index > 0 && "._-".contains(letter));
    let letters = name.chars().take(MAX_LETTERS).enumerate();
    let plain: String = letters.map(|letter| if is_plain(letter) { letter.1 } else { '_' }).collect();
    if plain == name { plain } else { format!("{plain}+{}", &name_hash(name)[..12]) }
}

pub(super) fn name_hash(name: &str) -> String {
    hex::encode(&sha256("device name", &[name.as_bytes()])[..16])
}
