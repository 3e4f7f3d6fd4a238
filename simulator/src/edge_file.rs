//! Reads a network from a list of edges: CSV or columns parted by spaces, with or without a header.

mod rows;

use std::collections::HashMap;
use std::path::Path;

use self::rows::{PLACEHOLDERS, Row, rows};
use crate::graph::{Edge, Graph, breadth_first};
use crate::scenario::{BANDWIDTH_MBIT, LATENCY_MS, LOSS};
use crate::{Error, check_range, read_text};

const MAX_BYTES: u64 = 128 << 20;
const MAX_NAME_BYTES: usize = 256;
/// A header is looked for in this many rows.
const TOP_ROWS: usize = 10;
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

/// Which cell holds what.
struct Columns {
    ends: [usize; 2],
    figures: [Option<usize>; 3],
    width: usize,
}

pub(crate) fn read(path: &Path) -> Result<Graph, Error> {
    parse(&read_text(path, MAX_BYTES)?).map_err(|problem| Error::File { path: path.into(), problem })
}

fn parse(text: &str) -> Result<Graph, String> {
    let rows = rows(text)?;
    let (columns, first) = find_columns(rows.iter())?;
    let mut graph = Graph::default();
    let (mut numbers, mut listed) = (HashMap::new(), HashMap::new());
    for row in rows.iter().skip(first) {
        let Row { line, cells } = row?;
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
        let mut number = |cell: &str| {
            let label = device_name(cell).map_err(at_line)?;
            let is_number = label.bytes().all(|byte| byte.is_ascii_digit());
            let folded = if is_number { label.trim_start_matches('0').into() } else { label.to_lowercase() };
            let number = *numbers.entry(folded).or_insert_with(|| {
                graph.labels.push(label.clone());
                graph.labels.len() - 1
            });
            match &graph.labels[number] {
                earlier if *earlier == label => Ok(number),
                earlier => Err(at_line(format!(
                    "{label:?} and {earlier:?} differ only in case or leading zeros; spell them alike"
                ))),
            }
        };
        let ends = [number(from)?, number(to)?];
        if ends[0] == ends[1] {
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
        let edge = Edge { ends, bandwidth_mbit: figures[0], latency_ms: figures[1], loss: figures[2] };
        let index = *listed.entry((ends[0].min(ends[1]), ends[0].max(ends[1]))).or_insert_with(|| {
            graph.edges.push(edge);
            graph.edges.len() - 1
        });
        if (Edge { ends, ..graph.edges[index] }) != edge {
            return Err(at_line(format!("{from:?} and {to:?} are already linked with other figures")));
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
        Some(apart) => {
            let may_be_header = first == 0 && apart == 2;
            let hint = if may_be_header { "; if the first line is a header, call its columns from and to" } else { "" };
            Err(format!("no path leads from {:?} to {:?}{hint}", graph.labels[0], graph.labels[apart]))
        }
        None => Ok(graph),
    }
}

/// A spreadsheet or a data frame may write the device 7 as `7.0` or `7E+00`.
fn device_name(cell: &str) -> Result<String, String> {
    if PLACEHOLDERS.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(cell)) {
        Err(format!("{cell:?} stands where a device's name belongs"))
    } else if cell.len() > MAX_NAME_BYTES {
        Err(format!("a device's name is longer than the limit of {MAX_NAME_BYTES} bytes"))
    } else if cell.contains(char::is_control) {
        Err(format!("the name {cell:?} holds a control character"))
    } else {
        let is_formatted = cell.starts_with(|first: char| first.is_ascii_digit()) && cell.contains(['.', '+']);
        // Larger numbers have lost digits.
        let whole = cell.parse::<f64>().ok().filter(|value| is_formatted && value.fract() == 0.0 && *value < 1e15);
        Ok(whole.map_or_else(|| cell.into(), |value| value.to_string()))
    }
}

/// The columns, and the index of the first row of data. Rows above a header are a title.
fn find_columns(mut rows: impl Iterator<Item = Result<Row, String>>) -> Result<(Columns, usize), String> {
    let plain = |name: &str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
    let is_number = |cell: &String| device_name(cell).is_ok_and(|name| name.parse::<u64>().is_ok());
    let is_numbered = |row: &Row| row.cells.iter().take(2).all(is_number);
    let top = rows.by_ref().take(TOP_ROWS + 1).collect::<Result<Vec<_>, _>>()?;
    let numbered_from = top.iter().rposition(|row| !is_numbered(row)).map_or(0, |last| last + 1);
    for (index, row) in top.iter().enumerate().take(TOP_ROWS) {
        let names: Vec<String> = row.cells.iter().map(|cell| plain(cell)).collect();
        let column = |name: &str| names.iter().position(|cell| *cell == name);
        let named = END_NAMES.iter().find_map(|[from, to]| Some([column(from)?, column(to)?]));
        // Words above nothing but numbered devices are a header, whatever they say.
        let above_numbers = named.is_none()
            && index + 1 == numbered_from
            && numbered_from < top.len()
            && names.len() >= 2
            && top[..numbered_from].iter().all(|row| !row.cells.iter().any(is_number))
            && rows.all(|row| row.as_ref().map_or(true, is_numbered));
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
