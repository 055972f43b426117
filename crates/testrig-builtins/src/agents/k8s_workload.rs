//! `k8s-workload`: runs images as pods of a cluster, with a case for each.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_agent::{Case, Context, Outcome, Runner};
use testrig_core::names::LABEL_LIMIT;
use testrig_validation::contract::GPU_RESOURCE;

use super::shared::aws::{Access, Aws};
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::{keep, last_lines};
use super::shared::kubernetes::{Kube, within};
use super::shared::survey::pod_line;
use super::shared::tool::{announce, log};
use super::shared::values::{Base64, Limit};
use super::shared::wait::{NO_LIMIT, Seen, until, wait_for};
use super::shared::workloads::{self, Workload};
use super::shared::{items, leftovers, unique_name};

/// Long enough for nodes that were only just launched to join, and to advertise their GPUs.
const START_LIMIT: Duration = Duration::from_mins(10);
const ACCOUNT_LIMIT: Duration = Duration::from_mins(5);
const CONTAINER: &str = "workload";
const RESULTS_DIR: &str = "/tmp/results";
const TRACE_LINES: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    kubeconfig_base64: Base64,
    tests: Vec<Workload>,
    start_timeout: Option<Limit>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        workloads::rules(given);
    }
}

#[derive(Default)]
pub struct K8sWorkload;

impl Runner for K8sWorkload {
    type Config = Checked<Config>;

    fn run(&self, Checked(config): Checked<Config>, context: &Context) -> Result<Outcome> {
        let aws = Aws::if_asked(&config.access, context)?;
        let kube = Kube::new(&config.kubeconfig_base64.0, "kubeconfigBase64", aws.as_ref())?;
        let namespace = unique_name("workload-", context, LABEL_LIMIT);
        // An attempt that was killed has left it. This also fails if the cluster cannot be reached.
        kube.remove_namespace(&namespace, context)?;
        let start_limit = config.start_timeout.map_or(START_LIMIT, |it| it.0);
        let session = Session { kube: &kube, namespace: &namespace, start_limit, context };
        let cases = session.run_all(&config.tests);

        if let Some(aws) = &aws {
            aws.begin_cleanup();
        }
        let removed = kube.remove_namespace(&namespace, context);
        leftovers::conclude(
            cases,
            removed.with_context(|| format!("the namespace {namespace} may still exist")).err(),
        )
    }
}

struct Session<'a> {
    kube: &'a Kube<'a>,
    namespace: &'a str,
    start_limit: Duration,
    context: &'a Context,
}

impl Session<'_> {
    /// One at a time, so that none waits for another's GPU.
    fn run_all(&self, tests: &[Workload]) -> Result<Vec<Case>> {
        self.kube.create_namespace(self.namespace, self.context)?;
        // Pods are refused until it exists.
        wait_for(self.context, "the default ServiceAccount", ACCOUNT_LIMIT, || {
            until(
                self.kube.get(&within(self.namespace, "serviceaccounts"), "default")?.is_some(),
                "",
            )
        })?;
        let due = (1..).zip(tests).filter(|(_, test)| self.context.should_run(&test.name));
        due.map(|(number, test)| self.run(number, test)).collect()
    }

    fn run(&self, number: u32, test: &Workload) -> Result<Case> {
        self.context.check_cancelled()?;
        announce(self.context, format!("Running {}", test.name));
        let (start, pods, name) =
            (Instant::now(), within(self.namespace, "pods"), format!("test-{number}"));
        let created = self.kube.create(&pods, &pod(&name, test))?;
        let ended = self.wait_for_end(&pods, &name);

        // Also after a cancellation. A container that never started has no log.
        let output = self.kube.log(&created, CONTAINER, false);
        if let Ok(output) = &output {
            let readable = test.name.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
            keep(self.context, &format!("{number}-{readable:.100}.log"), output)?;
        }
        let ended = ended?;
        self.kube.delete(&pods, &name)?;
        let exit_code = &ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"];
        let mut case = match ended["status"]["phase"] == "Succeeded" && exit_code == 0 {
            true => Case::passed(&test.name),
            false if ended.is_null() => Case::failed(&test.name, "its pod was deleted"),
            false => Case::failed(&test.name, pod_line(&ended)),
        };
        match output {
            Ok(output) if !case.message.is_empty() => case.trace = last_lines(&output, TRACE_LINES),
            Err(error) if !exit_code.is_null() => {
                log(format!("The log of {} is lost: {error:#}", test.name))
            }
            _ => {}
        }
        Ok(case.took(start.elapsed()))
    }

    /// The pod once it has ended, has been stuck for too long or, as null, has gone.
    fn wait_for_end(&self, pods: &str, name: &str) -> Result<Value> {
        let mut stuck_since = None;
        wait_for(self.context, "the pod to end", NO_LIMIT, || {
            let pod = self.kube.get(pods, name)?.unwrap_or_default();
            stuck_since = is_stuck(&pod).then(|| stuck_since.unwrap_or_else(Instant::now));
            let is_over = pod.is_null()
                || ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
                || stuck_since.is_some_and(|since| since.elapsed() >= self.start_limit);
            Ok(if is_over { Seen::Done(pod) } else { Seen::Still(pod_line(&pod)) })
        })
    }
}

/// Whether it has no node, or waits for more than the usual start.
fn is_stuck(pod: &Value) -> bool {
    let status = &pod["status"];
    let waiting = status["containerStatuses"][0]["state"]["waiting"]["reason"].as_str();
    waiting.is_some_and(|reason| reason != "ContainerCreating")
        || items(&status["conditions"])
            .any(|it| it["type"] == "PodScheduled" && it["status"] == "False")
}

fn pod(name: &str, test: &Workload) -> Value {
    let mut container = json!({
        "name": CONTAINER,
        "image": test.image,
        "command": ["./run.sh"],
        "env": [{"name": "RESULTS_DIR", "value": RESULTS_DIR}],
        "volumeMounts": [{"name": "results", "mountPath": RESULTS_DIR}],
    });
    let mut tolerations = Vec::new();
    if test.gpu {
        container["resources"] = json!({"limits": {GPU_RESOURCE: "1"}});
        tolerations.push(json!({"key": GPU_RESOURCE, "operator": "Exists"}));
    }
    json!({
        "metadata": {"name": name},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 5,
            "containers": [container],
            "tolerations": tolerations,
            "volumes": [{"name": "results", "emptyDir": {}}],
        },
    })
}
