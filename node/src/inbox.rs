//! A folder into which files are dropped for a running daemon.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use shoal_attest::Result;
use shoal_attest::folder::INBOX;

/// The daemon's loop waits for this work, so a full inbox is emptied a part at a time.
const TIME_SLICE: Duration = Duration::from_millis(500);

pub struct Inbox {
    folder: PathBuf,
    /// Files that stay where they are, and are tried again only if they change: one may still be being copied.
    passed_over: HashSet<(PathBuf, u64, Option<SystemTime>)>,
}

impl Inbox {
    pub fn of(daemon_folder: &Path) -> Self {
        Self { folder: daemon_folder.join(INBOX), passed_over: HashSet::new() }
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
            if !known.contains(&file) {
                if started.elapsed() > TIME_SLICE {
                    continue;
                }
                match take(&file.0).map(|()| fs::remove_file(&file.0)) {
                    Ok(Ok(())) => continue,
                    Ok(Err(cause)) => tracing::warn!("took {}, but cannot remove it: {cause}", file.0.display()),
                    Err(cause) => tracing::warn!("leaving a file in the inbox: {cause}"),
                }
            }
            self.passed_over.insert(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use shoal_attest::Error;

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
}
