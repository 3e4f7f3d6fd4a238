//! Splits an edge file into rows of cells. They are made one at a time, since all of them would fill many times its size.

use std::io::{Cursor, SeekFrom};

use unicode_normalization::UnicodeNormalization;

use crate::graph::Graph;

/// Room for every link in both directions, and for comments.
const MAX_LINES: usize = 2 * Graph::MAX_EDGES + 1_000_000;
const MAX_LINE_BYTES: usize = 4096;
const DELIMITERS: [char; 4] = ['\t', ';', ',', '|'];
/// What spreadsheets and data frames write where a value is missing.
pub const PLACEHOLDERS: [&str; 8] = ["nan", "n/a", "null", "#n/a", "#div/0!", "#ref!", "#value!", "#name?"];

pub struct Row {
    pub line: usize,
    /// Without the empty ones at the end.
    pub cells: Vec<String>,
}

pub struct Rows<'a> {
    text: &'a str,
    /// `None` for columns that are parted by spaces.
    delimiter: Option<char>,
}

pub fn rows(text: &str) -> Result<Rows<'_>, String> {
    for (text, line) in all_lines(text) {
        if line > MAX_LINES {
            return Err(format!("the file has more than the limit of {MAX_LINES} lines"));
        } else if text.len() > MAX_LINE_BYTES {
            return Err(format!("line {line} is longer than the limit of {MAX_LINE_BYTES} bytes"));
        }
    }
    // A delimiter parts every row, whereas a comma in a name or a number is in only some.
    let (mut rows, mut counts) = (0, [0; DELIMITERS.len()]);
    for (text, _) in lines(text) {
        rows += 1;
        counts.iter_mut().zip(DELIMITERS).for_each(|(count, mark)| *count += usize::from(text.contains(mark)));
    }
    let commonest = counts.into_iter().zip(DELIMITERS).rev().max_by_key(|(count, _)| *count);
    Ok(Rows { text, delimiter: commonest.filter(|(count, _)| count * 2 > rows).map(|(_, mark)| mark) })
}

impl Rows<'_> {
    pub fn iter(&self) -> impl Iterator<Item = Result<Row, String>> {
        // Making a reader costs far more than reading a line, so one serves all of them.
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(self.delimiter.unwrap_or(',') as u8).has_headers(false).flexible(true);
        let mut reader = builder.from_reader(Cursor::default());
        let rows = lines(self.text).map(move |(text, line)| {
            let mut cells: Vec<String> = match self.delimiter {
                None => text.split_whitespace().map(Into::into).collect(),
                Some(mark) if !text.contains('"') => text.split(mark).map(|cell| cell.trim().into()).collect(),
                Some(_) => quoted_cells(&mut reader, text).map_err(|problem| format!("line {line}: {problem}"))?,
            };
            while cells.pop_if(|cell| cell.is_empty()).is_some() {}
            Ok(Row { line, cells })
        });
        rows.filter(|row| !matches!(row, Ok(Row { cells, .. }) if cells.is_empty()))
    }
}

fn quoted_cells(reader: &mut csv::Reader<Cursor<String>>, line: String) -> Result<Vec<String>, String> {
    let mut record = csv::StringRecord::new();
    *reader.get_mut() = Cursor::new(line + "\n");
    let rewound = reader.seek_raw(SeekFrom::Start(0), csv::Position::new());
    rewound.and_then(|()| reader.read_record(&mut record)).map_err(|error| error.to_string())?;
    if record.as_slice().contains('\n') {
        return Err("a quoted cell does not end on its line; close the quote, or remove the line break".into());
    }
    Ok(record.iter().map(|cell| cell.trim().trim_matches('"').into()).collect())
}

fn all_lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    text.lines().flat_map(|line| line.split('\r')).zip(1..)
}

/// The lines that hold anything but a comment, each with its number.
fn lines(text: &str) -> impl Iterator<Item = (String, usize)> {
    // Otherwise two spellings that look alike would be two devices.
    let normalise = |text: &str| if text.is_ascii() { text.to_owned() } else { text.nfkc().collect() };
    all_lines(text).map(move |(text, line)| (normalise(text), line)).filter(|(text, _)| !is_remark(text.trim()))
}

fn is_remark(line: &str) -> bool {
    let begins = |start: &&str| line.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start));
    line.is_empty() || begins(&"sep=") || line.starts_with('#') && !PLACEHOLDERS.iter().any(begins)
}
