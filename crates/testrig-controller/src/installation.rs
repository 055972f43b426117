//! The objects that put a controller into a namespace.

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use testrig_core::cluster_names::TESTRIG_BINARY;
use testrig_core::delivery::{ARCHITECTURE_LABEL, Program, Programs};
use testrig_core::manifest::Agent;
use testrig_core::quantity::Quantity;
use testrig_kube::labels;
use testrig_kube::pod::SHARED;
use testrig_kube::rights::{OPTIONAL, Right, STEPS};
use testrig_kube::tenancy::{DEFAULT_USER, LINUX, Tenancy};

use crate::NAME;
use crate::custom::GROUP;

/// Where the controller's pod has its volume.
pub const EVIDENCE: &str = "/var/lib/testrig";
/// On the controller's pods, with [`NAME`] as its value.
pub const POD_LABEL: &str = "app.kubernetes.io/name";
/// The Secret that stands for the installation as a user of sent programs.
pub const ANCHOR: &str = "testrig-controller-programs";
/// The ClusterRole that comes with the CRDs.
pub const ADMIN_ROLE: &str = "testrig-admin";
const PORT: u16 = 8080;
const RBAC: &str = "rbac.authorization.k8s.io";
/// How long the pod stays on a node that is marked as lost. Kubernetes's own choice is 5 minutes.
const LOST_NODE_SECONDS: u32 = 15;

/// What the controller does beyond running steps, but for keeping its lease.
pub const CONTROLLER_RIGHTS: &[Right] = &[
    Right { group: GROUP, resource: "tests", verbs: &["get", "list", "watch", "patch"] },
    Right { group: GROUP, resource: "resources", verbs: &["get", "list", "watch", "patch"] },
    Right { group: GROUP, resource: "tests/status", verbs: &["patch"] },
    Right { group: GROUP, resource: "resources/status", verbs: &["patch"] },
    Right { group: "events.k8s.io", resource: "events", verbs: &["create", "patch"] },
    Right { group: "coordination.k8s.io", resource: "leases", verbs: &["create"] },
];

/// With this the controller hears of runs `--on kubernetes`. Without it, it keeps asking.
pub const REAPING: &[Right] = &[Right { group: "", resource: "secrets", verbs: &["watch"] }];

/// What `uninstall` removes, in order: group, version and kind.
pub const REMOVED: [(&str, &str, &str); 5] = [
    ("apps", "v1", "Deployment"),
    ("rbac.authorization.k8s.io", "v1", "RoleBinding"),
    ("rbac.authorization.k8s.io", "v1", "Role"),
    ("", "v1", "ServiceAccount"),
    ("coordination.k8s.io", "v1", "Lease"),
];

/// All that `testrig install` is told.
pub struct Installation {
    /// Without one, the objects go wherever they are applied.
    pub namespace: Option<String>,
    /// Empty with `programs`.
    pub testrig_image: String,
    pub programs: Option<Programs>,
    pub default_image: String,
    pub service_accounts: Vec<String>,
    pub replicas: u16,
    pub storage: Option<Quantity>,
    pub storage_class: Option<String>,
    /// As the user gave it, for the controller's steps too.
    pub run_as_user: Option<u32>,
    pub job_labels: Vec<(String, String)>,
    pub tenancy: Tenancy,
}

/// Gives whoever has the role `admin` in a namespace what it takes to install and use a controller.
pub fn admin_role() -> Value {
    let manage =
        &["create", "get", "list", "watch", "update", "patch", "delete", "deletecollection"];
    let objects =
        ["tests", "resources"].map(|resource| Right { group: GROUP, resource, verbs: manage });
    let labels =
        json!({labels::MANAGED_BY: labels::TESTRIG, format!("{RBAC}/aggregate-to-admin"): "true"});
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRole",
        "metadata": {"name": ADMIN_ROLE, "labels": labels},
        "rules": rules(&[OPTIONAL, REAPING, &objects].concat()),
    })
}

/// The controller's rules, with `further` rights.
fn rules(further: &[Right]) -> Vec<Value> {
    let rule = |right: &Right| json!({"apiGroups": [right.group], "resources": [right.resource], "verbs": right.verbs});
    let mut rules = Vec::from_iter([STEPS, further, CONTROLLER_RIGHTS].concat().iter().map(rule));
    rules.push(json!({
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "resourceNames": [NAME],
        "verbs": ["get", "update"],
    }));
    rules
}

/// The API through which one of an installation's objects is applied.
pub fn resource_of(object: &Value) -> ApiResource {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let (group, version) = text("apiVersion").split_once('/').unwrap_or(("", text("apiVersion")));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text("kind")))
}

