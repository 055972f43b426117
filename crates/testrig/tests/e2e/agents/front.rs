//! Relays an agent's requests to a real API server, and counts those that change something as the
//! stand-ins count their calls.

use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;
use testrig_testkit::{CommandExt, Rig};

use super::server::Server;
use super::stand_ins::helper;
use super::steps::encode;

pub const CERTIFICATE: &str = "Y2VydGlmaWNhdGU=";

/// Serves a cluster as plain HTTP on loopback.
pub fn proxy(access: &[String]) -> Server {
    let command = [&["kubectl", "proxy", "--port=0"].map(String::from), access].concat();
    Server::start(&command, "Starting to serve on ")
}

/// Gives a kubeconfig as base64, which is also left for the stand-ins.
pub fn open(rig: &Rig, proxy: &Server) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"server": format!("http://{}", listener.local_addr().unwrap()), "certificate-authority-data": CERTIFICATE});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "main", "user": "admin"}}],
        "clusters": [{"name": "other", "cluster": {}}, {"name": "main", "cluster": cluster}],
        "users": [{"name": "admin", "user": {}}],
    });
    rig.write("stand-ins/kubeconfig", kubeconfig.to_string());
    let mut karpenter = helper(rig, "cluster");
    karpenter.arg("reconcile");
    let front = Arc::new(Front {
        server: proxy.address.clone(),
        stand_ins: rig.path("stand-ins"),
        karpenter: karpenter.into(),
    });
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let front = front.clone();
            // A client that is killed breaks its connection.
            thread::spawn(move || drop(front.relay(&client)));
        }
    });
    encode(&kubeconfig.to_string())
}

struct Front {
    server: String,
    stand_ins: PathBuf,
    karpenter: Mutex<Command>,
}

impl Front {
    fn relay(&self, mut client: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(client);
        let head = Vec::from_iter(
            (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
        );
        let Some(request) = head.first() else { return Ok(()) };
        let length = head
            .iter()
            .find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut server = TcpStream::connect(&self.server)?;
        write!(server, "{}\r\nConnection: close\r\n\r\n", head.join("\r\n"))?;
        io::copy(&mut reader.take(length.unwrap_or(0)), &mut server)?;
        if request.starts_with("GET") {
            return io::copy(&mut server, &mut client).map(drop);
        }
        let mut answer = Vec::new();
        server.read_to_end(&mut answer)?;
        let concerns_karpenter = request.contains("deployments") || request.contains("nodepools");
        if concerns_karpenter && self.stand_ins.join("helm/karpenter").exists() {
            self.karpenter.lock().unwrap().read().unwrap();
        }
        if self.is_the_last()? {
            fs::write(self.stand_ins.join("paused"), "")?;
            return io::copy(&mut client, &mut io::sink()).map(drop);
        }
        client.write_all(&answer)
    }

    /// As `count_call` in `common.sh`.
    fn is_the_last(&self) -> io::Result<bool> {
        let Ok(last) = fs::read_to_string(self.stand_ins.join("stop-after")) else {
            return Ok(false);
        };
        let mut counted =
            OpenOptions::new().create(true).append(true).open(self.stand_ins.join("counted"))?;
        counted.write_all(b"\n")?;
        Ok(io::Seek::stream_position(&mut counted)?.to_string() == last)
    }
}
