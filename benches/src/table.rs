//! The report: each figure beside its baseline and its limit.

use std::process::ExitCode;
use std::time::Duration;

use crate::figure::{REFERENCE_YARDSTICK, Timing};

#[derive(Clone, Copy)]
pub enum Limit {
    None,
    AtMost(f64),
    AtLeast(f64),
}

pub struct Table {
    /// The CPU time of one yardstick in this run.
    pub yardstick: Duration,
    missed: Vec<String>,
}

impl Table {
    pub fn new(yardstick: Duration) -> Self {
        println!(
            "One yardstick (Y) is {yardstick:.2?} of CPU. Times set at {REFERENCE_YARDSTICK:?} are scaled to that."
        );
        Self { yardstick, missed: Vec::new() }
    }

    pub fn begin(&self, section: &str) {
        println!("\n{section:<64} {:>12} {:>12} {:>15}", "measured", "baseline", "limit");
    }

    pub fn row(&mut self, name: &str, measured: f64, unit: &str, baseline: Option<f64>, limit: Limit) {
        let show = |value: f64| {
            let decimals = if value >= 100.0 || value.fract() == 0.0 { 0 } else { 2 + usize::from(value < 1.0) };
            format!("{value:.decimals$} {unit}")
        };
        let (limit, holds) = match limit {
            Limit::None => (String::new(), true),
            Limit::AtMost(most) => (format!("<= {}", show(most)), measured <= most),
            Limit::AtLeast(least) => (format!(">= {}", show(least)), measured >= least),
        };
        let (baseline, mark) = (baseline.map(show).unwrap_or_default(), if holds { "" } else { "  MISSED" });
        println!("  {name:<62} {:>12} {baseline:>12} {limit:>15}{mark}", show(measured));
        if !holds {
            self.missed.push(name.to_owned());
        }
    }

    pub fn timings(&mut self, timings: impl IntoIterator<Item = Timing>) {
        let scale = self.yardstick.div_duration_f64(REFERENCE_YARDSTICK);
        for Timing { name, measured, peer, limit } in timings {
            let (unit, per_second) = if measured < Duration::from_secs(1) { ("ms", 1e3) } else { ("s", 1.0) };
            let scaled = |time: Duration| time.as_secs_f64() * per_second * scale;
            let limit = limit.map_or(Limit::None, |limit| Limit::AtMost(scaled(limit)));
            self.row(name, measured.as_secs_f64() * per_second, unit, peer.map(scaled), limit);
        }
    }

    pub fn finish(self) -> ExitCode {
        if self.missed.is_empty() {
            println!("\nEvery limit holds.");
            return ExitCode::SUCCESS;
        }
        println!("\nMissed: {}", self.missed.join("; "));
        ExitCode::FAILURE
    }
}
