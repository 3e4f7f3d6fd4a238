//! One measured figure, and the clock that measures it.

use std::hint::black_box;
use std::time::Duration;

pub use shoal_simulator::calibrate::own_cpu_clock as cpu_clock;

/// The yardstick on the machine where the peers were measured and the time limits were set.
pub const REFERENCE_YARDSTICK: Duration = Duration::from_millis(2670);

/// The CPU time of one operation, beside its peer's and its limit.
pub struct Timing {
    pub name: &'static str,
    pub measured: Duration,
    /// The peer's time at [`REFERENCE_YARDSTICK`]; its best, where it has a range.
    pub peer: Option<Duration>,
    /// The most that we allow ourselves at [`REFERENCE_YARDSTICK`].
    pub limit: Option<Duration>,
}

/// The median CPU time of `runs` calls, after one call that warms the caches.
pub fn median_cpu_time<T>(runs: usize, mut operation: impl FnMut() -> T) -> Duration {
    black_box(operation());
    let mut times: Vec<Duration> = (0..runs)
        .map(|_| {
            let start = cpu_clock();
            black_box(operation());
            cpu_clock() - start
        })
        .collect();
    times.sort();
    times[runs / 2]
}
