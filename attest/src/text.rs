//! Users' text: one spelling for each name, and nothing that acts on the terminal or the log that shows it.

use std::path::Path;

use unicode_normalization::UnicodeNormalization;

/// The name with its accents composed (NFC), since some systems type and save them apart from their letters.
pub fn composed(name: &str) -> String {
    name.nfc().collect()
}

/// Whether a character moves the cursor, breaks the line, reorders what follows, or only makes twins of a name.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// The text on one line, with each unprintable character written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unprintable(letter) { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

pub(crate) fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
