//! `accelerator-metrics`: the DCGM exporter reports each GPU's load and memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use regex::Regex;
use testrig_core::outcome::Verdict;
use tokio::time::{Instant, sleep};

use super::context::optional;
use super::{Context, gpu_operator, note, verdict_from};

const URL_VARIABLE: &str = "TESTRIG_METRICS_URL";
const REQUIRED: [&str; 2] = ["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"];
const NOTED: [&str; 2] = ["DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_POWER_USAGE"];
/// A new pod takes a moment to be known to the network's policies.
const SETTLING: Duration = Duration::from_secs(30);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let namespace = gpu_operator::namespace(context).unwrap_or(gpu_operator::NAME);
    let usual = format!("http://{}.{namespace}.svc:9400/metrics", gpu_operator::EXPORTER);
    let url = optional(URL_VARIABLE).unwrap_or(usual);
    let give_up = Instant::now() + SETTLING.min(context.workloads.time_left() / 3);
    let page = loop {
        match fetch(url.clone()).await {
            Err(_) if Instant::now() < give_up => sleep(Duration::from_millis(500)).await,
            page => break page.with_context(|| format!("Cannot read {url}"))?,
        }
    };

    let devices = metrics_by_device(&page)?;
    ensure!(!devices.is_empty(), "{url} has no metric of any GPU. See the exporter's log");
    let mut faults = Vec::new();
    for (device, metrics) in &devices {
        let lacking = |names: [&str; 2]| {
            Vec::from_iter(names.into_iter().filter(|it| !metrics.contains(it))).join(" or ")
        };
        let finding = match (lacking(REQUIRED).as_str(), lacking(NOTED).as_str()) {
            ("", "") => Ok("load, memory, temperature and power".into()),
            ("", noted) => Ok(format!("load and memory, but no {noted}")),
            (required, _) => Err(format!("no {required}")),
        };
        note(&mut faults, &format!("GPU {device}"), finding);
    }
    Ok(verdict_from(&faults, "Add it to the exporter's list of counters"))
}

async fn fetch(url: String) -> Result<String> {
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(REQUEST_TIMEOUT));
    let agent = config.max_redirects(0).build().new_agent();
    ensure!(url.starts_with("http://"), "only http:// is supported");
    Ok(tokio::task::spawn_blocking(move || agent.get(&url).call()?.body_mut().read_to_string())
        .await??)
}

/// From Prometheus's text format. A sample whose value is no number does not count.
fn metrics_by_device(page: &str) -> Result<BTreeMap<&str, BTreeSet<&str>>> {
    let sample = Regex::new(r"^(DCGM_\w+)(\{.*\})\s+(\S+)")?;
    let identity = |label| Regex::new(&format!(r#"[{{,]\s*{label}="([^"]+)""#));
    let identities = [identity("UUID")?, identity("gpu")?, identity("pci_bus_id")?];
    let mut devices = BTreeMap::<_, BTreeSet<_>>::new();
    for found in page.lines().filter_map(|line| sample.captures(line)) {
        let (_, [name, labels, value]) = found.extract();
        let Some(device) = identities.iter().find_map(|it| it.captures(labels)?.get(1)) else {
            continue;
        };
        let is_measured = value.parse().is_ok_and(f64::is_finite);
        devices.entry(device.as_str()).or_default().extend(is_measured.then_some(name));
    }
    Ok(devices)
}
