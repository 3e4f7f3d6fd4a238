//! Cores that all devices share. When tasks want more cores than there are, all slow down alike.

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) struct Cores<T> {
    cores: f64,
    /// The cores that the running tasks would use on an idle machine.
    demand: f64,
    /// The time for which a task that ran all along would have needed an idle machine.
    served: Duration,
    updated: Duration,
    /// By the value of `served` at which they end, each with its demand.
    running: BTreeMap<(Duration, u64), (f64, T)>,
    started: u64,
}

impl<T> Cores<T> {
    pub fn new(cores: u32) -> Self {
        let (served, updated) = (Duration::ZERO, Duration::ZERO);
        Self { cores: cores.into(), demand: 0.0, served, updated, running: BTreeMap::new(), started: 0 }
    }

    fn slowdown(&self) -> f64 {
        (self.demand / self.cores).max(1.0)
    }

    fn update(&mut self, now: Duration) {
        self.served += (now - self.updated).div_f64(self.slowdown());
        self.updated = now;
    }

    /// Starts a task that can keep `speedup` cores busy.
    pub fn start(&mut self, now: Duration, cpu_seconds: f64, speedup: f64, task: T) {
        self.update(now);
        let demand = speedup.min(self.cores);
        self.demand += demand;
        self.started += 1;
        self.running
            .insert((self.served + Duration::from_secs_f64(cpu_seconds / demand), self.started), (demand, task));
    }

    pub fn next_end(&self) -> Option<Duration> {
        let ((end, _), _) = self.running.first_key_value()?;
        Some(self.updated + end.saturating_sub(self.served).mul_f64(self.slowdown()))
    }

    /// Removes the task that ends next. `now` must be [`Self::next_end`].
    pub fn finish(&mut self, now: Duration) -> Option<T> {
        self.update(now);
        let (_, (demand, task)) = self.running.pop_first()?;
        self.demand -= demand;
        Some(task)
    }

    pub fn cancel(&mut self, now: Duration, doomed: impl Fn(&T) -> bool) {
        self.update(now);
        self.running.retain(|_, (_, task)| !doomed(task));
        self.demand = self.running.values().map(|(demand, _)| demand).sum();
    }
}
