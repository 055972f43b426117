//! The folders that a run's steps work in.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::Context;
use testrig_core::outcome::Action;
use testrig_step::step::{Step, StepId};
use testrig_step::workspace::Workspace;

pub(crate) struct Workspaces {
    home: PathBuf,
    /// Where destroys work when the state folder is full or unwritable.
    refuges: [PathBuf; 2],
    testrig: PathBuf,
    linked: Once,
}

impl Workspaces {
    pub fn new(run: &str, private: &Path, testrig: &Path) -> Self {
        let refuge = |parent: PathBuf| parent.join(format!("testrig-{run}"));
        Self {
            home: private.join("work"),
            refuges: [std::env::temp_dir(), "/dev/shm".into()].map(refuge),
            testrig: testrig.to_owned(),
            linked: Once::new(),
        }
    }

    pub fn find(&self, id: &StepId) -> Workspace {
        workspace_in(&self.home, id)
    }

    /// With `shared`, any user in a container can work there.
    pub fn prepare(&self, step: &Step, shared: bool) -> anyhow::Result<Workspace> {
        let mut prepared = prepare_in(&self.home, step, shared);
        if step.id.action == Action::Destroy {
            for refuge in &self.refuges {
                prepared = prepared.or_else(|error| {
                    claim(refuge).and_then(|()| prepare_in(refuge, step, shared)).or(Err(error))
                });
            }
        }
        prepared.with_context(|| format!("cannot write to {}", self.home.display()))
    }

    /// `path` behind a folder that holds only `testrig`, for `testrig output` and `testrig config`.
    pub fn path_with_testrig(&self, path: Option<OsString>) -> OsString {
        let bin = self.home.join("bin");
        self.linked.call_once(|| {
            let _ = fs::create_dir(&bin);
            let _ = fs::remove_file(bin.join("testrig"));
            let _ = std::os::unix::fs::symlink(&self.testrig, bin.join("testrig"));
        });
        let path = path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        // On a full disk there is no link, and testrig's own folder has to do.
        let own_folder = self.testrig.parent().unwrap_or(&bin);
        [bin.as_os_str(), &path, own_folder.as_os_str()].join(":".as_ref())
    }

    /// A server that a create left may still use its files, so they stay until it is destroyed.
    pub fn release(&self, id: &StepId, passed: bool) {
        match id.action {
            Action::Test | Action::Diagnose => remove(self.find(id).root()),
            Action::Create => {}
            Action::Destroy => {
                remove(self.find(id).root());
                if passed {
                    let create =
                        StepId { action: Action::Create, attempt: id.generation, ..id.clone() };
                    remove(self.find(&create).root());
                }
            }
        }
    }

    pub fn close(&self, everything: bool) {
        // Others can write beside a refuge, and this call cannot be led astray by their links.
        self.refuges.iter().for_each(|refuge| drop(fs::remove_dir_all(refuge)));
        if everything {
            // A dead driver may have left any step's files; those of creates are still needed.
            let entries = fs::read_dir(&self.home).into_iter().flatten().flatten();
            for entry in entries.filter(|it| it.file_name().to_string_lossy().contains(".test-")) {
                remove(&entry.path());
            }
        }
    }
}

fn workspace_in(parent: &Path, id: &StepId) -> Workspace {
    let rank = id.rank_suffix();
    Workspace::new(parent.join(format!("{}.{}-{}{rank}", id.name, id.action, id.attempt)))
}

/// In a folder that all users share, ours must be really ours.
fn claim(refuge: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(refuge)?;
    let found = refuge.symlink_metadata()?;
    let ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    if ours { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn prepare_in(parent: &Path, step: &Step, shared: bool) -> io::Result<Workspace> {
    let workspace = workspace_in(parent, &step.id);
    let root = workspace.root();
    let (folder_mode, file_mode) = if shared { (0o777, 0o644) } else { (0o700, 0o600) };
    let mut folders = DirBuilder::new();
    folders.recursive(true).mode(0o700);
    // A driver that could not write its journal has used this attempt's number before.
    if step.id.action == Action::Destroy {
        remove(root);
    }
    folders.create(root)?;
    workspace.prepare(&step.initial_outputs())?;
    for (name, bytes) in step.inputs() {
        let path = root.join(&name);
        if name.contains('/') {
            path.parent().map(|parent| folders.create(parent)).transpose()?;
        }
        let mut options = fs::OpenOptions::new();
        std::os::unix::fs::OpenOptionsExt::mode(options.write(true).create_new(true), file_mode);
        io::Write::write_all(&mut options.open(&path)?, &bytes)?;
        if shared {
            fs::set_permissions(&path, Permissions::from_mode(file_mode))?;
            for folder in path.ancestors().skip(1).take_while(|folder| *folder != parent) {
                fs::set_permissions(folder, Permissions::from_mode(folder_mode))?;
            }
        }
    }
    if shared {
        workspace.share()?;
    }
    Ok(workspace)
}

/// Goes on past what is read-only or a container's, since the step's secrets lie beside it.
fn remove(path: &Path) {
    let Ok(found) = path.symlink_metadata() else { return };
    if !found.is_dir() {
        return drop(fs::remove_file(path));
    }
    if found.mode() & 0o700 != 0o700 {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        // Most folders are empty.
        let is_folder = entry.file_type().is_ok_and(|it| it.is_dir());
        let path = entry.path();
        if if is_folder { fs::remove_dir(&path) } else { fs::remove_file(&path) }.is_err() {
            remove(&path);
        }
    }
    let _ = fs::remove_dir(path);
}
