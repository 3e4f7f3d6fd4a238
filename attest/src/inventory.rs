//! A table of devices, as a spreadsheet saves it: a header that has a column `name`, and a row for each device.

use std::path::Path;

use crate::{Error, Result, files};

const MAX_BYTES: usize = 64 << 20;
pub const MAX_ROWS: usize = 250_000;

/// How far down the header may be, below a title.
const MAX_TITLE_ROWS: usize = 20;

const NAME: &str = "name";

pub struct Inventory {
    /// As they are written in the file.
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub line: usize,
    /// Each cell that is not empty, with the [`column_key`] of its header, which is empty if it has none.
    cells: Vec<(String, String)>,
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
        if is_damaged || text.contains('\0') {
            return Err(Error::malformed("this is not UTF-8 text: save it as \"CSV UTF-8\""));
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let is_header = |cells: &[String]| cells.iter().any(|cell| column_key(cell) == NAME);
        // The delimiter is the one that parts the header into the most columns.
        let header_under = |delimiter| {
            let (line, columns) = records(&text, delimiter).take(MAX_TITLE_ROWS).find(|(_, cells)| is_header(cells))?;
            Some((delimiter, line, columns))
        };
        let found = b"|\t;,".iter().copied().filter_map(header_under).max_by_key(|(.., columns)| columns.len());
        let (delimiter, header_line, columns) =
            found.ok_or_else(|| Error::malformed("there is no header with a column `name`"))?;

        let keys: Vec<String> = columns.iter().map(|header| column_key(header)).collect();
        let has_open_quote = text.matches('"').count() % 2 == 1;
        let mut rows = Vec::new();
        for (line, cells) in records(&text, delimiter).filter(|(line, cells)| *line > header_line && *cells != columns)
        {
            if has_open_quote && cells.iter().any(|cell| cell.contains('\n')) {
                return Err(Error::malformed(format!("line {line}: a quotation mark is not closed")));
            }
            if rows.len() == MAX_ROWS {
                return Err(Error::malformed(format!("an inventory has at most {MAX_ROWS} rows")));
            }
            // A column without a header within the table holds row numbers or notes. A cell beyond it is a mistake.
            let is_kept = |(index, cell): &(usize, String)| {
                !cell.is_empty() && keys.get(*index).is_none_or(|key| !key.is_empty())
            };
            let cells = cells.into_iter().enumerate().filter(is_kept);
            let cells = cells.map(|(index, cell)| (keys.get(index).cloned().unwrap_or_default(), cell)).collect();
            rows.push(Row { line, cells });
        }
        if rows.is_empty() {
            return Err(Error::malformed("there is no row below the header"));
        }
        Ok(Self { columns, rows })
    }
}

/// The records that are not empty, with their lines, and their cells trimmed.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().map(|record| record.expect("flexible records of valid text")).filter_map(|record| {
        let position = record.position()?;
        // A record's position is the end of the one before, ahead of any empty lines.
        let empty_lines = text[position.byte() as usize..].bytes().take_while(|byte| *byte == b'\n').count();
        let mut cells: Vec<String> = record.iter().map(|cell| cell.trim().to_owned()).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        (!cells.is_empty()).then_some((position.line() as usize + empty_lines, cells))
    })
}

impl Row {
    pub fn name(&self) -> Result<&str> {
        if let Some(stray) = self.all("").next() {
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
        Ok(name)
    }

    /// The cells of all columns with this header.
    pub fn all(&self, column: &str) -> impl Iterator<Item = &str> {
        let key = column_key(column);
        self.cells.iter().filter(move |(own, _)| *own == key).map(|(_, cell)| cell.as_str())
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
    fn what_is_ambiguous_is_refused_with_its_cause() {
        let cases: [(&[u8], &str); 10] = [
            (b"", "no header"),
            (b"a\nb\n", "no header"),
            (b"name\n", "no row"),
            (b"name\nZo\xeb\n", "UTF-8"),
            (b"name\nhall,north\n", "beyond the last column"),
            (b"name\n----\na\n", "no letter or digit"),
            (b"name\n1.23457E+11\n", "rounded"),
            (b"name,name\na,b\n", "both"),
            (b"name,firmware-version\na,2.000\n", "whole number"),
            (b"name,note\na,\"open\nb,\nc,\n", "line 2: a quotation mark"),
        ];
        for (bytes, expected) in cases {
            assert!(devices(bytes).unwrap_err().to_string().contains(expected), "{expected}");
        }
    }
}
