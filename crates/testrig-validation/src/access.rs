//! What a run's validators may do: its ServiceAccounts, roles and bindings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::contract::access_name;
use crate::{Entry, Validation, needs};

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
    /// An entry with rules has its own, so that no other validator's token gains them.
    pub(crate) fn service_account(&self, entry: &Entry) -> String {
        let shared = access_name(self.run_id);
        if self.own_rules(entry).is_empty() { shared } else { format!("{shared}-{}", entry.name) }
    }

    /// Those of its catalog, and those for what the recipe has it read: by namespace, or under
    /// `None` for all.
    fn own_rules<'e>(&self, entry: &'e Entry) -> BTreeMap<Option<&'e str>, Vec<Value>> {
        let mut names = BTreeMap::<_, BTreeSet<_>>::new();
        for read in &entry.reads {
            let (group, Some(plural)) = (read.kind.group.as_str(), self.plurals.get(&read.kind))
            else {
                continue;
            };
            let is_shared =
                READABLE.iter().any(|(it, all)| *it == group && all.contains(&&**plural));
            if !is_shared || self.cluster_role.is_some() {
                let place = (read.namespace.as_deref(), group, plural.as_str());
                names.entry(place).or_default().insert(read.name.as_deref());
            }
        }
        let for_reads = names.into_iter().map(|((namespace, group, plural), names)| {
            if names.contains(&None) {
                return (namespace, rule(group, &[plural], &["get", "list"]));
            }
            let mut rule = rule(group, &[plural], &["get"]);
            rule["resourceNames"] = json!(names);
            (namespace, rule)
        });
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for (namespace, rule) in entry.rules.iter().map(|it| (None, json!(it))).chain(for_reads) {
            rules.entry(namespace).or_default().push(rule);
        }
        rules
    }

    /// What the built-in validators that are to run need, so that a user must hold no other right.
    fn for_builtins(
        &self,
        need: fn(&str) -> Option<needs::Resources>,
    ) -> BTreeSet<needs::Resources> {
        self.selection.to_run().filter_map(|entry| need(entry.builtin()?)).collect()
    }

    /// Manifests, in an order in which each can be applied once those before it exist.
    pub fn access_objects(&self) -> Vec<Value> {
        let shared = access_name(self.run_id);
        let with_rules: Vec<_> =
            self.selection.to_run().filter(|e| !self.own_rules(e).is_empty()).collect();
        let mut accounts = vec![shared.clone()];
        accounts.extend(with_rules.iter().map(|entry| self.service_account(entry)));

        let mut objects: Vec<_> =
            accounts.iter().map(|name| self.manifest("v1", "ServiceAccount", name)).collect();
        if self.cluster_role.is_none() {
            let readable = READABLE.into_iter().chain(self.for_builtins(needs::readable));
            let rules = readable.map(|(group, resources)| rule(group, resources, &READ));
            objects.push(self.role("ClusterRole", &shared, rules.collect()));
        }
        let verbs = ["create", "delete", "get", "list", "watch"];
        let mut rules = vec![
            rule("", &["pods", "services"], &verbs),
            rule("", &["pods/log"], &["get"]),
            rule("", &["limitranges"], &["list"]),
        ];
        let creatable = self.for_builtins(needs::creatable).into_iter();
        rules.extend(creatable.map(|(group, it)| rule(group, it, &["create", "delete"])));
        objects.push(self.role("Role", &shared, json!(rules)));
        objects.push(self.binding("Role", &shared, &shared, &accounts));
        let cluster_role = self.cluster_role.unwrap_or(&shared);
        objects.push(self.binding("ClusterRole", &shared, cluster_role, &accounts));

        for (entry, account) in with_rules.iter().zip(&accounts[1..]) {
            for (namespace, rules) in self.own_rules(entry) {
                let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
                let binding = self.binding(kind, account, account, std::slice::from_ref(account));
                for mut object in [self.role(kind, account, json!(rules)), binding] {
                    // No sweep reaches another namespace, so these go with an owner.
                    if let Some(namespace) = namespace {
                        let owner = json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "name": shared});
                        object["metadata"]["namespace"] = namespace.into();
                        object["metadata"]["ownerReferences"] = json!([owner]);
                    }
                    objects.push(object);
                }
            }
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
