//! Reads a network from a list of edges: CSV or columns parted by spaces, with or without a header.

use std::collections::BTreeMap;
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use crate::graph::{Edge, Graph, breadth_first};
use crate::scenario::{BANDWIDTH_MBIT, LATENCY_MS, LOSS};
use crate::{Error, check_range, read_text};

const MAX_BYTES: u64 = 128 << 20;
/// What headers call the two ends of a link, in lower case and without spaces or punctuation.
const END_NAMES: [[&str; 2]; 10] = [
    ["from", "to"],
    ["source", "target"],
    ["source", "destination"],
    ["src", "dst"],
    ["src", "dest"],
    ["node1", "node2"],
    ["nodea", "nodeb"],
    ["device1", "device2"],
    ["devicea", "deviceb"],
    ["parent", "child"],
];
const FIGURE_NAMES: [&str; 3] = ["bandwidth_mbit", "latency_ms", "loss"];
/// What spreadsheets and data frames write where a value is missing.
const PLACEHOLDERS: [&str; 8] = ["nan", "n/a", "null", "#n/a", "#div/0!", "#ref!", "#value!", "#name?"];

struct Row {
    line: usize,
    cells: Vec<String>,
}

/// Which cell holds what.
struct Columns {
    ends: [usize; 2],
    figures: [Option<usize>; 3],
    width: usize,
}

pub(crate) fn read(path: &Path) -> Result<Graph, Error> {
    // Otherwise two spellings that look alike would be two devices.
    let text: String = read_text(path, MAX_BYTES)?.nfkc().collect();
    parse(&text).map_err(|problem| Error::File { path: path.into(), problem })
}

fn parse(text: &str) -> Result<Graph, String> {
    let rows = rows(text)?;
    let (columns, first) = find_columns(&rows)?;
    let mut graph = Graph::default();
    let (mut numbers, mut listed) = (BTreeMap::new(), BTreeMap::new());
    for Row { line, cells } in &rows[first..] {
        let at_line = |problem: String| format!("line {line}: {problem}");
        if cells.len() > columns.width {
            let names = FIGURE_NAMES.join(", ");
            let found = cells.len();
            return Err(at_line(format!(
                "{found} columns where {} were expected; a header must name any beyond from and to ({names})",
                columns.width
            )));
        }
        let cell = |column: usize| cells.get(column).map(String::as_str).filter(|cell| !cell.is_empty());
        let [Some(from), Some(to)] = columns.ends.map(cell) else {
            return Err(at_line(format!("a link needs two devices, but this is {:?}", cells.join(" "))));
        };
        let mut number = |label: &str| {
            let folded = label.to_lowercase();
            if PLACEHOLDERS.contains(&&*folded) {
                return Err(at_line(format!("{label:?} stands where a device's name belongs")));
            }
            let number = *numbers.entry(folded).or_insert_with(|| {
                graph.labels.push(label.into());
                graph.labels.len() - 1
            });
            match &graph.labels[number] {
                earlier if earlier == label => Ok(number),
                earlier => Err(at_line(format!("{label:?} and {earlier:?} differ only in case; spell them alike"))),
            }
        };
        let ends = [number(from)?, number(to)?];
        if from == to {
            return Err(at_line(format!("{from:?} is linked to itself")));
        }
        let figure = |index: usize, range| {
            let name = FIGURE_NAMES[index];
            let parse = |text: &str| text.parse().map_err(|_| format!("{name} is {text:?}; write a number like 0.5"));
            let value = columns.figures[index].and_then(cell).map(|text| check_range(name, parse(text)?, range));
            value.transpose().map_err(at_line)
        };
        let figures = [figure(0, BANDWIDTH_MBIT)?, figure(1, LATENCY_MS)?, figure(2, LOSS)?];
        // Many tools list each link in both directions.
        match listed.insert((from.min(to), from.max(to)), figures) {
            Some(earlier) if earlier == figures => {}
            Some(_) => return Err(at_line(format!("{from:?} and {to:?} are already linked with other figures"))),
            None => {
                graph.edges.push(Edge { ends, bandwidth_mbit: figures[0], latency_ms: figures[1], loss: figures[2] })
            }
        }
        if graph.labels.len() > Graph::MAX_NODES || graph.edges.len() > Graph::MAX_EDGES {
            return Err(format!("the limit is {} devices and {} links", Graph::MAX_NODES, Graph::MAX_EDGES));
        }
    }
    graph.nodes = graph.labels.len();
    if graph.nodes == 0 {
        return Err("the file lists no links".into());
    }
    match breadth_first(&graph.adjacency(), 0).1.iter().position(|hops| *hops == usize::MAX) {
        Some(apart) => Err(format!(
            "no path leads from {:?} to {:?}; if the first line is a header, call its columns from and to",
            graph.labels[0], graph.labels[apart]
        )),
        None => Ok(graph),
    }
}

