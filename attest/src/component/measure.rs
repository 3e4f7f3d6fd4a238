//! The digest of a device's firmware.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

use crate::hashing::sha256;
use crate::{Digest, Error, Result};

/// Measures files, block devices and folders, in the order given.
///
/// A path's own name is left out, so that an image measures the same at the factory and on the device. Within a folder
/// the names, kinds, contents and link targets count; owners, modes and times do not.
pub fn measure(paths: &[PathBuf]) -> Result<Digest> {
    let digests = paths.iter().map(|path| measure_path(path)).collect::<Result<Vec<_>>>()?;
    Ok(sha256("measurement", &[digests.as_flattened()]))
}

fn measure_path(path: &Path) -> Result<Digest> {
    let kind = fs::metadata(path).map_err(Error::io(path))?.file_type();
    if kind.is_dir() {
        measure_folder(path)
    } else if kind.is_file() || kind.is_block_device() {
        measure_file(path)
    } else {
        Err(Error::usage(format!("{} is not a file, a folder or a block device", path.display())))
    }
}

fn measure_folder(folder: &Path) -> Result<Digest> {
    let mut entries = Vec::new();
    for entry in WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry.map_err(|cause| Error::io(folder)(cause.into()))?;
        let (path, kind) = (entry.path(), entry.file_type());
        let content = if kind.is_file() {
            measure_file(path)?
        } else if kind.is_symlink() {
            sha256("measured link", &[fs::read_link(path).map_err(Error::io(path))?.as_os_str().as_bytes()])
        } else if kind.is_dir() {
            sha256("measured subfolder", &[])
        } else {
            sha256("measured special file", &[])
        };
        let name = path.strip_prefix(folder).expect("the walk stays within its folder");
        entries.push(sha256("measured entry", &[&content, name.as_os_str().as_bytes()]));
    }
    Ok(sha256("measured folder", &[entries.as_flattened()]))
}

fn measure_file(path: &Path) -> Result<Digest> {
    let hash = || -> io::Result<Digest> {
        let (mut reader, mut hasher) = (BufReader::with_capacity(1 << 17, File::open(path)?), Sha256::new());
        while let chunk @ [_, ..] = reader.fill_buf()? {
            hasher.update(chunk);
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(sha256("measured file", &[&hasher.finalize()]))
    };
    hash().map_err(Error::io(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn image() -> tempfile::TempDir {
        let image = tempfile::tempdir().unwrap();
        fs::create_dir(image.path().join("bin")).unwrap();
        fs::write(image.path().join("bin/app"), "app").unwrap();
        symlink("bin/app", image.path().join("init")).unwrap();
        image
    }

    #[test]
    fn a_copy_measures_the_same_and_any_change_does_not() {
        let digest = |image: &tempfile::TempDir| measure(&[image.path().into()]).unwrap();
        let approved = digest(&image());
        assert_eq!(digest(&image()), approved);
        let changes: [fn(&Path) -> io::Result<()>; 6] = [
            |root| fs::write(root.join("bin/app"), "apq"),
            |root| fs::write(root.join("extra"), ""),
            |root| fs::create_dir(root.join("empty")),
            |root| fs::rename(root.join("bin/app"), root.join("bin/other")),
            |root| fs::remove_file(root.join("init")),
            |root| fs::remove_file(root.join("init")).and_then(|()| symlink("/bin/sh", root.join("init"))),
        ];
        for (index, change) in changes.iter().enumerate() {
            let changed = image();
            change(changed.path()).unwrap();
            assert_ne!(digest(&changed), approved, "change {index}");
        }
    }
}
