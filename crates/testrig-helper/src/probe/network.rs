//! What runs in the pods that validators start: `testrig probe`.
//!
//! A client sends any number of bytes and closes its side. The server answers with its host name
//! and the count, which proves who was reached and how much arrived.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

pub const PORT: u16 = 8080;
pub const STREAMS: usize = 4;
const SENDING: Duration = Duration::from_secs(2);
const BLOCK: usize = 256 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub bytes: u64,
    pub seconds: f64,
}

/// Answers clients until the pod is deleted.
pub fn serve() -> Result<()> {
    // The first takes both IP families, and fails where the kernel has no IPv6.
    let listener =
        TcpListener::bind(("::", PORT)).or_else(|_| TcpListener::bind(("0.0.0.0", PORT)))?;
    let name = std::env::var("HOSTNAME").context("HOSTNAME is not set")?;
    for stream in listener.incoming().flatten() {
        let name = name.clone();
        thread::spawn(move || answer(&stream, &name));
    }
    Ok(())
}

fn answer(mut stream: &TcpStream, name: &str) -> io::Result<()> {
    let received = io::copy(&mut BufReader::with_capacity(BLOCK, stream), &mut io::sink())?;
    write!(stream, "{name} {received}")
}

/// Prints a JSON list with, for each host, null or why `server` was not reached there.
pub fn reach(server: &str, hosts: &[String], patience: Duration) -> Result<()> {
    let results = in_parallel(hosts, |host| keep_trying(host, server, patience))?;
    let errors: Vec<_> =
        results.iter().map(|r| r.as_ref().err().map(|e| format!("{e:#}"))).collect();
    println!("{}", serde_json::to_string(&errors)?);
    Ok(())
}

/// Sends to `server` as fast as it can, and prints a [`Transfer`].
pub fn send(server: &str, host: &str) -> Result<()> {
    keep_trying(host, server, Duration::from_secs(10))?;
    let start = Instant::now();
    let counts = in_parallel(&[host; STREAMS], |host| exchange(host, server, SENDING))?;
    let seconds = start.elapsed().as_secs_f64();
    let bytes = counts.into_iter().sum::<Result<u64>>()?;
    println!("{}", serde_json::to_string(&Transfer { bytes, seconds })?);
    Ok(())
}

fn in_parallel<I: Sync, O: Send>(items: &[I], work: impl Fn(&I) -> O + Sync) -> Result<Vec<O>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|t| t.join().map_err(|_| anyhow!("a thread panicked"))).collect()
    })
}

fn keep_trying(host: &str, server: &str, patience: Duration) -> Result<()> {
    let start = Instant::now();
    loop {
        match exchange(host, server, Duration::ZERO) {
            Err(_) if start.elapsed() < patience => thread::sleep(Duration::from_millis(200)),
            result => return result.map(drop),
        }
    }
}

/// Sends for `duration`, and returns how many bytes the server says arrived.
fn exchange(host: &str, server: &str, duration: Duration) -> Result<u64> {
    let mut addresses = (host, PORT).to_socket_addrs().context("the name does not resolve")?;
    let address = addresses.next().context("the name has no address")?;
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(2))
        .with_context(|| format!("cannot connect to {address}"))?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.set_write_timeout(Some(Duration::from_secs(10)))?;

    let block = vec![0; BLOCK];
    let start = Instant::now();
    while start.elapsed() < duration {
        stream.write_all(&block).context("the connection broke")?;
    }
    stream.shutdown(Shutdown::Write)?;
    let mut reply = String::new();
    stream.take(1024).read_to_string(&mut reply).context("no answer")?;
    match reply.split_once(' ') {
        Some((name, count)) if name == server => Ok(count.parse()?),
        _ => bail!("something other than the server answered: {reply:?}"),
    }
}
