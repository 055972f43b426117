//! What a run's validators may do: its ServiceAccounts, roles and bindings.

use serde_json::{Value, json};

use crate::contract::access_name;
use crate::{Entry, Validation};

const RBAC: &str = "rbac.authorization.k8s.io";
const READ: [&str; 3] = ["get", "list", "watch"];

/// What every validator may read in the whole cluster. Secrets, ConfigMaps and logs, which hold
/// credentials too often, are not among them.
const READABLE: [(&str, &[&str]); 10] = [
    ("", &["nodes", "namespaces", "pods", "services", "events"]),
    ("", &["persistentvolumes", "persistentvolumeclaims"]),
    ("apps", &["deployments", "daemonsets", "statefulsets", "replicasets"]),
    ("batch", &["jobs", "cronjobs"]),
    ("events.k8s.io", &["events"]),
    ("discovery.k8s.io", &["endpointslices"]),
    ("apiextensions.k8s.io", &["customresourcedefinitions"]),
    ("node.k8s.io", &["runtimeclasses"]),
    ("storage.k8s.io", &["storageclasses"]),
    (
        "resource.k8s.io",
        &["deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates"],
    ),
];

impl Validation<'_> {
    /// An entry with `rules` has its own, so that no other validator's token gains them.
    pub(crate) fn service_account(&self, entry: &Entry) -> String {
        let shared = access_name(self.run_id);
        if entry.rules.is_empty() { shared } else { format!("{shared}-{}", entry.name) }
    }

    /// Manifests, in an order in which each can be applied once those before it exist.
    pub fn access_objects(&self) -> Vec<Value> {
        let shared = access_name(self.run_id);
        let with_rules: Vec<_> = self.selection.to_run().filter(|e| !e.rules.is_empty()).collect();
        let mut accounts = vec![shared.clone()];
        accounts.extend(with_rules.iter().map(|entry| self.service_account(entry)));

        let mut objects: Vec<_> =
            accounts.iter().map(|name| self.manifest("v1", "ServiceAccount", name)).collect();
        if self.cluster_role.is_none() {
            let rules = READABLE.map(|(group, resources)| rule(group, resources, &READ));
            objects.push(self.role("ClusterRole", &shared, json!(rules)));
        }
        let verbs = ["create", "delete", "get", "list", "watch"];
        let rules = [rule("", &["pods", "services"], &verbs), rule("", &["pods/log"], &["get"])];
        objects.push(self.role("Role", &shared, json!(rules)));
        objects.push(self.binding("Role", &shared, &shared, &accounts));
        let cluster_role = self.cluster_role.unwrap_or(&shared);
        objects.push(self.binding("ClusterRole", &shared, cluster_role, &accounts));

        for (entry, account) in with_rules.iter().zip(&accounts[1..]) {
            objects.push(self.role("ClusterRole", account, json!(entry.rules)));
            objects.push(self.binding(
                "ClusterRole",
                account,
                account,
                std::slice::from_ref(account),
            ));
        }
        objects
    }

    fn role(&self, kind: &str, name: &str, rules: Value) -> Value {
        let mut role = self.manifest(&format!("{RBAC}/v1"), kind, name);
        role["rules"] = rules;
        role
    }

    fn binding(&self, role_kind: &str, name: &str, role: &str, accounts: &[String]) -> Value {
        let mut binding =
            self.manifest(&format!("{RBAC}/v1"), &format!("{role_kind}Binding"), name);
        binding["roleRef"] = json!({"apiGroup": RBAC, "kind": role_kind, "name": role});
        binding["subjects"] = accounts
            .iter()
            .map(
                |name| json!({"kind": "ServiceAccount", "name": name, "namespace": self.namespace}),
            )
            .collect();
        binding
    }
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}
