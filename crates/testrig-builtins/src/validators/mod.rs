//! The built-in validators, which run in testrig's image as `testrig validator NAME`.
//!
//! A validator prints its evidence and returns a verdict. An error is a failure unless it is
//! [`Inconclusive`], and never a skip.

mod accelerator_metrics;
mod check_nvidia_smi;
mod context;
mod dra;
mod dra_support;
mod driver_runtime_management;
mod expected_resources;
mod gang_scheduling;
mod gke_gpu_nics;
mod gpu_operator;
mod gpu_operator_health;
mod gpu_operator_version;
mod gpu_pod;
mod health_check;
mod network_throughput;
mod nodes_ready;
mod operator_health;
mod pod_networking;
mod pod_startup_latency;
mod rollout;
mod secure_accelerator_access;
mod workload_sandboxing;
mod workloads;

use anyhow::{Result, bail};
use testrig_core::outcome::{Status, Verdict};
use testrig_report::text;
use testrig_validation::contract::{INCONCLUSIVE_EXIT_CODE, TERMINATION_LOG};
use tokio::signal::unix::{SignalKind, signal};

use context::Context;

/// The platform kept a validator from looking, so nothing is known of what it checks.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Inconclusive(String);

/// Runs one validator as its container's process, and returns the exit code.
pub async fn main(name: &str) -> u8 {
    let verdict = run(name).await.unwrap_or_else(|error| match error.is::<Inconclusive>() {
        true => Verdict::other(format!("{error:#}")),
        false => Verdict::failed(format!("{error:#}")),
    });
    if !verdict.message.is_empty() {
        println!("{}", verdict.message);
        // Outside a pod there is no such file, and none should be made.
        if std::path::Path::new(TERMINATION_LOG).exists()
            && let Err(error) = std::fs::write(TERMINATION_LOG, &verdict.message)
        {
            eprintln!("cannot write {TERMINATION_LOG}: {error}");
        }
    }
    match verdict.status {
        Status::Passed => 0,
        Status::Skipped => 2,
        Status::Failed => 1,
        Status::Other => INCONCLUSIVE_EXIT_CODE,
    }
}

async fn run(name: &str) -> Result<Verdict> {
    let mut terminate = signal(SignalKind::terminate())?;
    let context = Context::from_environment().await?;
    let verdict = tokio::select! {
        verdict = check(name, &context) => verdict,
        _ = terminate.recv() => Ok(Verdict::other("Stopped by SIGTERM before it had a result")),
    };
    context.workloads.remove_all().await;
    verdict
}

async fn check(name: &str, context: &Context) -> Result<Verdict> {
    match name {
        "nodes-ready" => nodes_ready::check(context).await,
        "expected-resources" => expected_resources::check(context).await,
        "operator-health" => operator_health::check(context).await,
        "gpu-operator-version" => gpu_operator_version::check(context).await,
        "check-nvidia-smi" => check_nvidia_smi::check(context).await,
        "gke-gpu-nic-networks" => gke_gpu_nics::check_networks(context).await,
        "gke-gpu-nic-topology" => gke_gpu_nics::check_topology(context).await,
        "pod-networking" => pod_networking::check(context).await,
        "dra-support" => dra_support::check(context).await,
        "gang-scheduling" => gang_scheduling::check(context).await,
        "accelerator-metrics" => accelerator_metrics::check(context).await,
        "secure-accelerator-access" => secure_accelerator_access::check(context).await,
        "driver-runtime-management" => driver_runtime_management::check(context).await,
        "workload-sandboxing" => workload_sandboxing::check(context).await,
        "gpu-operator-health" => gpu_operator_health::check(context).await,
        "platform-health" => expected_resources::check_without_asserts(context).await,
        "pod-startup-latency" => pod_startup_latency::check(context).await,
        "network-throughput" => network_throughput::check(context).await,
        _ => bail!("There is no built-in validator named `{name}`"),
    }
}

/// Passes if there is no fault.
fn verdict_from(faults: &[String], advice: &str) -> Verdict {
    if faults.is_empty() { Verdict::passed() } else { Verdict::failed(summarize(faults, advice)) }
}

/// Of a message's parts. A termination message loses its start beyond a few thousand bytes.
const BYTES_EACH: usize = 500;

/// Names the first few faults, and says what to do.
fn summarize(faults: &[String], advice: &str) -> String {
    const SHOWN: usize = 5;
    let shown = faults.iter().take(SHOWN).map(|fault| text::one_line(fault, BYTES_EACH));
    let mut message = Vec::from_iter(shown).join("; ");
    if faults.len() > SHOWN {
        message += &format!("; and {} more", faults.len() - SHOWN);
    }
    format!("{message}. {advice}")
}

/// Adds to a verdict's message what it does not cover, each as `NAME (why)`.
fn mention_left_out(mut verdict: Verdict, left_out: &[String]) -> Verdict {
    if !left_out.is_empty() {
        let separator = if verdict.message.is_empty() { "" } else { ". " };
        verdict.message +=
            &format!("{separator}Left out: {}", summarize(left_out, "See the output"));
    }
    verdict
}

/// The first failure, else the first skip, such as a warning, else the first pass.
fn worst(verdicts: Vec<Verdict>) -> Option<Verdict> {
    verdicts.into_iter().min_by_key(|verdict| match verdict.status {
        Status::Failed | Status::Other => 0,
        Status::Skipped => 1,
        Status::Passed => 2,
    })
}

/// What is so of one object: in good order, or a fault.
type Finding = Result<String, String>;

/// Prints one line of evidence, and keeps it if it is a fault.
fn note(faults: &mut Vec<String>, subject: &str, finding: Finding) {
    let (Ok(text) | Err(text)) = &finding;
    let line = format!("{subject}: {text}");
    println!("{line}");
    if finding.is_err() {
        faults.push(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_hides_no_failure_and_a_pass_no_warning() {
        let (warning, failure) = (Verdict::skipped("Warning: old"), Verdict::failed("too old"));
        assert_eq!(worst(vec![warning.clone(), failure.clone()]), Some(failure));
        assert_eq!(worst(vec![Verdict::passed(), warning.clone()]), Some(warning));
    }
}
