//! Unpacks a step's freight in its workspace.

use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use anyhow::Context;
use testrig_step::freight::{self, FILES, Freight, Owner};

/// Where the freight is, in a workspace at `root`.
pub(crate) fn unpacked(root: &Path) -> PathBuf {
    root.join("freight")
}

/// Where a step starts that has a copy of its own. Without `files` the copy is empty.
pub(crate) fn own_copy(freight: &Freight, root: &Path) -> io::Result<PathBuf> {
    let folder = freight.working_folder(&unpacked(root)).unwrap_or(unpacked(root).join(FILES));
    fs::create_dir_all(&folder).map(|()| folder)
}

pub(crate) async fn unpack(freight: Freight, root: &Path, owner: Owner) -> anyhow::Result<()> {
    if !freight.is_streamed() {
        return Ok(());
    }
    let target = unpacked(root);
    let unpack = move || {
        let (reader, writer) = io::pipe()?;
        thread::scope(|scope| {
            let writing = scope.spawn(|| freight.write(writer));
            let read = freight::unpack(reader, &target, owner);
            let written = writing.join().ok().context("testrig itself failed")?;
            // Whichever side fails first breaks the pipe for the other.
            let is_broken = |it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe;
            match written {
                Err(error) if read.is_ok() || !error.downcast_ref().is_some_and(is_broken) => {
                    Err(error)
                }
                _ => read.with_context(|| format!("Cannot copy its files to {}", target.display())),
            }
        })
    };
    tokio::task::spawn_blocking(unpack).await?
}
