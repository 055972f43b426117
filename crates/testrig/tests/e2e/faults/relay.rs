//! A SOCKS 5 proxy on loopback that leads only to the test cluster.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

pub struct Relay(Arc<Mutex<Vec<TcpStream>>>);

impl Relay {
    /// Enters itself in `cluster`, a part of a kubeconfig.
    pub fn start(cluster: &mut Value) -> Self {
        let server = cluster["server"].as_str().unwrap().trim_start_matches("https://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        cluster["proxy-url"] = format!("socks5://{}", listener.local_addr().unwrap()).into();
        let clients = Arc::new(Mutex::new(Vec::new()));
        let relay = Self(clients.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                clients.lock().unwrap().push(client.try_clone().unwrap());
                let server = server.clone();
                thread::spawn(move || serve(client, &server));
            }
        });
        relay
    }

    /// Breaks every connection so far, and says how many there were.
    pub fn cut(&self) -> usize {
        self.0.lock().unwrap().drain(..).map(|client| drop(client.shutdown(Shutdown::Both))).count()
    }
}

fn serve(client: TcpStream, server: &str) -> io::Result<()> {
    let read = |length: u8| {
        let mut bytes = vec![0; length.into()];
        (&client).read_exact(&mut bytes).map(|()| bytes)
    };
    read(read(2)?[1])?;
    (&client).write_all(&[5, 0])?;
    let address_length = match read(4)?[3] {
        1 => 4,
        3 => read(1)?[0],
        _ => 16,
    };
    read(address_length + 2)?;
    let server = TcpStream::connect(server)?;
    (&client).write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(&client, &server));
        pass(&server, &client)
    })
}
