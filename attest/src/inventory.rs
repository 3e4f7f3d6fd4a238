//! A table of devices, as a spreadsheet saves it: a header that has a column `name`, and a row for each device.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use crate::{Error, Result, files};

const MAX_BYTES: usize = 64 << 20;
const MAX_ROWS: usize = 250_000;
const MAX_ROW_BYTES: usize = 64 << 10;

/// Twice the height of a spreadsheet, which may be saved with all its empty rows.
const MAX_LINES: usize = 2 << 20;

/// How far down the header may be, below a title.
const MAX_TITLE_ROWS: usize = 100;

/// Parts the cells of a row in memory. The text holds none, and a string for each cell would take many times the room.
const SEPARATOR: &str = "\0";

const NAME: &str = "name";

pub struct Inventory {
    /// As they are written in the file.
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub line: usize,
    /// The [`column_key`] of each header. A column without one holds row numbers or notes.
    keys: Arc<[String]>,
    cells: String,
}

/// A header without its case, spaces and punctuation.
pub fn column_key(header: &str) -> String {
    let key: String = header.chars().filter(|letter| letter.is_alphanumeric()).collect::<String>().to_lowercase();
    if key == "devicename" { NAME.to_owned() } else { key }
}

impl Inventory {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path, MAX_BYTES)?).map_err(|error| error.in_file(path))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
        if is_damaged || text.contains(SEPARATOR) {
            return Err(Error::malformed("this is not UTF-8 text: save it as \"CSV UTF-8\""));
        }
        let text = text.trim_end().replace("\r\n", "\n").replace('\r', "\n");
        check_lines(&text)?;
        let (delimiter, header_line, header) = find_header(&text)?;
        let keys: Arc<[String]> = header.split(SEPARATOR).map(column_key).collect();
        let has_open_quote = text.matches('"').count() % 2 == 1;
        let mut rows = Vec::new();
        for record in records(&text, delimiter) {
            let (line, cells) = record?;
            if line <= header_line || cells.is_empty() || cells == header {
                continue;
            }
            if has_open_quote && cells.contains('\n') {
                return Err(Error::malformed(format!("line {line}: a quotation mark is not closed")));
            }
            if rows.len() == MAX_ROWS {
                return Err(Error::malformed(format!("an inventory has at most {MAX_ROWS} rows")));
            }
            rows.push(Row { line, keys: keys.clone(), cells });
        }
        if rows.is_empty() {
            return Err(Error::malformed("there is no row below the header"));
        }
        Ok(Self { columns: header.split(SEPARATOR).map(str::to_owned).collect(), rows })
    }
}

fn check_lines(text: &str) -> Result<()> {
    for (number, line) in (1..).zip(text.lines()) {
        if number > MAX_LINES {
            return Err(Error::malformed(format!("an inventory has at most {MAX_LINES} lines")));
        }
        if line.len() > MAX_ROW_BYTES {
            return Err(Error::malformed(format!("line {number}: a row has at most {MAX_ROW_BYTES} bytes")));
        }
    }
    Ok(())
}

/// The delimiter that parts a header into the most columns, with that header's line and cells.
fn find_header(text: &str) -> Result<(u8, usize, String)> {
    let header_under = |delimiter| {
        let mut rows = records(text, delimiter).map_while(Result::ok).take(MAX_TITLE_ROWS);
        let (line, cells) = rows.find(|(_, cells)| cells.split(SEPARATOR).any(|cell| column_key(cell) == NAME))?;
        Some((delimiter, line, cells))
    };
    let headers = b"|\t;,".iter().copied().filter_map(header_under);
    headers.max_by_key(|(.., cells)| cells.matches(SEPARATOR).count()).ok_or_else(|| {
        Error::malformed(format!("there is no header with a column `name` in the first {MAX_TITLE_ROWS} rows"))
    })
}

/// Each record's line, and its cells: trimmed, without the empty ones at the end, and joined by [`SEPARATOR`].
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<(usize, String)>> {
    const READ_AHEAD: usize = 4096;
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(READ_AHEAD);
    let (mut reader, mut record) = (builder.from_reader(text.as_bytes().take(0)), csv::StringRecord::new());
    std::iter::from_fn(move || {
        // The position is the end of the record before, ahead of any empty lines.
        let position = reader.position();
        let empty_lines = text.as_bytes()[position.byte() as usize..].iter().take_while(|byte| **byte == b'\n').count();
        let line = position.line() as usize + empty_lines;
        // Within quotes a row can span lines, and the library has no limit of its own.
        reader.get_mut().set_limit((empty_lines + MAX_ROW_BYTES + READ_AHEAD) as u64);
        let outcome = reader.read_record(&mut record);
        if reader.get_ref().limit() == 0 {
            let reason = format!("a quotation mark is not closed within the {MAX_ROW_BYTES} bytes that a row may have");
            return Some(Err(Error::malformed(format!("line {line}: {reason}"))));
        }
        outcome.expect("flexible records of valid text").then(|| {
            let cells = record.iter().map(str::trim).collect::<Vec<_>>().join(SEPARATOR);
            Ok((line, cells.trim_end_matches(SEPARATOR).to_owned()))
        })
    })
}

