use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use tempfile::TempDir;

use crate::process::{must, processes_with};
use crate::wait::assert_drains;
use crate::{Access, Backend, Cli, Cluster, DEFAULT_IMAGE, Image, ImageStore, Namespace, settings};

/// Inherited by every process that descends from a rig, which is how they are found.
const MARKER: &str = "TESTRIG_TEST_RIG";

/// One test's world: a working folder, a state folder, an environment with nothing ambient in it
/// and, on a cluster, a namespace. Dropping it ends its processes and removes the rest.
pub struct Rig {
    backend: Backend,
    binary: PathBuf,
    environment: BTreeMap<OsString, OsString>,
    files_made: Cell<u32>,
    namespace: Option<Namespace>,
    root: TempDir,
}

impl Rig {
    #[track_caller]
    pub fn local() -> Self {
        Self::on(Backend::Local)
    }

    /// testrig sends itself, but for a controller: sending a whole unoptimized program takes ten
    /// seconds, which only [`Self::sending`] spends.
    #[track_caller]
    pub fn on(backend: Backend) -> Self {
        Self::with_access(backend, Access::Shared, backend == Backend::Controller)
    }

    /// No image of testrig is named, on any backend.
    #[track_caller]
    pub fn sending(backend: Backend) -> Self {
        Self::with_access(backend, Access::Shared, false)
    }

    /// Its pods get testrig from an image, as with `--testrig-image`.
    #[track_caller]
    pub fn with_image(backend: Backend) -> Self {
        Self::with_access(backend, Access::Shared, true)
    }

    /// Has the cluster to itself, to stop components or alter the node.
    #[track_caller]
    pub fn exclusive(backend: Backend) -> Self {
        Self::with_access(backend, Access::Exclusive, backend == Backend::Controller)
    }

    #[track_caller]
    fn with_access(backend: Backend, access: Access, has_image: bool) -> Self {
        let cluster = (backend != Backend::Local).then(|| {
            (Namespace::create(Cluster::from_env(), access), has_image.then(settings::image))
        });
        Self::new(backend, settings::required(settings::BINARY), cluster)
    }

    /// A rig that takes nothing from the tests' variables. `cluster` is a namespace and, unless testrig
    /// is to send itself, the name of its image.
    #[track_caller]
    pub fn new(
        backend: Backend,
        binary: PathBuf,
        cluster: Option<(Namespace, Option<String>)>,
    ) -> Self {
        let root = tempfile::Builder::new().prefix("rig-").tempdir().expect("a temporary folder");
        // Servers such as PostgreSQL refuse to be root, and need to reach their files as another user.
        for (folder, mode) in
            [("", 0o755), ("work", 0o755), ("work/bin", 0o755), ("home", 0o755), ("tmp", 0o1777)]
        {
            let folder = root.path().join(folder);
            fs::create_dir_all(&folder).expect("room on disk");
            fs::set_permissions(folder, Permissions::from_mode(mode)).expect("our own folder");
        }
        let mut environment = scrubbed_environment(root.path(), &binary);
        let (namespace, image) = cluster.unzip();
        environment.extend(image.flatten().map(|image| ("TESTRIG_IMAGE".into(), image.into())));
        let rig = Self { backend, binary, environment, files_made: Cell::new(0), namespace, root };
        if backend == Backend::Controller {
            let allowed = "--allow-service-account=default,absent";
            rig.testrig(["install", allowed]).finish().assert_code(0);
        }
        rig
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    #[track_caller]
    pub fn namespace(&self) -> &Namespace {
        self.namespace.as_ref().expect("a local rig has no namespace")
    }

    /// A path in the working folder, where commands start. Its `bin` comes first on their `PATH`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(path)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.path().join("state")
    }

