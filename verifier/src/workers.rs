//! Runs verification off the async threads, behind a bounded queue.
//!
//! A client may have one job running for each core, and there are threads for two such clients. So long jobs slow the
//! other clients down, but cannot make them wait.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;

use tokio::sync::oneshot;
use tonic::Status;

use crate::admission::at_capacity;
use crate::shares::{Client, Pool, Share};

/// One client may have half. At a few milliseconds a job, that is well under a second's wait.
const QUEUED_JOBS_PER_CORE: usize = 64;

tokio::task_local! {
    /// Whose call the task is serving.
    pub(crate) static CLIENT: Client;
}

/// The threads end when the last clone is dropped.
#[derive(Clone)]
pub struct Workers(Arc<Intake>);

struct Intake {
    places: Pool,
    queue: Arc<Queue>,
}

struct Queue {
    cores: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    /// The client of each job that is running.
    running: Vec<Client>,
    is_closed: bool,
}

struct Job {
    client: Client,
    place: Share,
    work: Box<dyn FnOnce() + Send>,
}

/// Whoever waits for a job.
pub struct Caller(Weak<()>);

impl Caller {
    pub fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl Default for Workers {
    fn default() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self::new(cores, cores * QUEUED_JOBS_PER_CORE)
    }
}

impl Workers {
    fn new(cores: usize, queued_jobs: usize) -> Self {
        let queue = Arc::new(Queue { cores, state: Mutex::default(), changed: Condvar::new() });
        for _ in 0..2 * cores {
            let queue = queue.clone();
            thread::spawn(move || queue.work());
        }
        Self(Arc::new(Intake { places: Pool::new(queued_jobs), queue }))
    }

    /// Sheds the job at once if its client has no room in the queue, and skips it if its caller has gone before its turn.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        self.run_for_caller(|_| job()).await
    }

    /// For a long job, which can stop early.
    pub async fn run_for_caller<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Caller) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let client = CLIENT.try_with(|client| *client).map_err(|_| Status::internal("the call has no client"))?;
        let place = self.0.places.take(client, 1).ok_or_else(|| at_capacity("checks waiting"))?;
        // The call owns the job until its turn, so that a cancelled call leaves no message behind in the queue.
        let (waiting, job) = (Arc::new(()), Arc::new(Mutex::new(Some(job))));
        let (caller, queued, (answer, answered)) =
            (Caller(Arc::downgrade(&waiting)), Arc::downgrade(&job), oneshot::channel());
        let turn = move || {
            if let Some(job) = queued.upgrade().and_then(|job| job.lock().ok()?.take()) {
                answer.send(job(&caller)).ok();
            }
        };
        self.0.queue.push(Job { client, place, work: Box::new(turn) });
        answered.await.map_err(|_| Status::internal("the verifier failed"))
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.queue.lock().is_closed = true;
        self.queue.changed.notify_all();
    }
}

impl Queue {
    fn push(&self, job: Job) {
        let mut state = self.lock();
        if state.running_for(job.client) < self.cores {
            self.changed.notify_one();
        }
        state.waiting.push_back(job);
    }

    fn work(&self) {
        let mut state = self.lock();
        while !state.is_closed {
            let Some(Job { client, place, work }) = state.next_job(self.cores) else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.running.push(client);
            drop((state, place));
            // A job that panics fails its own call, and no other.
            catch_unwind(AssertUnwindSafe(work)).ok();
            state = self.lock();
            let position = state.running.iter().position(|&other| other == client);
            state.running.swap_remove(position.expect("it was added above"));
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The oldest job of the client with the fewest running.
    fn next_job(&mut self, cores: usize) -> Option<Job> {
        let (running, position) = self.waiting.iter().map(|job| self.running_for(job.client)).zip(0..).min()?;
        if running < cores { self.waiting.remove(position) } else { None }
    }

    fn running_for(&self, client: Client) -> usize {
        self.running.iter().filter(|&&other| other == client).count()
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;
    use std::sync::mpsc;

    use futures::poll;
    use tonic::Code;

    use super::*;

    fn from<Call: Future>(host: u8, call: Call) -> impl Future<Output = Call::Output> + Unpin {
        Box::pin(CLIENT.scope(IpAddr::from([192, 0, 2, host]).into(), call))
    }

    #[tokio::test]
    async fn a_busy_client_is_shed_while_another_is_served_and_a_cancelled_job_is_skipped() {
        let workers = Workers::new(1, 2);
        let ((started, has_started), (release, released)) = (oneshot::channel(), mpsc::channel());
        let mut running = from(1, workers.run(move || (started.send(()), released.recv())));
        assert!(poll!(&mut running).is_pending());
        has_started.await.unwrap();

        let (ran, has_run) = mpsc::channel();
        let mut queued = from(1, workers.run(move || ran.send(())));
        assert!(poll!(&mut queued).is_pending());
        assert_eq!(from(1, workers.run(|| ())).await.unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(from(2, workers.run(|| 7)).await.unwrap(), 7);
        drop(queued);
        release.send(()).unwrap();
        assert!(running.await.is_ok());
        assert!(has_run.recv().is_err());
    }

    #[tokio::test]
    async fn a_worker_outlives_a_panic() {
        let workers = Workers::new(1, 1);
        for _ in 0..3 {
            assert_eq!(from(1, workers.run::<()>(|| panic!("on purpose"))).await.unwrap_err().code(), Code::Internal);
        }
        assert_eq!(from(1, workers.run(|| 7)).await.unwrap(), 7);
    }
}
