use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Shared,
    /// For whoever restarts a component, alters the node or measures time.
    Exclusive,
}

/// A readers-writer lock on the cluster, across processes.
///
/// A thread that holds it may take it again, but not go from shared to exclusive.
pub struct ClusterLock(Rc<Held>);

struct Held {
    path: PathBuf,
    access: Access,
    _file: File,
}

thread_local! {
    static HELD: RefCell<Weak<Held>> = const { RefCell::new(Weak::new()) };
}

impl ClusterLock {
    pub(crate) fn acquire(path: &Path, access: Access) -> Result<Self> {
        // Queueing again behind a waiting writer would deadlock.
        if let Some(held) = HELD.with_borrow(Weak::upgrade).filter(|held| held.path == path) {
            ensure!(
                access == Access::Shared || held.access == Access::Exclusive,
                "this thread already shares the cluster; make the exclusive rig first"
            );
            return Ok(Self(held));
        }
        // A writer waits inside the turnstile, so that later readers cannot starve it.
        let turnstile = open(&path.with_extension("turnstile"))?;
        turnstile.lock()?;
        let file = open(path)?;
        match access {
            Access::Shared => file.lock_shared()?,
            Access::Exclusive => file.lock()?,
        }
        let held = Rc::new(Held { path: path.to_owned(), access, _file: file });
        HELD.set(Rc::downgrade(&held));
        Ok(Self(held))
    }

    pub fn access(&self) -> Access {
        self.0.access
    }
}

pub(crate) fn open(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::thread;

    use super::*;

    #[test]
    fn a_waiting_writer_goes_before_later_readers() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cluster.lock");
        let order = Mutex::new(Vec::new());
        let take_turn = |access| {
            let _lock = ClusterLock::acquire(&path, access).unwrap();
            order.lock().unwrap().push(access);
        };
        thread::scope(|scope| {
            let _first = ClusterLock::acquire(&path, Access::Shared).unwrap();
            scope.spawn(|| take_turn(Access::Exclusive));
            crate::wait_until("the writer to queue", || {
                open(&path.with_extension("turnstile")).unwrap().try_lock().is_err()
            });
            scope.spawn(|| take_turn(Access::Shared));
            let _again = ClusterLock::acquire(&path, Access::Shared).unwrap();
            assert!(ClusterLock::acquire(&path, Access::Exclusive).is_err());
            assert!(order.lock().unwrap().is_empty());
        });
        assert_eq!(*order.lock().unwrap(), [Access::Exclusive, Access::Shared]);
    }
}
