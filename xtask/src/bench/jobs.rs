//! The baselines on a cluster: plain Jobs that do nothing.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testrig_testkit::{DEFAULT_IMAGE, Namespace, Rig};

use super::measure::{self, Sample};

/// Their deletion is not timed.
pub fn one_at_a_time(rig: &Rig, count: usize) -> Result<Sample> {
    let namespace = rig.namespace();
    let sample = measure::timed(rig, || {
        for index in 0..count {
            let name = format!("plain-{index}");
            namespace.kubectl(&["create", "job", &name, "--image", DEFAULT_IMAGE, "--", "true"]);
            namespace.kubectl(&["wait", "--for=condition=Complete", "--timeout=5m", "job", &name]);
        }
        Ok(())
    });
    delete_all(namespace);
    sample
}

/// Until all are Complete, and until they are also deleted.
pub fn all_at_once(rig: &Rig, count: usize) -> Result<(Sample, Sample)> {
    let job = |index| {
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": format!("plain-{index}")},
            "spec": {"template": {"spec": {
                "restartPolicy": "Never",
                "containers": [{"name": "main", "image": DEFAULT_IMAGE, "command": ["true"]}],
            }}},
        })
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": (0..count).map(job).collect::<Vec<_>>()});
    let file = rig.write("jobs.json", list.to_string());
    let namespace = rig.namespace();
    let (start, mut complete) = (Instant::now(), 0.0);
    let deleted = measure::timed(rig, || {
        namespace.kubectl(&["create", "--validate=false", "--filename", &file.to_string_lossy()]);
        wait_until_complete(namespace, count)?;
        complete = start.elapsed().as_secs_f64();
        delete_all(namespace);
        Ok(())
    })?;
    Ok((complete.into(), deleted))
}

/// One watch. `kubectl wait` takes Jobs one by one, which would flatter testrig.
fn wait_until_complete(namespace: &Namespace, count: usize) -> Result<()> {
    let format =
        r#"jsonpath={.metadata.name} {.status.conditions[?(@.type=="Complete")].status}{"\n"}"#;
    let mut command = namespace.command();
    command.args(["get", "jobs", "--watch", "--request-timeout=10m", "--output", format]);
    let mut watch = command.stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(watch.stdout.take().context("kubectl has no stdout")?).lines();
    let mut complete = BTreeSet::new();
    let all_complete = lines.map_while(Result::ok).any(|line| {
        complete.extend(line.strip_suffix(" True").map(str::to_owned));
        complete.len() == count
    });
    watch.kill()?;
    watch.wait()?;
    ensure!(all_complete, "only {} of {count} plain Jobs completed", complete.len());
    Ok(())
}

/// One request for the Jobs, and one for their pods. `kubectl delete` takes them one by one.
fn delete_all(namespace: &Namespace) {
    let name = namespace.name();
    for collection in [
        format!("/apis/batch/v1/namespaces/{name}/jobs?propagationPolicy=Background"),
        format!("/api/v1/namespaces/{name}/pods?labelSelector=job-name"),
    ] {
        namespace.kubectl(&["delete", "--raw", &collection]);
    }
    namespace.kubectl(&["wait", "--for=delete", "--timeout=5m", "pods", "--selector=job-name"]);
}
