//! API requests per step, as the API server's audit log counts them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testrig_testkit::{Backend, Rig};

use super::Bench;
use super::measure::{self, Sample};
use super::suites::{self, Shape};
use super::table::Row;

const MAX_PER_STEP: f64 = 8.0;
/// What a run needs once is spread over more steps in the larger one, so only growth counts.
const MAX_GROWTH: f64 = 1.05;
const KUBECONFIG: &str = "audited-kubeconfig";

pub fn per_step(bench: &Bench, backend: Backend) -> Result<Row> {
    let (few, many) = if bench.trial { (2, 4) } else { (10, 200) };
    let rig = bench.cluster_rig(backend)?;
    write_kubeconfig(&rig)?;
    let rounds =
        bench.each_round(|| Ok([count_requests(&rig, few)?, count_requests(&rig, many)?]))?;
    let [of_few, of_many] =
        [0, 1].map(|size| measure::median(&Vec::from_iter(rounds.iter().map(|it| it[size].0))));
    let samples = Vec::from_iter(rounds.iter().flatten().map(|(_, sample)| *sample));
    Ok(Row {
        workload: format!("API requests per step, {many} steps, `--on {}`", backend.name()),
        result: format!("{of_many:.1}"),
        baseline: format!("{few} steps: {of_few:.1}"),
        ratio: Some(of_many / of_few),
        peak_mib: measure::peak_mib(&samples),
        target: format!("at most {MAX_PER_STEP} for both; a ratio of at most {MAX_GROWTH}"),
        met: of_few.max(of_many) <= MAX_PER_STEP && of_many / of_few <= MAX_GROWTH,
    })
}

/// The CLI acts as a user named after its namespace, which sets its requests apart in the log.
fn write_kubeconfig(rig: &Rig) -> Result<()> {
    let namespace = rig.namespace();
    let config =
        namespace.kubectl(&["config", "view", "--minify", "--flatten", "--output", "json"]);
    let mut config: Value = serde_json::from_str(&config)?;
    let user = &mut config["users"][0]["user"];
    user["as"] = json!(namespace.name());
    user["as-groups"] = json!(["system:masters"]);
    rig.write(KUBECONFIG, config.to_string());
    Ok(())
}

/// Returns the requests per step.
fn count_requests(rig: &Rig, steps: usize) -> Result<(f64, Sample)> {
    let path = rig.namespace().cluster().audit_log();
    let mut log = File::open(&path).context("this needs the audit log of `scripts/cluster`")?;
    log.seek(SeekFrom::End(0))?;
    let args = ["--jobs", "10", "--kubeconfig", KUBECONFIG];
    let sample = suites::tests(steps, Shape::Independent).run(rig, &args)?;

    let mut requests = Requests::default();
    requests.read(&log, rig.namespace().name())?;
    if fs::metadata(&path)?.ino() != log.metadata()?.ino() {
        // The log was rotated meanwhile.
        requests.read(&File::open(&path)?, rig.namespace().name())?;
    }
    eprintln!("  {steps} steps: {:?}", requests.by_kind);
    ensure!(requests.ids.len() >= steps, "the audit log shows fewer requests than steps");
    Ok((requests.ids.len() as f64 / steps as f64, sample))
}

#[derive(Default)]
struct Requests {
    /// A watch or an exec is logged twice, as it starts and as it ends.
    ids: BTreeSet<String>,
    by_kind: BTreeMap<String, usize>,
}

impl Requests {
    /// Counts those of the CLI, and of the controller, which is the namespace's only other client.
    fn read(&mut self, log: &File, namespace: &str) -> Result<()> {
        let controller = format!("system:serviceaccount:{namespace}:");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for line in BufReader::new(log).lines() {
            // The first and the last line may be incomplete.
            let Ok(event) = serde_json::from_str::<Value>(&line?) else { continue };
            let is_ours = event["impersonatedUser"]["username"] == namespace
                || text(&event["user"]["username"]).starts_with(&controller);
            if is_ours && self.ids.insert(text(&event["auditID"])) {
                let object = &event["objectRef"];
                let kind = [&event["verb"], &object["resource"], &object["subresource"]].map(text);
                *self.by_kind.entry(kind.join(" ").trim().to_owned()).or_default() += 1;
            }
        }
        Ok(())
    }
}
