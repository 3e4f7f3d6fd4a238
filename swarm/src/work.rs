//! The node's one prover, and the jobs that neighbours have handed to it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::api::{Action, JobId, Role};
use crate::link::{Io, LinkId, MAX_FAILURES};
use crate::message::{Message, Prover};

pub(crate) struct Work<P, B> {
    task: Option<Task<P>>,
    started: Duration,
    /// The longest that a proof has taken here.
    pub longest: Duration,
    pub attestation: Attestation,
    failures: u8,
    /// Verified pairs, at most one from each neighbour.
    jobs: VecDeque<(LinkId<P>, B, B)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attestation {
    Due,
    Failed,
    /// Made, or not this node's business.
    Done,
}

enum Task<P> {
    Attest,
    Merge(JobId, Client<P>),
}

/// Whom a merge is for.
#[derive(Clone, Copy)]
pub(crate) enum Client<P> {
    Collector,
    Neighbour(LinkId<P>),
    /// The result's parts are being merged without a root.
    Sweep,
}

impl<P: Ord + Copy, B> Work<P, B> {
    pub fn new(attestation: Attestation) -> Self {
        let (started, longest) = (Duration::ZERO, Duration::ZERO);
        Self { task: None, started, longest, attestation, failures: 0, jobs: VecDeque::new() }
    }

    pub fn is_proving(&self) -> bool {
        self.task.is_some()
    }

    pub fn state(&self, io: &Io<P, B>) -> Prover {
        match self.task {
            _ if io.config.role != Role::Full || self.failures >= MAX_FAILURES => Prover::Absent,
            Some(_) => Prover::Busy,
            None => Prover::Idle,
        }
    }

    pub fn attest_if_due(&mut self, io: &mut Io<P, B>) {
        if self.attestation == Attestation::Due && self.task.is_none() {
            self.begin(io, Task::Attest, Action::Attest { round: io.round });
        }
    }

    /// Call only when the prover is idle.
    pub fn merge(&mut self, io: &mut Io<P, B>, client: Client<P>, left: B, right: B) {
        let job = io.next_job();
        self.begin(io, Task::Merge(job, client), Action::Merge { job, left, right });
    }

    fn begin(&mut self, io: &mut Io<P, B>, task: Task<P>, action: Action<P, B>) {
        self.task = Some(task);
        self.started = io.now;
        io.actions.push_back(action);
    }

    fn end(&mut self, now: Duration) {
        self.task = None;
        self.longest = self.longest.max(now - self.started);
    }

    /// False unless an attestation was asked for, or this one makes up for a failed one.
    pub fn attested(&mut self, now: Duration, succeeded: bool) -> bool {
        let expected = matches!(self.task, Some(Task::Attest));
        if expected {
            self.end(now);
        }
        let counts = expected || (succeeded && self.attestation != Attestation::Done);
        if counts {
            self.attestation = if succeeded { Attestation::Done } else { Attestation::Failed };
        }
        counts
    }

    pub fn merged(&mut self, now: Duration, job: JobId, succeeded: bool) -> Option<Client<P>> {
        let Some(Task::Merge(running, client)) = self.task else { return None };
        (running == job).then(|| {
            self.end(now);
            self.failures += u8::from(!succeeded);
            client
        })
    }

    pub fn queue_job(&mut self, from: LinkId<P>, left: B, right: B) {
        self.jobs.push_back((from, left, right));
    }

    pub fn link_down(&mut self, peer: P) {
        self.jobs.retain(|(from, ..)| from.peer != peer);
    }

    /// Comes after the node's own merges, so that no neighbour can starve them.
    pub fn serve_neighbours(&mut self, io: &mut Io<P, B>) {
        while self.state(io) != Prover::Busy
            && let Some((from, left, right)) = self.jobs.pop_front()
        {
            match self.state(io) {
                Prover::Idle => self.merge(io, Client::Neighbour(from), left, right),
                _ => answer_job(io, from, None),
            }
        }
    }
}

pub(crate) fn answer_job<P: Ord + Copy, B>(io: &mut Io<P, B>, from: LinkId<P>, merged: Option<B>) {
    if let Some(link) = io.find(from) {
        io.links[link].traffic.job_in = false;
        io.send(from.peer, Message::JobDone(merged));
    }
}
