use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::image::Sealed;
use crate::process::CommandExt;
use crate::{Cluster, Image, lock, settings};

const REPOSITORY: &str = "localhost/testrig-test";
/// Long enough for the next turn of an edit loop to find its images still there.
const KEPT_UNUSED: Duration = Duration::from_secs(10 * 60);

/// A place that runs images, shared by test runs that have different binaries.
pub enum ImageStore<'a> {
    Cluster(&'a Cluster),
    /// The folder with podman's settings and storage.
    Podman(&'a Path),
}

impl ImageStore<'_> {
    /// Loads an image under a tag made from its content, and returns its name.
    pub fn load(&self, image: Image) -> Result<String> {
        let image = image.seal()?;
        let tag = format!("{:.16}", image.id());
        let name = format!("{REPOSITORY}:{tag}");
        let Some(markers) = self.markers() else {
            self.import(&image, &name)?;
            return Ok(name);
        };
        fs::create_dir_all(&markers)?;
        let store_lock = lock::open(&markers.with_extension("lock"))?;
        store_lock.lock()?;
        let marker = markers.join(tag);
        if !marker.exists() {
            self.remove_stale(&markers)?;
            self.import(&image, &name)?;
        }
        // The image is in use for as long as this process lives.
        let marker = lock::open(&marker)?;
        marker.set_modified(SystemTime::now())?;
        marker.lock_shared()?;
        std::mem::forget(marker);
        Ok(name)
    }

    pub fn load_as(&self, image: Image, name: &str) -> Result<()> {
        self.import(&image.seal()?, name)
    }

    /// The variables that point podman at the settings in `folder`.
    pub fn podman_environment(folder: &Path) -> [(&'static str, OsString); 2] {
        [
            ("CONTAINERS_CONF", folder.join("containers.conf").into()),
            ("CONTAINERS_STORAGE_CONF", folder.join("storage.conf").into()),
        ]
    }

    pub fn podman(folder: &Path) -> Command {
        let mut command = Command::new("podman");
        command.envs(Self::podman_environment(folder));
        command
    }

    /// A file per loaded image, in a folder that vanishes with the store. A cluster that the user
    /// brought has none.
    fn markers(&self) -> Option<PathBuf> {
        match self {
            Self::Cluster(cluster) => {
                cluster.script.as_ref().map(|_| cluster.kubeconfig.with_file_name("test-images"))
            }
            Self::Podman(folder) => Some(folder.join("test-images")),
        }
    }

    fn import(&self, image: &Sealed, name: &str) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let archive = folder.path().join("image.tar");
        image.save(name, &archive)?;
        match self {
            Self::Podman(folder) => {
                Self::podman(folder).args(["load", "--input"]).arg(archive).read()
            }
            Self::Cluster(Cluster { script: Some(script), .. }) => {
                Command::new(script).arg("load").arg(archive).read()
            }
            Self::Cluster(_) => {
                let text = std::env::var(settings::LOAD_IMAGE).with_context(|| {
                    format!(
                        "set {} to shell text that loads the image archive \"$1\"",
                        settings::LOAD_IMAGE
                    )
                })?;
                Command::new("sh").args(["-ec", &text, "sh"]).arg(archive).read()
            }
        }
        .map(drop)
    }

    fn remove_stale(&self, markers: &Path) -> Result<()> {
        for marker in fs::read_dir(markers)? {
            let marker = marker?;
            let unused_for = marker.metadata()?.modified()?.elapsed().unwrap_or_default();
            if unused_for > KEPT_UNUSED && File::open(marker.path())?.try_lock().is_ok() {
                fs::remove_file(marker.path())?;
                let name = format!("{REPOSITORY}:{}", marker.file_name().display());
                if let Err(error) = self.remove(&name) {
                    eprintln!("a stale test image stays: {error:#}");
                }
            }
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> Result<()> {
        match self {
            Self::Podman(folder) => Self::podman(folder).args(["rmi", name]).read().map(drop),
            Self::Cluster(Cluster { script: Some(script), .. }) => {
                Command::new(script).args(["unload", name]).read().map(drop)
            }
            Self::Cluster(_) => Ok(()),
        }
    }
}
