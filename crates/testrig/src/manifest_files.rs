//! Which files are manifests, and handing one to the loader.

use std::fs::File;
use std::path::{Path, PathBuf};

use testrig_core::problem::Problem;
use testrig_core::suite::Loader;
use testrig_report::ctrf;

use crate::input::read_bounded;
use crate::output_folder::is_output_folder;
use crate::state::RunFolder;
use crate::state::source::ManifestFile;

/// A file itself, or the manifests at any depth in a folder, but for hidden ones and for what
/// testrig has written there.
pub fn files_at(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let refuse = |message: String| Problem::in_file(&path.to_string_lossy(), message);
    if is_output_folder(path) {
        return Err(refuse("this folder was written by --output; name the suite instead".into()));
    }
    let is_skipped = |entry: &walkdir::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(b".")
            || entry.file_type().is_dir()
                && (is_output_folder(entry.path()) || RunFolder::is_at(entry.path()))
    };
    let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry)) {
        let file = entry.map_err(|error| refuse(error.to_string()))?.into_path();
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        let is_data = ["yaml", "yml", "json"].iter().any(|known| extension == *known);
        if is_data && file.is_file() && !File::open(&file).is_ok_and(ctrf::is_ours) {
            files.push(file);
        }
    }
    match files.is_empty() {
        true => Err(refuse("this folder has no .yaml, .yml or .json file".into())),
        false => Ok(files),
    }
}

/// Returns the file, unless the `loader` has been told why it cannot be read.
pub fn read_file(loader: &mut Loader, path: &Path) -> Option<ManifestFile> {
    let from_stdin = path == Path::new("-");
    let name = if from_stdin { "stdin".into() } else { path.to_string_lossy() };
    // A pipe, as in `<(envsubst < suite.yaml)`, has no folder of its own.
    let absolute = std::path::absolute(path).ok().filter(|_| !from_stdin && path.is_file());
    let folder = absolute.as_ref().and_then(|file| file.parent()?.canonicalize().ok());
    let folder = folder.or(std::env::current_dir().ok());
    let unreadable =
        |error| loader.refuse(Problem::in_file(&name, format!("cannot read it: {error}")));
    let bytes = read_bounded(path).map_err(unreadable).ok()?;
    if loader.add(&name, folder.clone(), &bytes)? == 0 {
        loader.refuse(Problem::in_file(&name, "it is empty; a suite needs a Test or a Resource"));
    }
    Some(ManifestFile::new(name.into(), absolute, folder, bytes))
}
