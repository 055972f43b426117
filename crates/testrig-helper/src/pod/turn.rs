//! A *warm* pod is started before its step's turn, and has nothing of the step's until then.
//!
//! Its first stream begins with pieces from the driver: empty ones, which say that the driver is
//! alive, and then the [`Turn`]. If they stop coming, the pod ends.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::{Flag, INPUTS, SUBCOMMAND, bell};

/// The pod's answer, once it is no longer warm but the step's.
pub const TURN_TAKEN: u8 = b't';
/// How long a warm pod outlives the last sign of its driver.
pub const WARM_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);

/// What the step's container is to become, as the Job of a pod that is not warm would say it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub command: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// By their paths in the folder of inputs.
    pub files: Vec<(String, Vec<u8>)>,
}

/// What follows `testrig` in the command of a warm pod's step container.
pub fn await_arguments() -> Vec<String> {
    vec![SUBCOMMAND.into(), "await".into()]
}

/// It may have secrets, and the volume of inputs is in memory.
fn note_in(inputs: &Path) -> PathBuf {
    inputs.join(".turn")
}

/// The collector's part.
pub(super) fn take(orders: &mut impl Read, answers: &mut impl Write) -> io::Result<()> {
    let alive = || drop(Flag::Attended.raise());
    let taken = receive(orders, INPUTS.as_ref(), alive).and_then(|()| {
        if Flag::Released.is_raised() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Flag::Turn.raise()?;
        answers.write_all(&[TURN_TAKEN])?;
        answers.flush()
    });
    taken.inspect_err(|_| drop(Flag::Released.raise()))
}

fn receive(orders: &mut impl Read, inputs: &Path, alive: impl Fn()) -> io::Result<()> {
    let mut length = [0; 4];
    while length == [0; 4] {
        alive();
        orders.read_exact(&mut length)?;
    }
    let mut text = Vec::new();
    orders.take(u32::from_be_bytes(length).into()).read_to_end(&mut text)?;
    let mut turn: Turn = serde_json::from_slice(&text)?;
    for (name, bytes) in std::mem::take(&mut turn.files) {
        let path = inputs.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, bytes)?;
    }
    fs::write(note_in(inputs), serde_json::to_vec(&turn)?)
}

/// The part of the step's container. It returns only if the turn never comes.
pub(super) async fn wait() -> io::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => {}
        () = bell::until_any(&[Flag::Turn, Flag::Released], POLL) => {}
    }
    if !Flag::Turn.is_raised() {
        return Ok(ExitCode::SUCCESS);
    }
    let turn: Turn = serde_json::from_slice(&fs::read(note_in(INPUTS.as_ref()))?)?;
    let (program, arguments) = turn.command.split_first().ok_or(io::ErrorKind::InvalidData)?;
    Err(Command::new(program).args(arguments).envs(turn.variables).exec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::freight::piece;

    #[test]
    fn only_a_whole_turn_is_taken_and_what_follows_it_is_left_unread() {
        let files = vec![("secrets/a/b".into(), vec![0, 255])];
        let turn = Turn { command: vec!["true".into()], files, ..Turn::default() };
        let stream = [piece(b""), piece(&serde_json::to_vec(&turn).unwrap())].concat();
        let inputs = tempfile::tempdir().unwrap();
        for length in 0..stream.len() {
            assert!(receive(&mut &stream[..length], inputs.path(), || {}).is_err(), "{length}");
        }
        assert_eq!(fs::read_dir(inputs.path()).unwrap().count(), 0);

        let stream = [&stream[..], b"g"].concat();
        let mut rest = &stream[..];
        receive(&mut rest, inputs.path(), || {}).unwrap();
        assert_eq!(rest, b"g");
        assert_eq!(fs::read(inputs.path().join("secrets/a/b")).unwrap(), [0, 255]);
    }
}
