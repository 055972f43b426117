//! Serves the driver's first stream over a forwarded port, which spares the node an `exec`.
//!
//! The port is open on loopback only, and closes as the step starts.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::Duration;

use tokio::net::TcpListener;

use super::{Flag, stream};

/// Above the ports that Linux picks by itself.
pub const PORT: u16 = 61847;
/// How long either end waits for the other's first word.
pub const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const GO_POLL: Duration = Duration::from_millis(200);

pub(super) struct Listener {
    socket: TcpListener,
    /// A driver says this first and hears it back, so neither takes a stranger for the other.
    greeting: String,
}

impl Listener {
    pub async fn bind(greeting: String) -> io::Result<Self> {
        Ok(Self { socket: TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)).await?, greeting })
    }

    /// Serves one connection. If that fails, the driver comes back by `exec`.
    pub async fn serve(self, artifact_limit: u64) -> io::Result<()> {
        let Self { socket, greeting } = self;
        let connection = tokio::select! {
            accepted = socket.accept() => accepted?.0.into_std()?,
            () = Flag::Go.raised(GO_POLL) => return Ok(()),
        };
        drop(socket);
        std::thread::spawn(move || {
            let _ = greet(&connection, &greeting).and_then(|()| {
                let start = stream::Args::from_the_start(artifact_limit);
                let other_end = connection.try_clone()?;
                let hang_up = move || drop(other_end.shutdown(Shutdown::Both));
                stream::stream(&start, connection.try_clone()?, &connection, hang_up)
            });
            connection.shutdown(Shutdown::Both)
        });
        Ok(())
    }
}

fn greet(mut connection: &TcpStream, greeting: &str) -> io::Result<()> {
    connection.set_nonblocking(false)?;
    connection.set_nodelay(true)?;
    connection.set_read_timeout(Some(GREETING_PATIENCE))?;
    let mut heard = vec![0; greeting.len()];
    connection.read_exact(&mut heard)?;
    if heard != greeting.as_bytes() {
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
        for (said, answer) in [("job-a", "job-a"), ("job-b", ""), ("job", "")] {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let mut driver = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            driver.write_all(said.as_bytes()).unwrap();
            driver.shutdown(Shutdown::Write).unwrap();
            assert_eq!(greet(&listener.accept().unwrap().0, "job-a").is_ok(), !answer.is_empty());
            assert_eq!(io::read_to_string(driver).unwrap(), answer);
        }
    }
}
