//! Just enough of a Kubernetes API server for machines to be invited to a cluster.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub const DNS_ADDRESS: &str = "10.96.0.10";
pub const CERTIFICATE: &str = "Y2VydGlmaWNhdGU=";

pub struct ApiServer {
    pub kubeconfig: String,
    /// The method and path of each request but the reads, and its body.
    changes: Arc<Mutex<Vec<(String, Value)>>>,
}

impl ApiServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let cluster = json!({"server": server, "certificate-authority-data": CERTIFICATE});
        let kubeconfig = json!({
            "current-context": "main",
            "contexts": [{"name": "main", "context": {"cluster": "main", "user": "admin"}}],
            "clusters": [{"name": "other", "cluster": {}}, {"name": "main", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": "admin-token"}}],
        });
        let changes = Arc::<Mutex<Vec<_>>>::default();
        let log = changes.clone();
        std::thread::spawn(move || listener.incoming().for_each(|it| answer(&it.unwrap(), &log)));
        Self { kubeconfig: kubeconfig.to_string(), changes }
    }

    pub fn changes(&self) -> Vec<(String, Value)> {
        self.changes.lock().unwrap().clone()
    }
}

fn answer(mut stream: &TcpStream, changes: &Mutex<Vec<(String, Value)>>) {
    let mut reader = BufReader::new(stream);
    let head =
        Vec::from_iter((&mut reader).lines().map(Result::unwrap).take_while(|it| !it.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let request = head[0].trim_end_matches(" HTTP/1.1");

    let reply = match request.split(' ').next() {
        Some("GET") => json!({"items": [{"spec": {"clusterIP": DNS_ADDRESS}}]}),
        Some("POST") => body.clone(),
        _ => json!({"items": []}),
    };
    if !request.starts_with("GET") {
        changes.lock().unwrap().push((request.to_owned(), body));
    }
    write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{reply}").unwrap();
}
