//! A folder into which files are dropped for a running daemon.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use shoal_attest::folder::INBOX;
use shoal_attest::text::printable;
use shoal_attest::{Error, Result};

/// The daemon's loop waits for this work, so a full inbox is emptied a part at a time.
const TIME_SLICE: Duration = Duration::from_millis(500);

/// For a file that could not be read or stored, as on a full disk.
const RETRY: Duration = Duration::from_secs(30);

pub struct Inbox {
    folder: PathBuf,
    /// Files that stay where they are, and are tried again when they change, since one may still be being copied, or
    /// at the time given.
    passed_over: HashMap<(PathBuf, u64, Option<SystemTime>), Option<Instant>>,
}

impl Inbox {
    pub fn of(daemon_folder: &Path) -> Self {
        Self { folder: daemon_folder.join(INBOX), passed_over: HashMap::new() }
    }

    /// Offers each new file to `take`, and removes those that it takes.
    pub fn empty_into(&mut self, mut take: impl FnMut(&Path) -> Result<()>) {
        let (started, known) = (Instant::now(), std::mem::take(&mut self.passed_over));
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            // Tools such as rsync copy under a hidden name.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file() && !is_hidden) else {
                continue;
            };
            let file = (path, metadata.len(), metadata.modified().ok());
            let retry_at = match known.get(&file) {
                Some(retry_at) if retry_at.is_none_or(|retry_at| started < retry_at) => *retry_at,
                _ if started.elapsed() > TIME_SLICE => continue,
                _ => match take(&file.0).map(|()| fs::remove_file(&file.0)) {
                    Ok(Ok(())) => continue,
                    Ok(Err(cause)) => {
                        tracing::warn!("took {:?}, but cannot remove it: {cause}", file.0);
                        None
                    }
                    Err(cause) => {
                        tracing::warn!("leaving a file in the inbox: {}", printable(&cause.to_string()));
                        matches!(cause, Error::Io { .. }).then(|| started + RETRY)
                    }
                },
            };
            self.passed_over.insert(file, retry_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_file_stays_and_is_offered_again_only_when_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let (mut inbox, mut offers) = (Inbox::of(folder.path()), 0);
        let path = inbox.folder.join("file");
        fs::create_dir(&inbox.folder).unwrap();
        for (content, expected_offers) in [(Some("half"), 1), (None, 1), (Some("the whole"), 2)] {
            content.inspect(|content| fs::write(&path, content).unwrap());
            inbox.empty_into(|path| {
                offers += 1;
                (fs::read(path).unwrap() == b"the whole").then_some(()).ok_or(Error::malformed("truncated"))
            });
            assert_eq!((offers, path.exists()), (expected_offers, expected_offers == 1));
        }
    }

    #[test]
    fn a_file_that_met_a_full_disk_is_offered_again_later() {
        let folder = tempfile::tempdir().unwrap();
        let mut inbox = Inbox::of(folder.path());
        let path = inbox.folder.join("file");
        fs::create_dir(&inbox.folder).unwrap();
        fs::write(&path, "whole").unwrap();
        inbox.empty_into(|path| Err(Error::io(path)(std::io::ErrorKind::StorageFull.into())));
        inbox.passed_over.values_mut().flatten().for_each(|retry_at| *retry_at -= RETRY);
        inbox.empty_into(|_| Ok(()));
        assert!(!path.exists());
    }
}
