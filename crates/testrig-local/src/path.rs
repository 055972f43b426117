//! Finds programs on a `PATH`.

use std::ffi::OsStr;
use std::path::PathBuf;

use rustix::fs::{Access, access};

/// The file that running `name` would find, if that does not depend on the working folder.
pub(crate) fn find(name: &str, path: &OsStr) -> Option<PathBuf> {
    let folders =
        std::env::split_paths(path).take_while(|it| it.is_absolute() && !name.contains('/'));
    let mut files = folders.map(|folder| folder.join(name));
    files.find(|file| access(file, Access::EXEC_OK).is_ok() && file.is_file())
}
