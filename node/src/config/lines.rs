//! Ties a config's keys to their lines, for errors.

use std::ops::Range;

use shoal_attest::Error;
use toml::de::{DeTable, DeValue};

pub struct Lines<'a> {
    text: &'a str,
    /// Each dotted key, from its start to the end of its value. A table comes before its members.
    keys: Vec<(String, Range<usize>)>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lines = Self { text, keys: Vec::new() };
        if let Ok(table) = DeTable::parse(text) {
            lines.add("", table.get_ref());
        }
        lines
    }

    /// A fault that the decoder found.
    pub fn at_span(&self, cause: &toml::de::Error) -> Error {
        let offset = cause.span().map(|span| span.start);
        let found = self.keys.iter().rfind(|(_, span)| offset.is_some_and(|offset| span.contains(&offset)));
        self.error(offset, found.map_or("format", |(key, _)| key), cause.message())
    }

    /// A key that is left at its default has the line of its table, if that has one.
    pub fn at_key(&self, key: &str, reason: &str) -> Error {
        let is_or_holds =
            |known: &str| key.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.error(self.keys.iter().rfind(|(known, _)| is_or_holds(known)).map(|(_, span)| span.start), key, reason)
    }

    fn error(&self, offset: Option<usize>, key: &str, reason: &str) -> Error {
        let line = offset.map(|offset| 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        Error::malformed(format!("{}`{key}`: {reason}", line.map(|line| format!("line {line}: ")).unwrap_or_default()))
    }

    fn add(&mut self, prefix: &str, table: &DeTable) {
        for (key, value) in table {
            let (name, spans) = (format!("{prefix}{}", key.get_ref()), [key.span(), value.span()]);
            self.keys.push((name.clone(), spans[0].start.min(spans[1].start)..spans[0].end.max(spans[1].end)));
            if let DeValue::Table(members) = value.get_ref() {
                self.add(&format!("{name}."), members);
            }
        }
    }
}
