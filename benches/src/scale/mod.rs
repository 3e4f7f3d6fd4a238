//! Each scheme and back end at a usual size and at ten times that, through the library, the RPC and the command.

mod backends;
mod schemes;

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

pub use self::schemes::Sample;
use crate::command::{Shoal, median};
use crate::table::{Limit, Table};

const FACTORS: [usize; 2] = [1, 10];
/// Tenfold work, with room for sorting, colder caches and noise. Quadratic growth would show as a hundred.
const MAX_GROWTH: f64 = 15.0;
const RUNS: usize = 7;

/// The wall-clock milliseconds of each way to do one job.
type Times = Vec<(&'static str, f64)>;

pub async fn run(shoal: &Shoal, table: &mut Table) -> Result<()> {
    println!("  Wall clock at ten times the size. The baseline is the usual size.");
    schemes::run(shoal, table).await?;
    backends::run(shoal, table).await
}

async fn compare(table: &mut Table, job: &str, mut measure: impl AsyncFnMut(usize) -> Result<Times>) -> Result<()> {
    let (usual, large) = (measure(FACTORS[0]).await?, measure(FACTORS[1]).await?);
    for ((way, usual), (_, large)) in usual.into_iter().zip(large) {
        table.row(&format!("{job}: {way}"), large, "ms", Some(usual), Limit::AtMost(MAX_GROWTH * usual));
    }
    Ok(())
}

async fn median_millis(runs: usize, mut operation: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..runs {
        let started = Instant::now();
        operation().await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(median(times))
}

fn command_millis(shoal: &Shoal, folder: &Path, runs: usize, line: &str) -> Result<f64> {
    let times = (0..runs).map(|_| Ok(shoal.run(folder, line)?.wall.as_secs_f64() * 1e3));
    Ok(median(times.collect::<Result<Vec<_>>>()?))
}