impl Row {
    pub fn name(&self) -> Result<&str> {
        if let Some(stray) = self.cells.split(SEPARATOR).skip(self.keys.len()).find(|cell| !cell.is_empty()) {
            return Err(Error::malformed(format!(
                "{stray:?} lies beyond the last column; put quotes around a cell that holds the delimiter"
            )));
        }
        let name = self.one(NAME)?.filter(|name| name.contains(char::is_alphanumeric));
        let name = name.ok_or_else(|| Error::malformed("the name has no letter or digit"))?;
        let is_rounded = name.contains("E+") && name.replace(',', ".").parse::<f64>().is_ok();
        if is_rounded {
            return Err(Error::malformed(format!(
                "{name:?} is a number that a spreadsheet has rounded; format the column as text"
            )));
        }
        if ["total", "totals", "subtotal", "grand total", "sum"]
            .contains(&name.trim_end_matches(':').to_lowercase().as_str())
        {
            return Err(Error::malformed(format!(
                "{name:?} looks like a spreadsheet's total; delete the row, or give such a device by --name"
            )));
        }
        Ok(name)
    }

    /// The cells that are not empty, of all columns with this header.
    pub fn all(&self, column: &str) -> impl Iterator<Item = &str> {
        let key = column_key(column);
        let cells = self.keys.iter().zip(self.cells.split(SEPARATOR));
        cells.filter(move |(own, cell)| **own == key && !cell.is_empty()).map(|(_, cell)| cell)
    }

    pub fn one(&self, column: &str) -> Result<Option<&str>> {
        match self.all(column).collect::<Vec<_>>()[..] {
            [first, second, ..] => Err(Error::malformed(format!("`{column}` is both {first:?} and {second:?}"))),
            ref cells => Ok(cells.first().copied()),
        }
    }

    /// A whole number. Spreadsheets may add zeros after the point, but `2.000` could be two thousand.
    pub fn number(&self, column: &str) -> Result<Option<u32>> {
        let parse = |cell: &str| {
            let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| cell.strip_suffix(zeros)).unwrap_or(cell);
            whole.parse().map_err(|_| Error::malformed(format!("`{column}` is {cell:?}; write a whole number like 2")))
        };
        self.one(column)?.map(parse).transpose()
    }

    pub fn flag(&self, column: &str) -> Result<Option<bool>> {
        let parse = |cell: &str| match cell.to_lowercase().as_str() {
            "yes" | "y" | "true" | "1" | "x" => Ok(true),
            "no" | "n" | "false" | "0" => Ok(false),
            _ => Err(Error::malformed(format!("`{column}` is {cell:?}; write yes or no"))),
        };
        self.one(column)?.map(parse).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn devices(bytes: &[u8]) -> Result<Vec<(String, Option<u32>)>> {
        let device = |row: &Row| Ok((row.name()?.to_owned(), row.number("firmware-version")?));
        Inventory::parse(bytes)?.rows.iter().map(device).collect()
    }

    #[test]
    fn every_way_of_saving_gives_the_same_devices() {
        let clean = "name,firmware-version\n007,2\n\"Zoë, hall\",\n";
        let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [
            "\u{feff}Name;Firmware version\r\n007;2,0\r\nZoë, hall;\r\n;\r\n",
            "sep=\t\rFIRMWARE_VERSION\tDevice name\t\r2\t007\t\r\tZoë, hall",
            "Plant 4,,\n\n, name , firmware-version\n0, 007 ,2.00\n\n1,\"Zoë, hall\"\n",
        ];
        for bytes in saved.map(str::as_bytes).into_iter().chain([clean.as_bytes(), &utf16]) {
            assert_eq!(devices(bytes).unwrap(), [("007".to_owned(), Some(2)), ("Zoë, hall".to_owned(), None)]);
        }
    }

    #[test]
    fn a_row_knows_its_line() {
        let rows = Inventory::parse(b"title\r\nname,note\r\n\r\na,\"two\r\nlines\"\r\n\r\n\r\nb\r\n").unwrap().rows;
        assert_eq!(rows.iter().map(|row| row.line).collect::<Vec<_>>(), [4, 8]);
    }

    #[test]
    fn the_longest_row_and_a_sheet_of_empty_rows_are_read() {
        let longest = "x".repeat(MAX_ROW_BYTES - 2);
        let text = format!("name,note\na,{longest}\n{}{}b,{longest}", "\n".repeat(100_000), ",\n".repeat(100_000));
        assert_eq!(devices(text.as_bytes()).unwrap().len(), 2);
        assert!(devices(format!("{text}x").as_bytes()).unwrap_err().to_string().contains("line 200003: a row has"));
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_its_cause() {
        let cases: [(&[u8], &str); 11] = [
            (b"", "no header"),
            (b"a\nb\n", "no header"),
            (b"name\n", "no row"),
            (b"name\nZo\xeb\n", "UTF-8"),
            (b"name\nhall,north\n", "beyond the last column"),
            (b"name\n----\na\n", "no letter or digit"),
            (b"name\n1.23457E+11\n", "rounded"),
            (b"name,rounds\na,4\nTotal,4\n", "total"),
            (b"name,name\na,b\n", "both"),
            (b"name,firmware-version\na,2.000\n", "whole number"),
            (b"name,note\na,\"open\nb,\nc,\n", "line 2: a quotation mark"),
        ];
        for (bytes, expected) in cases {
            assert!(devices(bytes).unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}
