//! A sweep as one HTML page, without scripts or outside files.

mod drawing;
mod plot;

use std::collections::BTreeSet;

pub use self::drawing::Drawing;
use self::plot::{Axis, Series, plot};
use crate::STRATEGIES;
use crate::outcome::{Outcome, format_bytes};
use crate::scenario::{Medium, Scenario};

/// A drawing shows most near this many nodes.
const CLEAREST_SIZE: usize = 150;

struct Figure {
    heading: &'static str,
    note: &'static str,
    unit: &'static str,
    value: fn(&Outcome) -> f64,
}

const FIGURES: [Figure; 3] = [
    Figure {
        heading: "Time to the full bundle",
        note: "For the trees, until the root holds it. For gossip, until every device does.",
        unit: "seconds",
        value: |outcome| outcome.seconds,
    },
    Figure {
        heading: "Proofs by the busiest device",
        note: "Its own attestation and its merges.",
        unit: "proofs",
        value: |outcome| outcome.proofs.worst as f64,
    },
    Figure {
        heading: "Data sent by the busiest device",
        note: "During the round, including the result on its way back to the devices.",
        unit: "MB",
        value: |outcome| outcome.bytes_sent.worst as f64 / 1e6,
    },
];

/// `scenario` is any one of the sweep's, for the settings that they share. Of the drawings, one is shown for
/// each topology.
pub fn page(scenario: &Scenario, outcomes: &[Outcome], drawings: &[Drawing]) -> String {
    let mut seen = BTreeSet::new();
    let topologies: Vec<&str> =
        outcomes.iter().map(|outcome| &*outcome.topology).filter(|name| seen.insert(*name)).collect();
    let figures: String = FIGURES.iter().map(|figure| section(figure, &topologies, outcomes)).collect();
    let networks: String = topologies
        .iter()
        .filter_map(|topology| {
            let candidates = drawings.iter().filter(|drawing| drawing.topology == *topology);
            candidates.min_by_key(|drawing| (drawing.strategy == "gossip", drawing.nodes().abs_diff(CLEAREST_SIZE)))
        })
        .map(Drawing::figure)
        .collect();
    let networks = if networks.is_empty() { "<p>These networks are too large to draw.</p>" } else { &networks };
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Shoal swarm simulation</title>
<style>{style}</style>
<main>
<h1>Shoal swarm simulation</h1>
<p>{settings}</p>
{figures}
<h2>Networks and their trees</h2>
<p>Dark lines lead to each node's parent at the end of the round, and pale ones are the other links.
The large orange node is the root. Hollow nodes never merge; red ones are tampered with, misbehave or are down.</p>
<div class="panels">{networks}</div>
<h2>All runs</h2>
<div class="scroll">{table}</div>
</main>
</html>
"#,
        style = include_str!("page/style.css"),
        settings = settings(scenario),
        table = table(outcomes),
    )
}

fn settings(scenario: &Scenario) -> String {
    let (profile, network) = (&scenario.profile, &scenario.network);
    let medium = if network.medium == Medium::Radio { "for each device's radio" } else { "for each link" };
    let cores = scenario.shared_cores.map(|cores| format!(" All devices share {cores} cores.")).unwrap_or_default();
    format!(
        "An attestation takes {:.3} s of CPU time, a merge {:.3} s and a verification {:.3} s.{cores} \
         A bundle is {} and 32 bytes a device. The network has {} Mbit/s {medium}, {} ms of latency and {:.1}% loss. \
         Seed {}.",
        profile.attest_seconds,
        profile.merge_seconds,
        profile.verify_seconds,
        format_bytes(profile.bundle_bytes),
        network.bandwidth_mbit.unwrap_or(profile.bandwidth_mbit),
        network.latency_ms,
        network.loss * 100.0,
        scenario.seed,
    )
}

/// One plot for each topology, all on the same axes.
fn section(figure: &Figure, topologies: &[&str], outcomes: &[Outcome]) -> String {
    let sizes = Axis::around("devices", outcomes.iter().map(|outcome| outcome.fleet as f64));
    let values = Axis::around(figure.unit, outcomes.iter().map(figure.value));
    let strategies =
        || STRATEGIES.iter().map(|(name, _)| *name).filter(|name| outcomes.iter().any(|run| run.strategy == *name));
    let panel = |topology: &&str| {
        let series = strategies().map(|name| {
            let runs = outcomes.iter().filter(|run| run.topology == *topology && run.strategy == name);
            Series { name, points: runs.map(|run| [run.fleet as f64, (figure.value)(run)]).collect() }
        });
        let title = escape(topology);
        format!("<figure><figcaption>{title}</figcaption>{}</figure>", plot(&title, &sizes, &values, series))
    };
    let legend: String = strategies().map(plot::legend_entry).collect();
    let panels: String = topologies.iter().map(panel).collect();
    let Figure { heading, note, .. } = figure;
    format!(r#"<h2>{heading}</h2><p>{note}</p><p class="legend">{legend}</p><div class="panels">{panels}</div>"#)
}

fn table(outcomes: &[Outcome]) -> String {
    let headings = [
        "topology",
        "strategy",
        "devices",
        "radius",
        "counted",
        "seconds",
        "merges",
        "proofs, median",
        "proofs, worst",
        "sent, median",
        "sent, worst",
        "tree built in",
    ];
    let row = |run: &Outcome| {
        let cells = [
            escape(&run.topology),
            run.strategy.into(),
            run.fleet.to_string(),
            run.radius.map(|radius| radius.to_string()).unwrap_or_default(),
            run.devices.to_string(),
            format!("{:.2}", run.seconds),
            run.merges.to_string(),
            run.proofs.median.to_string(),
            run.proofs.worst.to_string(),
            format_bytes(run.bytes_sent.median),
            format_bytes(run.bytes_sent.worst),
            run.tree.map(|tree| format!("{:.2} s", tree.seconds)).unwrap_or_default(),
        ];
        format!("<tr><td>{}\n", cells.join("<td>"))
    };
    format!(
        "<table><thead><tr><th>{}<tbody>\n{}</table>",
        headings.join("<th>"),
        outcomes.iter().map(row).collect::<String>()
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
