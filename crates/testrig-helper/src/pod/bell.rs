//! Wakes another process of the pod, so that it need not wait until it next looks.
//!
//! Everything is also found by looking, so a volume that cannot have sockets only costs time.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Flag, SHARED};

/// Whose bell it is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Bell {
    Step,
    Stream,
}

impl Bell {
    fn path(self) -> PathBuf {
        Path::new(SHARED).join(format!(".{self:?}Bell"))
    }

    /// Takes it from whoever had it before.
    pub fn hang(self) -> io::Result<UnixDatagram> {
        let _ = fs::remove_file(self.path());
        let socket = UnixDatagram::bind(self.path())?;
        // The containers may be of different users.
        fs::set_permissions(self.path(), Permissions::from_mode(0o666))?;
        Ok(socket)
    }

    pub fn ring(self) {
        let _ = UnixDatagram::unbound().and_then(|socket| {
            socket.set_nonblocking(true)?;
            socket.send_to(&[0], self.path())
        });
    }
}

/// Completes when one of the `flags` is up. For the first process of the step's container.
pub(super) async fn until_any(flags: &[Flag], interval: Duration) {
    let bell = Bell::Step.hang().and_then(|socket| {
        socket.set_nonblocking(true)?;
        tokio::net::UnixDatagram::from_std(socket)
    });
    while !flags.iter().any(|flag| flag.is_raised()) {
        match &bell {
            Ok(bell) => drop(tokio::time::timeout(interval, bell.recv(&mut [0])).await),
            Err(_) => tokio::time::sleep(interval).await,
        }
    }
}
