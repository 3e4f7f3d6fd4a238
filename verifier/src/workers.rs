//! Runs verification off the async threads: one thread for each core, behind a bounded queue.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread;

use tokio::sync::oneshot;
use tonic::Status;

/// At a few milliseconds a job, a full queue is well under a second's wait.
const QUEUED_JOBS_PER_CORE: usize = 32;

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when the last clone is dropped.
#[derive(Clone)]
pub struct Workers(mpsc::SyncSender<Job>);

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
    fn new(threads: usize, queued_jobs: usize) -> Self {
        let (queue, jobs) = mpsc::sync_channel::<Job>(queued_jobs);
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..threads {
            let jobs = jobs.clone();
            let next = move || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            // A job that panics fails its own call, and no other.
            thread::spawn(move || std::iter::from_fn(next).for_each(|job| drop(catch_unwind(AssertUnwindSafe(job)))));
        }
        Self(queue)
    }

    /// Sheds the job at once if the queue is full, and skips it if its caller has gone before its turn.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        self.run_for_caller(|_| job()).await
    }

    /// For a long job, which can stop early.
    pub async fn run_for_caller<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Caller) -> T + Send + 'static,
    ) -> Result<T, Status> {
        // The call owns the job until its turn, so that a cancelled call leaves no message behind in the queue.
        let (waiting, job) = (Arc::new(()), Arc::new(Mutex::new(Some(job))));
        let (caller, queued, (answer, answered)) =
            (Caller(Arc::downgrade(&waiting)), Arc::downgrade(&job), oneshot::channel());
        let turn = move || {
            if let Some(job) = queued.upgrade().and_then(|job| job.lock().ok()?.take()) {
                answer.send(job(&caller)).ok();
            }
        };
        let sent = self.0.try_send(Box::new(turn));
        sent.map_err(|_| Status::resource_exhausted("the verifier is at capacity; try again shortly"))?;
        answered.await.map_err(|_| Status::internal("the verifier failed"))
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn a_full_queue_sheds_and_a_cancelled_job_is_skipped() {
        let workers = Workers::new(1, 1);
        let ((started, has_started), (release, released)) = (oneshot::channel(), mpsc::channel());
        let mut running = Box::pin(workers.run(move || (started.send(()), released.recv())));
        assert!(poll!(&mut running).is_pending());
        has_started.await.unwrap();

        let (ran, has_run) = mpsc::channel();
        let mut queued = Box::pin(workers.run(move || ran.send(())));
        assert!(poll!(&mut queued).is_pending());
        assert_eq!(workers.run(|| ()).await.unwrap_err().code(), Code::ResourceExhausted);
        drop(queued);
        release.send(()).unwrap();
        assert!(running.await.is_ok());
        assert!(has_run.recv().is_err());
    }

    #[tokio::test]
    async fn a_worker_outlives_a_panic() {
        let workers = Workers::new(1, 1);
        assert_eq!(workers.run::<()>(|| panic!("on purpose")).await.unwrap_err().code(), Code::Internal);
        assert_eq!(workers.run(|| 7).await.unwrap(), 7);
    }
}
