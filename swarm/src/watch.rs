//! Notices when the schedule has stalled, and times what follows.
//!
//! No timeout has to guess how long a proof takes. A node that is proving or moving bundles raises a counter,
//! the pulse, which spreads to everyone; a stall is `patience` without a new pulse. A liar can fake pulses,
//! so they are believed only for three quarters of the time that was left when the wait began.

use std::time::Duration;

use crate::link::Io;

pub(crate) struct Watch {
    pub deadline: Duration,
    pub pulse: u64,
    pulse_at: Duration,
    progress_at: Duration,
    /// When the result last changed.
    changed_at: Duration,
    waiting_since: Option<Duration>,
    rescue: Option<Rescue>,
}

/// The times of a round that goes on without its schedule.
#[derive(Clone, Copy)]
struct Rescue {
    flood_at: Duration,
    /// By then, every node that stalled with this one has published.
    all_flooding_at: Duration,
    /// The unit of the waits that follow.
    span: Duration,
    /// This node's turn to merge the result's parts, as a share of the span.
    turn: f64,
}

/// What the watch needs to know of the node.
pub(crate) struct Situation {
    /// The node has neighbours, and the schedule has not finished the round.
    pub waiting: bool,
    pub gossiping: bool,
    pub proving: bool,
    pub longest_proof: Duration,
    pub largest_bundle: usize,
    pub result_could_shrink: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Advice {
    pub leave_tree: bool,
    /// Publish whatever the result lacks.
    pub flood: bool,
    /// Merge the result's parts, since nobody else does.
    pub sweep: bool,
    /// The flood has died down.
    pub at_rest: bool,
}

impl Watch {
    pub fn new(now: Duration, time_left: Duration) -> Self {
        Self {
            deadline: now.saturating_add(time_left),
            pulse: 0,
            pulse_at: now,
            progress_at: now,
            changed_at: now,
            waiting_since: None,
            rescue: None,
        }
    }

    pub fn hear_pulse(&mut self, now: Duration, pulse: u64) {
        if pulse > self.pulse {
            (self.pulse, self.pulse_at, self.progress_at) = (pulse, now, now);
        }
    }

    /// Records work done here, and tells the others if they have not heard of any for a while.
    pub fn progress<P, B>(&mut self, io: &Io<P, B>) {
        self.progress_at = io.now;
        if io.now >= self.pulse_at + io.config.patience / 4 {
            (self.pulse, self.pulse_at) = (self.pulse.saturating_add(1), io.now);
        }
    }

    /// For a node that is proving.
    pub fn keep_pulsing<P: Ord + Copy, B>(&mut self, io: &mut Io<P, B>) {
        self.progress(io);
        io.reached(self.pulse_at + io.config.patience / 4);
    }

    pub fn restart(&mut self, now: Duration) {
        self.progress_at = now;
    }

    pub fn result_changed(&mut self, now: Duration) {
        self.changed_at = now;
    }

    pub fn advise<P: Ord + Copy, B>(&mut self, io: &mut Io<P, B>, situation: &Situation) -> Advice {
        let patience = io.config.patience;
        if situation.proving {
            self.progress(io);
        }
        if !situation.waiting {
            (self.waiting_since, self.rescue) = (None, None);
            return Advice::default();
        }
        let since = *self.waiting_since.get_or_insert(io.now);
        let overdue = since < self.deadline && io.reached(since + (self.deadline - since) / 4 * 3);
        let rescue = match self.rescue {
            Some(rescue) => rescue,
            None if !overdue && !io.reached(self.progress_at.max(since) + patience) => return Advice::default(),
            None if !overdue && !situation.gossiping => return Advice { leave_tree: true, ..Advice::default() },
            None => *self.rescue.insert(self.plan_rescue(io, situation.largest_bundle)),
        };
        if !io.reached(rescue.flood_at) {
            return Advice::default();
        }
        let believed = if overdue { Duration::ZERO } else { self.progress_at };
        let quiet_since = rescue.all_flooding_at.max(self.changed_at).max(believed);
        let wait = if overdue { rescue.span.max(situation.longest_proof * 2) } else { patience };
        let shrinkable = situation.result_could_shrink;
        Advice {
            leave_tree: false,
            flood: true,
            // A quarter of the wait may pass between two pulses of a node that is already sweeping.
            sweep: shrinkable && io.reached(quiet_since + wait.mul_f64(0.5 + rescue.turn)),
            at_rest: !situation.proving && io.reached(quiet_since + if shrinkable { wait * 2 } else { wait / 2 }),
        }
    }

    fn plan_rescue<P: Ord + Copy, B>(&self, io: &mut Io<P, B>, largest_bundle: usize) -> Rescue {
        let time_left = self.deadline.checked_sub(io.now);
        let span = time_left.map_or(io.config.patience, |left| io.config.patience.min(left / 4));
        // Large bundles go first, so that most small ones are covered before their turn comes.
        let delay = span / 2 / (1 + largest_bundle.max(1).ilog2());
        let turn = io.random() as f64 / u64::MAX as f64;
        Rescue { flood_at: io.now + delay, all_flooding_at: io.now + span / 2, span, turn }
    }
}
