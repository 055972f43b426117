//! The collector's own process: it prepares the shared volume and keeps the pod alive.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout};

use super::{Flag, HOLD_TIME, INITIAL_OUTPUTS, INPUTS, INSTALLED, workspace};

const POLL: Duration = Duration::from_millis(500);
const POLL_WHILE_ENDING: Duration = Duration::from_millis(50);
/// A stream that has been silent for this long is not going to finish collecting.
const UNATTENDED: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Also copy this program to the shared volume.
    #[arg(long)]
    install: bool,
    /// Wait for a driver without limit.
    #[arg(long)]
    indefinitely: bool,
}

pub(super) fn prepare(install: bool) -> io::Result<()> {
    if Flag::Ready.is_raised() {
        return Ok(());
    }
    let workspace = workspace();
    fs::create_dir(workspace.root())?;
    fs::set_permissions(workspace.root(), Permissions::from_mode(0o777))?;
    override_umask(workspace.root());
    workspace.prepare(&fs::read(Path::new(INPUTS).join(INITIAL_OUTPUTS))?)?;
    workspace.share()?;
    if install {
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

pub(super) async fn hold(args: Args) -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    prepare(args.install)?;
    let began = Instant::now();
    let unattended = || Flag::Attended.age().unwrap_or(began.elapsed());
    while timeout(POLL, terminate.recv()).await.is_err() {
        if Flag::Released.is_raised() || !args.indefinitely && unattended() > HOLD_TIME {
            return Ok(ExitCode::SUCCESS);
        }
    }
    // The pod is being taken away. Let a driver get what the step says last, also one that is
    // only now connecting.
    let told = Instant::now();
    while !Flag::Collected.is_raised() && unattended().min(told.elapsed()) < UNATTENDED {
        tokio::time::sleep(POLL_WHILE_ENDING).await;
    }
    Ok(ExitCode::SUCCESS)
}
