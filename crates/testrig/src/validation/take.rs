//! Takes a cluster's snapshot: part from the API, and part through a small run on one node.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};
use testrig_builtins::snapshot::api::{self, SourceNode};
use testrig_builtins::snapshot::machine::{self, Kernel};
use testrig_builtins::snapshot::{Collection, smi};
use testrig_core::cluster_names::BUILT_IN_ANNOTATION;
use testrig_core::delivery::{Program, TESTRIG};
use testrig_core::duration::Period;
use testrig_core::manifest::{Agent, PodTemplate, TestSpec};
use testrig_core::object::{Object, Spec};
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::plan::Plan;
use testrig_core::quantity::Amount;
use testrig_core::record::{Backend, Header, Record};
use testrig_kube::connection::Connection;
use testrig_kube::rights;
use testrig_report::model::Conclusion;
use testrig_step::clock::now;
use testrig_step::frame::Channel;
use testrig_step::store::StepFolder;
use testrig_validation::contract;
use testrig_validation::{Placement, Snapshot, Toleration};

use super::PodArgs;
use crate::cli::Globals;
use crate::driver::Driver;
use crate::exit::Failure;
use crate::programs;
use crate::runs::Run;
use crate::state::new_run_id;
use crate::terminal::say;

// A Job each, so that a refused mount or a missing image costs only its own part.
const KERNEL: &str = "snapshot-kernel";
const RELEASE: &str = "snapshot-release";
const GPU: &str = "snapshot-gpu";

const MOUNTED_RELEASE_FILE: &str = "/node/os-release";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const READING_TIMEOUT: Period = Period::from_secs(120);
/// A busy node will not free a GPU soon.
const CLAIM_TIMEOUT: Period = Period::from_secs(60);

/// What one run on the node reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Everything,
    /// GKE mounts the driver only into a pod that claims a GPU.
    ClaimedGpu,
}

/// Returns nothing if the user interrupted it.
pub async fn from_cluster(
    globals: &Globals,
    pods: &PodArgs,
    timeout: Option<Period>,
    connection: &Connection,
) -> Result<Option<Snapshot>, Failure> {
    let mut collection = Collection::start();
    let placement = Placement::new(pods.node_selector.clone(), Vec::new());
    let most_nodes = pods.max_nodes_per_entry.map_or(usize::MAX, NonZeroUsize::get);
    let node = match api::collect(&connection.client, &placement, most_nodes, &mut collection).await
    {
        Ok(None) if !pods.node_selector.is_empty() => {
            return Err(Failure::bad_input(
                "no Ready, uncordoned Linux node matches --node-selector",
            ));
        }
        node => node.and_then(|node| node.context("no Linux node is Ready and uncordoned")),
    };
    let ready = async {
        let node = node?;
        rights::check(connection, rights::STEPS).await?;
        connection.ensure_namespace().await?;
        anyhow::Ok(node)
    };
    match ready.await {
        Ok(node) => {
            let mut gpu = None;
            for pass in [Pass::Everything, Pass::ClaimedGpu] {
                let run = run_on(&node, pass, globals, pods, timeout, connection).await?;
                if pass == Pass::Everything {
                    add_outputs(&run, &mut collection);
                }
                let mut reading = output(&run, GPU).and_then(|xml| smi::parse(&xml));
                if let (Pass::ClaimedGpu, Ok(readings)) = (pass, &mut reading) {
                    // The pod saw only the one that it claimed.
                    readings.remove("gpu-count");
                }
                gpu = Some(match (gpu, reading) {
                    (Some(Err(first)), Err(second)) => {
                        Err(anyhow!("{first:#}; and with a GPU claimed: {second:#}"))
                    }
                    (_, reading) => reading,
                });
                // Where the pod could not even start, it would not with a claim either.
                let has_failed = verdict(&run, GPU).is_some_and(|it| it.status == Status::Failed);
                forget(globals, &run);
                if run.record.conclusion() == Conclusion::Interrupted {
                    return Ok(None);
                } else if !has_failed || !node.offers_gpu {
                    break;
                }
            }
            if let Some(reading) = gpu.filter(|_| node.has_gpu) {
                collection.add("GPU", "smi", reading);
            }
        }
        Err(error) => collection.leave_out("What only a node can tell", &error),
    }
    Ok(Some(finish(collection)))
}

pub async fn from_this_machine() -> Snapshot {
    let mut collection = Collection::start();
    let release = machine::read(Path::new(machine::RELEASE_FILE));
    collection.add("OS", "release", release.map(|text| machine::release(&text)));
    machine::add_kernel(Kernel::read(), &mut collection);
    collection.add("GPU", "smi", smi::read().await);
    finish(collection)
}

fn finish(collection: Collection) -> Snapshot {
    collection.gaps.iter().for_each(|gap| say(&format!("warning: {gap}")));
    collection.snapshot
}

