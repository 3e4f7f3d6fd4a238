//! Ties a config's keys to their lines, for errors.

use shoal_attest::Error;
use shoal_attest::text::printable;
use toml::de::{DeTable, DeValue};

/// A key or a value can be as long as the file.
const MAX_SHOWN_CHARACTERS: usize = 500;

pub struct Lines<'a> {
    text: &'a str,
    table: DeTable<'a>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, table: DeTable::parse(text).map(toml::Spanned::into_inner).unwrap_or_default() }
    }

    /// A fault that the decoder found.
    pub fn at_span(&self, cause: &toml::de::Error) -> Error {
        let offset = cause.span().map(|span| span.start);
        let key = offset.and_then(|offset| key_at(&self.table, offset));
        self.error(offset, key.as_deref().unwrap_or("format"), cause.message())
    }

    /// A key that is left at its default has the line of its table, if that has one.
    pub fn at_key(&self, key: &str, reason: &str) -> Error {
        self.error(offset_of(&self.table, key), key, reason)
    }

    fn error(&self, offset: Option<usize>, key: &str, reason: &str) -> Error {
        let line = offset.map(|offset| 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        let line = line.map(|line| format!("line {line}: ")).unwrap_or_default();
        let [key, reason] = [key, reason].map(printable);
        Error::malformed(format!("{line}`{key:.MAX_SHOWN_CHARACTERS$}`: {reason:.MAX_SHOWN_CHARACTERS$}"))
    }
}

/// The innermost dotted key that reaches, with its value, over `offset`.
fn key_at(table: &DeTable, offset: usize) -> Option<String> {
    table.iter().find_map(|(key, value)| {
        let (name, spans) = (key.get_ref(), [key.span(), value.span()]);
        let is_here = (spans[0].start.min(spans[1].start)..spans[0].end.max(spans[1].end)).contains(&offset);
        let inner = value.get_ref().as_table().and_then(|members| key_at(members, offset));
        inner.map(|inner| format!("{name}.{inner}")).or_else(|| is_here.then(|| name.to_string()))
    })
}

/// Where as much of a dotted key stands as the file has.
fn offset_of(table: &DeTable, dotted: &str) -> Option<usize> {
    table.iter().find_map(|(key, value)| {
        let rest = dotted.strip_prefix(&**key.get_ref())?;
        let inner = match (rest.strip_prefix('.'), value.get_ref()) {
            (Some(rest), DeValue::Table(members)) => offset_of(members, rest),
            _ if rest.is_empty() => None,
            _ => return None,
        };
        inner.or(Some(key.span().start))
    })
}