fn is_remark(line: &str) -> bool {
    let begins = |start: &&str| line.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start));
    line.is_empty() || begins(&"sep=") || line.starts_with('#') && !PLACEHOLDERS.iter().any(begins)
}

/// The lines that hold anything but a comment, without their empty cells at the end.
fn rows(text: &str) -> Result<Vec<Row>, String> {
    let lines = || {
        let lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
        lines.filter(|(line, _)| !is_remark(line.trim()))
    };
    // A delimiter parts every row, whereas a comma in a name or a number is in only some.
    let delimiter =
        ['\t', ';', ',', '|'].into_iter().map(|mark| (lines().filter(|(line, _)| line.contains(mark)).count(), mark));
    let delimiter = delimiter.rev().max_by_key(|(count, _)| *count).filter(|(count, _)| count * 2 > lines().count());
    let mut rows = Vec::new();
    for (text, line) in lines() {
        let mut cells: Vec<String> = match delimiter {
            None => text.split_whitespace().map(Into::into).collect(),
            Some((_, mark)) if !text.contains('"') => text.split(mark).map(|cell| cell.trim().into()).collect(),
            Some((_, mark)) => {
                let mut reader = csv::ReaderBuilder::new().delimiter(mark as u8).from_reader(text.as_bytes());
                let record = reader.headers().map_err(|error| format!("line {line}: {error}"))?;
                record.iter().map(|cell| cell.trim().trim_matches('"').into()).collect()
            }
        };
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if !cells.is_empty() {
            rows.push(Row { line, cells });
        }
    }
    Ok(rows)
}

/// The columns, and the index of the first row of data. Rows above a header are a title.
fn find_columns(rows: &[Row]) -> Result<(Columns, usize), String> {
    let plain = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
    let is_number = |cell: &String| cell.parse::<u64>().is_ok();
    let numbered_from =
        rows.iter().rposition(|row| !row.cells.iter().take(2).all(is_number)).map_or(0, |last| last + 1);
    for (index, row) in rows.iter().enumerate().take(10) {
        let names: Vec<String> = row.cells.iter().map(|cell| plain(cell)).collect();
        let column = |name: &str| names.iter().position(|cell| *cell == name);
        let named = END_NAMES.iter().find_map(|[from, to]| Some([column(from)?, column(to)?]));
        // Words above nothing but numbered devices are a header, whatever they say.
        let above_numbers = index + 1 == numbered_from
            && numbered_from < rows.len()
            && names.len() >= 2
            && rows[..numbered_from].iter().all(|row| !row.cells.iter().any(is_number));
        let Some(ends) = named.or(above_numbers.then_some([0, 1])) else { continue };
        let figures = FIGURE_NAMES.map(|name| column(&plain(name)));
        for (known, stem) in FIGURE_NAMES.iter().zip(["bandwidth", "latency", "loss"]) {
            if let Some(unclear) = names.iter().position(|name| name.contains(stem) && *name != plain(known)) {
                return Err(format!(
                    "line {}: the unit of {:?} is unclear; call it {known}",
                    row.line, row.cells[unclear]
                ));
            }
        }
        return Ok((Columns { ends, figures, width: names.len() }, index + 1));
    }
    Ok((Columns { ends: [0, 1], figures: [None; 3], width: 2 }, 0))
}