impl Installation {
    /// In the order in which to apply them. The controller also gets the `optional` rights.
    pub fn objects(&self, optional: &[Right]) -> Vec<Value> {
        let binding = json!({
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME}],
        });
        let mut objects = vec![
            self.object("v1", "ServiceAccount", json!({})),
            self.object(&format!("{RBAC}/v1"), "Role", json!({"rules": rules(optional)})),
            self.object(&format!("{RBAC}/v1"), "RoleBinding", binding),
        ];
        if let Some(size) = &self.storage {
            let mut spec = json!({
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": size}},
            });
            if let Some(class) = &self.storage_class {
                spec["storageClassName"] = json!(class);
            }
            objects.push(self.object("v1", "PersistentVolumeClaim", json!({"spec": spec})));
        }
        let deployment = json!({"spec": {
            "replicas": self.replicas,
            "selector": {"matchLabels": {POD_LABEL: NAME}},
            "strategy": {"type": "Recreate"},
            "template": {"metadata": {"labels": {POD_LABEL: NAME}}, "spec": self.pod()},
        }});
        objects.push(self.object("apps/v1", "Deployment", deployment));
        objects
    }

    fn object(&self, version: &str, kind: &str, mut object: Value) -> Value {
        (object["apiVersion"], object["kind"]) = (version.into(), kind.into());
        let labels = json!({labels::MANAGED_BY: labels::TESTRIG, POD_LABEL: NAME});
        object["metadata"] = json!({"name": NAME, "labels": labels});
        if let Some(namespace) = &self.namespace {
            object["metadata"]["namespace"] = json!(namespace);
        }
        object
    }

    fn pod(&self) -> Value {
        let user = self.run_as_user.map(u64::from).or(self.tenancy.user).unwrap_or(DEFAULT_USER);
        let leave_lost_node = ["unreachable", "not-ready"].map(|state| {
            let (key, seconds) = (format!("node.kubernetes.io/{state}"), LOST_NODE_SECONDS);
            json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds})
        });
        let on_one_node = json!({
            "labelSelector": {"matchLabels": {POD_LABEL: NAME}},
            "topologyKey": "kubernetes.io/hostname",
        });
        let apart = json!([{"weight": 100, "podAffinityTerm": on_one_node}]);
        let mut container = self.container();
        self.tenancy.fit(&mut container);
        let mut pod = json!({
            "nodeSelector": {LINUX.0: LINUX.1},
            "tolerations": leave_lost_node,
            "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}},
            "serviceAccountName": NAME,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": user,
                "runAsGroup": user,
                "fsGroup": user,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [{"name": "evidence", "emptyDir": {}}],
        });
        if self.storage.is_some() {
            pod["volumes"] =
                json!([{"name": "evidence", "persistentVolumeClaim": {"claimName": NAME}}]);
            // The volume can be attached to one node only.
            pod["affinity"] = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [on_one_node]}});
        }
        if let Some(programs) = &self.programs {
            unpack_first(&mut pod, programs);
        }
        pod
    }

    fn container(&self) -> Value {
        let mut args = vec![
            "controller".to_owned(),
            "--identity=$(POD_NAME)".into(),
            format!("--listen=0.0.0.0:{PORT}"),
            format!("--evidence-dir={EVIDENCE}"),
            match &self.programs {
                Some(programs) => format!("--programs={}", json!(programs)),
                None => format!("--testrig-image={}", self.testrig_image),
            },
            format!("--default-image={}", self.default_image),
        ];
        args.extend(self.service_accounts.iter().map(|it| format!("--allow-service-account={it}")));
        args.extend(self.run_as_user.map(|user| format!("--run-as-user={user}")));
        args.extend(
            self.job_labels.iter().map(|(key, value)| format!("--job-label={key}={value}")),
        );
        let image = if self.programs.is_some() { &self.default_image } else { &self.testrig_image };
        let probe = |path: &str, period: u32| {
            let request = json!({"path": path, "port": "metrics"});
            json!({"httpGet": request, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": 6})
        };
        json!({
            "name": "controller",
            "image": image,
            "imagePullPolicy": Agent::default().pull_policy(image),
            "command": [TESTRIG_BINARY],
            "args": args,
            "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "ports": [{"name": "metrics", "containerPort": PORT}],
            "readinessProbe": probe("/readyz", 1),
            "livenessProbe": probe("/healthz", 10),
            "resources": {
                "requests": {"cpu": "10m", "memory": "64Mi"},
                "limits": {"cpu": "2", "memory": "1Gi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "evidence", "mountPath": EVIDENCE}],
        })
    }
}

/// Has an init container put the program where testrig's image would have it.
fn unpack_first(pod: &mut Value, programs: &Programs) {
    let launcher = programs.launcher(Program::Whole);
    let controller = &mut pod["containers"][0];
    let mut unpacker = json!({
        "name": "unpack",
        "command": launcher.command,
        "args": ["--version"],
        "volumeMounts": [launcher.mount, {"name": "testrig", "mountPath": SHARED}],
    });
    for field in
        ["image", "imagePullPolicy", "resources", "securityContext", "terminationMessagePolicy"]
    {
        unpacker[field] = controller[field].clone();
    }
    let folder = TESTRIG_BINARY.trim_end_matches("/testrig");
    let mount = json!({"name": "testrig", "mountPath": folder, "subPath": "bin", "readOnly": true});
    controller["volumeMounts"].as_array_mut().into_iter().for_each(|all| all.push(mount.clone()));
    let volumes = [launcher.volume, json!({"name": "testrig", "emptyDir": {}})];
    pod["volumes"].as_array_mut().into_iter().for_each(|all| all.extend(volumes.clone()));
    pod["initContainers"] = json!([unpacker]);
    if let Some(only) = programs.only_architecture() {
        pod["nodeSelector"][ARCHITECTURE_LABEL] = json!(only);
    }
}
