//! Where a target keeps its files.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub struct Workshop {
    kept: PathBuf,
    scratch: TempDir,
}

impl Workshop {
    pub fn new(kept: &Path) -> Self {
        fs::create_dir_all(kept).unwrap();
        Self { kept: kept.canonicalize().unwrap(), scratch: tempfile::tempdir().unwrap() }
    }

    /// A file or folder that `make` writes in the first run only.
    pub fn kept_path(&self, name: &str, make: impl FnOnce(&Path)) -> PathBuf {
        let path = self.kept.join(name);
        if !path.exists() {
            let staging = tempfile::tempdir_in(&self.kept).unwrap();
            make(&staging.path().join(name));
            fs::rename(staging.path().join(name), &path).unwrap();
        }
        path
    }

    pub fn keep<Bytes: AsRef<[u8]>>(&self, name: &str, make: impl FnOnce() -> Bytes) -> Vec<u8> {
        fs::read(self.kept_path(name, |path| fs::write(path, make()).unwrap())).unwrap()
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// For parsers that take a path.
    pub fn file(&self, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.scratch("input");
        fs::write(&path, contents).unwrap();
        path
    }
}

/// The files at or below `path`, sorted.
pub fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let mut files: Vec<_> = entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect();
    files.sort();
    files
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
    }
}
