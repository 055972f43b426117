//! Fills the volumes that the step's container shares, before the step starts.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};

use super::{Flag, INITIAL_OUTPUTS, INPUTS, INSTALLED, receive, workspace};

use crate::freight::Owner;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A file for the folder of inputs, as NAME=TEXT.
    #[arg(long)]
    input: Vec<String>,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    preparation: Args,
    #[command(flatten)]
    freight: receive::Args,
}

/// The init container. It also unpacks the freight of a step that has no wrapper to do so.
pub(super) async fn install(args: InstallArgs) -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    prepare(&args.preparation, true)?;
    tokio::select! {
        unpacked = args.freight.unpack(Owner::Anyone) => unpacked.map(|()| ExitCode::SUCCESS),
        _ = terminate.recv() => Ok(ExitCode::FAILURE),
    }
}

/// The argument that makes an input file with this `name` and `text`.
pub fn input_argument(name: &str, text: &str) -> String {
    format!("--input={name}={text}")
}

pub(super) fn prepare(args: &Args, install: bool) -> io::Result<()> {
    if Flag::Ready.is_raised() {
        return Ok(());
    }
    for (name, text) in args.input.iter().filter_map(|input| input.split_once('=')) {
        fs::write(Path::new(INPUTS).join(name), text)?;
    }
    let workspace = workspace();
    fs::create_dir(workspace.root())?;
    fs::set_permissions(workspace.root(), Permissions::from_mode(0o777))?;
    override_umask(workspace.root());
    workspace.prepare(&fs::read(Path::new(INPUTS).join(INITIAL_OUTPUTS))?)?;
    workspace.share()?;
    if install && !Path::new(INSTALLED).exists() {
        let draft = Path::new(INSTALLED).with_extension("new");
        draft.parent().map(fs::create_dir).transpose()?;
        fs::copy(std::env::current_exe()?, &draft)?;
        fs::rename(draft, INSTALLED)?;
    }
    Flag::Ready.raise()
}

/// With a default ACL of `rwx` for all, the collector can read what a step makes under
/// `umask 077`. Not every file system has ACLs; the wrapper also opens files up afterwards.
fn override_umask(folder: &Path) {
    #[cfg(target_os = "linux")]
    {
        const VERSION: [u8; 4] = 2u32.to_le_bytes();
        let entry = |tag: u8| [tag, 0, 0o7, 0, 0xff, 0xff, 0xff, 0xff];
        let (owner, group, other) = (entry(0x01), entry(0x04), entry(0x20));
        let acl = [&VERSION[..], &owner, &group, &other].concat();
        let flags = rustix::fs::XattrFlags::empty();
        let _ = rustix::fs::setxattr(folder, "system.posix_acl_default", &acl, flags);
    }
}
