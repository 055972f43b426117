//! Serves the driver's first stream over a forwarded port, which spares the node an `exec`.
//!
//! The port is open on loopback only, and closes with the first stream.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::Duration;

use tokio::net::TcpListener;

use super::{Flag, stream};
use crate::freight::digest;

/// Above the ports that Linux picks by itself.
pub const PORT: u16 = 61847;
/// How long either end waits for the other's first word.
pub const GREETING_PATIENCE: Duration = Duration::from_secs(10);
/// Of what the driver of a warm pod says after the greeting.
pub const KEY_LENGTH: usize = 32;
const STREAM_POLL: Duration = Duration::from_millis(200);

pub(super) struct Listener {
    socket: TcpListener,
    /// A driver says this first and hears it back, so neither takes a stranger for the other.
    greeting: String,
    /// That of a warm pod's key.
    key_digest: Option<String>,
}

impl Listener {
    pub async fn bind(greeting: String, key_digest: Option<String>) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)).await?;
        Ok(Self { socket, greeting, key_digest })
    }

    /// Serves one connection. If that fails, the driver comes back by `exec`.
    pub async fn serve(self, artifact_limit: u64) -> io::Result<()> {
        let Self { socket, greeting, key_digest } = self;
        let connection = tokio::select! {
            accepted = socket.accept() => accepted?.0.into_std()?,
            // The driver has come by `exec`.
            () = Flag::Attended.raised(STREAM_POLL) => return Ok(()),
        };
        drop(socket);
        if Flag::Attended.is_raised() {
            return Ok(());
        }
        std::thread::spawn(move || {
            let _ = greet(&connection, &greeting, key_digest.as_deref()).and_then(|()| {
                let start = stream::Args::from_the_start(artifact_limit, key_digest.is_some());
                let other_end = connection.try_clone()?;
                let hang_up = move || drop(other_end.shutdown(Shutdown::Both));
                stream::stream(&start, connection.try_clone()?, &connection, hang_up)
            });
            connection.shutdown(Shutdown::Both)
        });
        Ok(())
    }
}

fn greet(mut connection: &TcpStream, greeting: &str, key_digest: Option<&str>) -> io::Result<()> {
    connection.set_nonblocking(false)?;
    connection.set_nodelay(true)?;
    connection.set_read_timeout(Some(GREETING_PATIENCE))?;
    let mut heard = vec![0; greeting.len()];
    connection.read_exact(&mut heard)?;
    let mut key = vec![0; key_digest.map_or(0, |_| KEY_LENGTH)];
    connection.read_exact(&mut key)?;
    if heard != greeting.as_bytes() || key_digest.is_some_and(|it| it != digest(&key)) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    connection.set_read_timeout(None)?;
    connection.write_all(&heard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_driver_of_this_job_is_answered() {
        let [key, other] = ["k", "x"].map(|it| it.repeat(KEY_LENGTH));
        let warm = Some(digest(key.as_bytes()));
        for (said, key_digest, answer) in [
            ("job-a", &None, "job-a"),
            ("job-b", &None, ""),
            ("job", &None, ""),
            (&format!("job-a{key}"), &warm, "job-a"),
            (&format!("job-a{other}"), &warm, ""),
            ("job-a", &warm, ""),
        ] {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let mut driver = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            driver.write_all(said.as_bytes()).unwrap();
            driver.shutdown(Shutdown::Write).unwrap();
            let greeted = greet(&listener.accept().unwrap().0, "job-a", key_digest.as_deref());
            assert_eq!(greeted.is_ok(), !answer.is_empty());
            assert_eq!(io::read_to_string(driver).unwrap(), answer);
        }
    }
}
