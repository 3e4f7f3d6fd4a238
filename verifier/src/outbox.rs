//! Notices a client that does not take its answers.
//!
//! hyper has no timeout for sending, and a client that answers pings can keep its HTTP/2 window shut for ever.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::body::Bytes;
use tokio::time::{Instant, sleep_until};

/// When each of a connection's unsent pieces was ready, oldest first.
#[derive(Clone, Default)]
pub(crate) struct Outbox(Arc<Mutex<BTreeMap<u64, Instant>>>);

struct Receipt {
    outbox: Outbox,
    number: u64,
}

impl Outbox {
    pub fn track(&self, bytes: Bytes) -> Bytes {
        let mut unsent = self.lock();
        let number = unsent.last_key_value().map_or(0, |(last, _)| last + 1);
        unsent.insert(number, Instant::now());
        hold_until_sent(bytes, Receipt { outbox: self.clone(), number })
    }

    /// Ends when a piece has waited this long.
    pub async fn overdue(&self, timeout: Duration) {
        loop {
            let oldest = self.lock().values().next().copied();
            if oldest.is_some_and(|ready| ready.elapsed() >= timeout) {
                return;
            }
            sleep_until(oldest.unwrap_or_else(Instant::now) + timeout).await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.outbox.lock().remove(&self.number);
    }
}

/// Drops `guard` when the connection has sent the bytes or given them up, which may be long after their body ended.
pub(crate) fn hold_until_sent(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<Guard> {
        bytes: Bytes,
        _guard: Guard,
    }

    impl<Guard> AsRef<[u8]> for Guarded<Guard> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Guarded { bytes, _guard: guard })
}