async fn run_on(
    node: &SourceNode,
    pass: Pass,
    globals: &Globals,
    pods: &PodArgs,
    timeout: Option<Period>,
    connection: &Connection,
) -> Result<Run, Failure> {
    let mut header = Header {
        id: new_run_id(),
        title: format!("Snapshot of node {}", node.name),
        started: now(),
        backend: Backend::Kubernetes,
        cluster: Some(connection.cluster.clone()),
        timeout,
        settings: pods.settings(globals),
        ..Header::default()
    };
    if pass == Pass::ClaimedGpu {
        header.title += ", with a GPU claimed";
        header.settings.start_timeout = header.settings.start_timeout.min(CLAIM_TIMEOUT);
    }
    let on_node = [(HOSTNAME_LABEL.to_owned(), node.name.clone())].into();
    let packages =
        programs::for_pods(Some(connection), &mut header.settings, Program::Helper, &[&on_node])
            .await?;
    if !globals.quiet {
        say(&header.title);
    }
    let plan = Plan::new(readers(node, pass, globals.testrig_image(), pods)).0;
    let quietly = Globals { quiet: true, verbose: false, ..globals.clone() };
    let record = Record::new(header, Arc::new(plan));
    Ok(Driver::begin(&quietly, &record, Some(connection), packages).await?.run(record).await)
}

fn readers(node: &SourceNode, pass: Pass, testrig_image: &str, pods: &PodArgs) -> Vec<Object> {
    let reader = |name: &str, image: &str, command: &[&str], mut spec: Value| {
        spec["affinity"] = node.affinity.clone();
        spec["imagePullSecrets"] =
            pods.image_pull_secret.iter().map(|it| json!({"name": it})).collect();
        let container = &mut spec["containers"][0];
        container["securityContext"] = contract::restricted();
        container["resources"] = json!({
            "requests": {"cpu": "10m", "memory": "32Mi"},
            "limits": {"cpu": "1", "memory": "256Mi"},
        });
        let spec = spec.as_object().cloned().unwrap_or_default();
        let metadata = [("annotations".into(), json!({BUILT_IN_ANNOTATION: "true"}))];
        let metadata = metadata.into_iter().collect();
        let agent = Agent {
            image: Some(image.to_owned()).filter(|image| !image.is_empty()),
            command: command.iter().map(|&word| word.to_owned()).collect(),
            timeout: Some(READING_TIMEOUT),
            tolerations: node.tolerations.iter().map(Toleration::for_pod).collect(),
            pod_template: Some(Box::new(PodTemplate { spec, metadata })),
            ..Agent::default()
        };
        Object::new(name, Spec::Test(TestSpec { agent, ..TestSpec::default() }))
    };
    let kernel = json!({"containers": [{}]});
    let host_path = json!({"path": machine::RELEASE_FILE, "type": "File"});
    let mount = json!({"name": "release", "mountPath": MOUNTED_RELEASE_FILE, "readOnly": true});
    let release = json!({
        "volumes": [{"name": "release", "hostPath": host_path}],
        "containers": [{"volumeMounts": [mount]}],
    });
    // The variable shows every GPU without claiming one, so this works on a busy node.
    let env = match pass {
        Pass::Everything => json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]),
        Pass::ClaimedGpu => json!([]),
    };
    let gpu = json!({"runtimeClassName": node.gpu_runtime_class, "containers": [{"env": env}]});
    let script = smi::script(&smi::COMMAND.join(" "));
    let mut gpu = reader(GPU, &pods.gpu_image, &["sh", "-ec", &script], gpu);
    if pass == Pass::ClaimedGpu {
        gpu.agent_mut().limits.insert(contract::GPU_RESOURCE.into(), Amount("1".into()));
        return vec![gpu];
    }
    let mut readers = vec![
        reader(KERNEL, testrig_image, &[TESTRIG, "probe", "kernel"], kernel),
        reader(RELEASE, testrig_image, &[TESTRIG, "probe", "print", MOUNTED_RELEASE_FILE], release),
    ];
    readers.extend(node.has_gpu.then_some(gpu));
    readers
}

fn add_outputs(run: &Run, collection: &mut Collection) {
    collection.add("OS", "release", output(run, RELEASE).map(|text| machine::release(&text)));
    match output(run, KERNEL).and_then(|json| Ok(serde_json::from_str::<Kernel>(&json)?)) {
        Ok(kernel) => machine::add_kernel(kernel, collection),
        Err(error) => collection.leave_out("What the kernel tells (OS.sysctl, kmod, grub)", &error),
    }
}

fn verdict<'a>(run: &'a Run, name: &str) -> Option<&'a Verdict> {
    run.record.histories[run.record.plan.find(name)?].verdict()
}

fn output(run: &Run, name: &str) -> anyhow::Result<String> {
    let verdict = verdict(run, name).ok_or(anyhow!("its Job did not end"))?;
    let folder = StepFolder::new(&run.folder.steps(), name, Action::Test, 1);
    // nvidia-smi explains its failures on stdout.
    let last_words = || folder.last_lines(Channel::Stdout, 256).join(" ");
    ensure!(verdict.status == Status::Passed, "{} {}", verdict.message, last_words());
    machine::read(&folder.log(Channel::Stdout))
}

/// The run was only a means, so it stays on record only if it has left something behind.
fn forget(globals: &Globals, run: &Run) {
    if run.needs_deleting() {
        let delete = run.command(globals, "delete");
        say(&format!("warning: the snapshot's Jobs may still exist; remove them with `{delete}`"));
    } else {
        let _ = std::fs::remove_dir_all(run.folder.path());
    }
}