    /// The `TMPDIR` of commands.
    pub fn temp_dir(&self) -> PathBuf {
        self.root.path().join("tmp")
    }

    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        let written = fs::create_dir_all(path.parent().expect("a file's path"))
            .and_then(|()| fs::write(&path, content));
        must(written.with_context(|| format!("cannot write {}", path.display())));
        path
    }

    #[track_caller]
    pub fn write_executable(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write(path, content);
        fs::set_permissions(&path, Permissions::from_mode(0o755)).expect("our own file");
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        read_text(&self.path(path))
    }

    /// Sets a variable for all later commands.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.environment.insert(name.into(), value.as_ref().into());
    }

    /// Loads an image where this rig's steps run, and returns its name. Locally that is podman.
    #[track_caller]
    pub fn load(&self, image: Image) -> String {
        must(match &self.namespace {
            Some(namespace) => ImageStore::Cluster(namespace.cluster()).load(image),
            None => ImageStore::Podman(&settings::required(settings::PODMAN)).load(image),
        })
    }

    /// Any program, in the rig's folder and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// `testrig ARGS`. On a cluster, `--kubeconfig` and `-n` are added unless they are given.
    pub fn testrig(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli<'_> {
        Cli::new(self, self.namespace.as_ref()).args(args)
    }

    /// `testrig run PATH --on BACKEND --ctrf FILE`.
    pub fn run_path(&self, path: impl AsRef<Path>) -> Cli<'_> {
        self.testrig(["run"]).arg(path.as_ref()).args(["--on", self.backend.name()]).with_ctrf()
    }

    /// Writes the suite to a new file, and is then like [`Self::run_path`].
    #[track_caller]
    pub fn run(&self, suite: &str) -> Cli<'_> {
        let file = format!("suite-{}.yaml", self.next_number());
        self.write(&file, suite);
        self.run_path(file)
    }

    /// No process that this rig started is alive, and no object of a run is in its namespace.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_drains("processes", || self.processes());
        if let Some(namespace) = &self.namespace {
            namespace.assert_nothing_left();
        }
    }

    /// The live processes that descend from this rig's commands.
    pub fn processes(&self) -> Vec<crate::Process> {
        processes_with(MARKER, &self.root.path().to_string_lossy())
    }

    /// A new path outside the working folder.
    pub(crate) fn scratch_file(&self, name: &str) -> PathBuf {
        self.root.path().join(format!("{}-{name}", self.next_number()))
    }

    fn next_number(&self) -> u32 {
        self.files_made.update(|count| count + 1);
        self.files_made.get()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.processes().iter().for_each(crate::Process::kill);
    }
}

#[track_caller]
pub(crate) fn read_text(path: &Path) -> String {
    let bytes = must(fs::read(path).with_context(|| format!("cannot read {}", path.display())));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn scrubbed_environment(root: &Path, binary: &Path) -> BTreeMap<OsString, OsString> {
    let inherited_path = env::var_os("PATH").unwrap_or_default();
    let path = [root.join("work/bin"), binary.with_file_name("")]
        .into_iter()
        .chain(env::split_paths(&inherited_path));
    let mut variables = vec![
        ("PATH", env::join_paths(path).expect("no colon in a folder's name")),
        ("HOME", root.join("home").into()),
        ("TMPDIR", root.join("tmp").into()),
        ("LANG", "C.UTF-8".into()),
        (MARKER, root.into()),
        ("TESTRIG_STATE_DIR", root.join("state").into()),
        ("TESTRIG_DEFAULT_IMAGE", DEFAULT_IMAGE.into()),
        // These tools would otherwise look for a server by themselves.
        ("KUBECONFIG", root.join("no-kubeconfig").into()),
        ("DOCKER_HOST", format!("unix://{}/no-docker", root.display()).into()),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
    ];
    if let Some(folder) = settings::optional(settings::PODMAN) {
        variables.extend(ImageStore::podman_environment(&folder));
        variables.extend(env::var_os("XDG_RUNTIME_DIR").map(|folder| ("XDG_RUNTIME_DIR", folder)));
    }
    variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
