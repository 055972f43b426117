//! Health probes and Prometheus metrics. Nothing here tells of any one object.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use testrig_core::outcome::{Action, Status};
use tokio::net::TcpListener;

const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Default)]
pub struct Monitor {
    registry: Registry,
    ready: AtomicBool,
    pub leader: Gauge,
    pub objects: Gauge,
    pub running: Gauge,
    pub failed_writes: Counter,
    steps: Family<[(&'static str, String); 2], Counter>,
}

impl Monitor {
    pub fn new() -> Self {
        let mut it = Self::default();
        let registry = it.registry.sub_registry_with_prefix("testrig");
        registry.register("leader", "Whether this replica has the lease", it.leader.clone());
        registry.register("objects", "Tests and Resources", it.objects.clone());
        registry.register("steps_running", "Steps in progress", it.running.clone());
        registry.register("steps", "Steps that have ended", it.steps.clone());
        registry.register("failed_writes", "Failed updates of objects", it.failed_writes.clone());
        it
    }

    pub fn set_ready(&self) {
        self.ready.store(true, Ordering::Relaxed);
    }

    pub fn count_step(&self, action: Action, status: Status) {
        let labels = [("action", action.to_string()), ("status", status.to_string())];
        self.steps.get_or_create(&labels).inc();
    }

    fn answer(&self, path: &str) -> Response<Full<Bytes>> {
        let mut response = Response::default();
        match path {
            "/healthz" => {}
            "/readyz" if self.ready.load(Ordering::Relaxed) => {}
            "/readyz" => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
            "/metrics" => {
                let mut text = String::new();
                let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
                *response.body_mut() = text.into();
            }
            _ => *response.status_mut() = StatusCode::NOT_FOUND,
        }
        response
    }
}

/// Serves in the background from here on.
pub async fn listen(address: SocketAddr, monitor: Arc<Monitor>) -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("serving probes and metrics on {}", listener.local_addr()?);
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(testrig_kube::requests::RETRY_PAUSE).await;
                continue;
            };
            let monitor = monitor.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(monitor.answer(request.uri().path())))
            });
            let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            tokio::spawn(tokio::time::timeout(CONNECTION_LIMIT, connection));
        }
    });
    Ok(())
}
