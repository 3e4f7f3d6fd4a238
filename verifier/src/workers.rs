//! Runs verification off the async threads, one job for each core, behind a bounded queue.

use std::sync::Arc;
use std::thread;

use tokio::sync::Semaphore;
use tonic::Status;

/// At a few milliseconds a bundle, a full queue is well under a second's wait.
const QUEUED_JOBS_PER_CORE: usize = 32;

#[derive(Clone)]
pub struct Workers {
    admitted: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

impl Default for Workers {
    fn default() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self {
            admitted: Arc::new(Semaphore::new(cores * QUEUED_JOBS_PER_CORE)),
            running: Arc::new(Semaphore::new(cores)),
        }
    }
}

impl Workers {
    /// Sheds the job at once if the queue is full.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, Status> {
        let admitted = (self.admitted.clone().try_acquire_owned())
            .map_err(|_| Status::resource_exhausted("the verifier is at capacity; try again shortly"))?;
        let running = self.running.clone().acquire_owned().await;
        // The permits go with the job, which runs on even if its caller gives up.
        let guarded = move || {
            let _permits = (admitted, running);
            job()
        };
        tokio::task::spawn_blocking(guarded).await.map_err(|_| Status::internal("the verifier failed"))
    }
}
