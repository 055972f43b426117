//! A real API server with nothing around it, for agents that add Nodes and kinds. In the shared
//! cluster, those would disturb the other tests.

use std::net::TcpListener;
use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use testrig_testkit::{CommandExt, Rig, wait_until};

use super::front::{self, proxy};
use super::server::Server;
use super::stand_ins::helper;

struct Running {
    proxy: Server,
    _others: [Server; 2],
}

static RUNNING: LazyLock<Mutex<Running>> = LazyLock::new(|| Mutex::new(start()));

fn start() -> Running {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("api-server");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let path = |name: &str| folder.join(name).display().to_string();
    Command::new("openssl").args(["genrsa", "-out", &path("key"), "2048"]).read().unwrap();
    std::fs::write(path("tokens"), "token,admin,1,system:masters\n").unwrap();
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [store, peers, port] = listeners.map(|it| it.local_addr().unwrap().port());
    let [store, peers] = [store, peers].map(|port| format!("http://127.0.0.1:{port}"));
    let etcd = [
        "etcd".to_owned(),
        format!("--data-dir={}", path("etcd")),
        format!("--listen-client-urls={store}"),
        format!("--advertise-client-urls={store}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--initial-cluster=default={peers}"),
    ];
    let api = [
        "kube-apiserver".to_owned(),
        format!("--etcd-servers={store}"),
        format!("--secure-port={port}"),
        format!("--cert-dir={}", path("certificates")),
        format!("--token-auth-file={}", path("tokens")),
        format!("--service-account-key-file={}", path("key")),
        format!("--service-account-signing-key-file={}", path("key")),
        "--service-account-issuer=tests".into(),
        "--bind-address=127.0.0.1".into(),
        "--advertise-address=127.0.0.1".into(),
        "--endpoint-reconciler-type=none".into(),
        "--service-cluster-ip-range=10.96.0.0/16".into(),
        "--enable-priority-and-fairness=false".into(),
        "--watch-cache=false".into(),
    ];
    let others =
        [Server::start(&etcd, "ready to serve client"), Server::start(&api, "Serving securely")];
    let access = [
        format!("--server=https://127.0.0.1:{port}"),
        format!("--certificate-authority={}", path("certificates/apiserver.crt")),
        "--token=token".into(),
        "--kubeconfig=/dev/null".into(),
    ];
    wait_until("the API server", || {
        Command::new("kubectl").args(&access).args(["get", "--raw=/readyz"]).read().is_ok()
    });
    Running { proxy: proxy(&access), _others: others }
}

/// One test's turn at it.
pub struct ApiServer {
    /// As base64. The stand-ins hand out the same one.
    pub kubeconfig: String,
    _turn: MutexGuard<'static, Running>,
}

impl ApiServer {
    /// Empty, but for what makes it a management cluster of EKS Anywhere.
    pub fn lease(rig: &mut Rig) -> Self {
        let turn = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        rig.set_env("API", &turn.proxy.address);
        helper(rig, "cluster").arg("reset").read().unwrap();
        Self { kubeconfig: front::open(rig, &turn.proxy), _turn: turn }
    }
}

/// The objects of a kind that `cluster.py` knows, or at a path.
#[track_caller]
pub fn objects(rig: &Rig, kind: &str) -> Value {
    serde_json::from_str(&helper(rig, "cluster").args(["get", kind]).read().unwrap()).unwrap()
}

/// A line for each object, of every kind that agents and stand-ins make.
pub fn holdings(rig: &Rig) -> Vec<String> {
    let mut lines = Vec::from_iter(
        helper(rig, "cluster").arg("holdings").read().unwrap().lines().map(String::from),
    );
    lines.sort();
    lines
}
