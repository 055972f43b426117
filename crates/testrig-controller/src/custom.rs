//! Tests and Resources as the API server holds them, and their way to and from a plan.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use serde_json::{Value, json};
use testrig_core::manifest::API_VERSION;
use testrig_core::names::{self, LABEL_LIMIT, is_dns_label};
use testrig_core::object::{Object, Spec};
use testrig_core::outcome::Millis;
use testrig_core::plan::{Flaw, Index, Plan};
use testrig_core::record::{Header, Record};
use testrig_core::template;
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_step::clock;

use crate::membership::{self, Membership, Traits};
use crate::status::{self, ObjectStatus};

/// The API group of Tests and Resources.
pub const GROUP: &str = "testrig.dev";
/// Their API version.
pub const VERSION: &str = "v1";
/// An object has it only while the controller has something of it to undo.
pub const FINALIZER: &str = "testrig.dev/teardown";
/// An annotation on any object of a run, which interrupts the run.
pub const STOP: &str = "testrig.dev/stop";
/// An annotation on a run's first object. Each new value asks for all its debts to be paid.
pub const DELETE: &str = "testrig.dev/delete";
/// An annotation beside [`DELETE`]: the image of testrig for the run's further steps.
pub const IMAGE: &str = "testrig.dev/image";
/// An annotation on a Resource: with `true`, it is given up rather than destroyed.
pub const ABANDON: &str = "testrig.dev/abandon";
/// Stands for a run's id, for the objects that belong to none.
pub const APPLIED: &str = "applied";

/// Which of the two CRDs an object is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Test,
    Resource,
}

impl Kind {
    /// In the order in which they are listed and watched.
    pub const BOTH: [Self; 2] = [Self::Test, Self::Resource];

    /// The kind that `object` is stored as.
    pub fn of(object: &Object) -> Self {
        if object.is_test() { Self::Test } else { Self::Resource }
    }

    /// As in a manifest's `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Test => "Test",
            Self::Resource => "Resource",
        }
    }

    /// As in a URL or a Role.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Test => "tests",
            Self::Resource => "resources",
        }
    }

    /// For a client that has no Rust type for it.
    pub fn resource(self) -> ApiResource {
        let kind = GroupVersionKind::gvk(GROUP, VERSION, self.name());
        ApiResource::from_gvk_with_plural(&kind, self.plural())
    }

    /// Its objects in the connection's namespace.
    pub fn api(self, connection: &Connection) -> Api<DynamicObject> {
        Api::default_namespaced_with(connection.client.clone(), &self.resource())
    }
}

/// One custom resource, read as far as it can be.
#[derive(Clone, Debug)]
pub struct Custom {
    pub kind: Kind,
    /// Without its annotations and managed fields.
    pub meta: ObjectMeta,
    /// It has its suite's name, but refers to others by their names in the cluster.
    pub object: Object,
    /// Why it must not be acted on.
    pub unreadable: Option<String>,
    /// Why it must not even be read. It then has no status, and of its run only the id.
    pub newer: Option<String>,
    pub membership: Option<Membership>,
    pub status: Option<ObjectStatus>,
    pub asks_to_stop: bool,
    pub asks_to_delete: Option<String>,
    pub asks_for_image: Option<String>,
    pub asks_to_expire: Option<Millis>,
    pub is_abandoned: bool,
}

impl Custom {
    /// Never fails: see [`Custom::unreadable`] and [`Custom::newer`].
    pub fn read(
        kind: Kind,
        DynamicObject { metadata: mut meta, mut data, .. }: DynamicObject,
    ) -> Self {
        let mut annotations = meta.annotations.take().unwrap_or_default();
        let mut own_labels = meta.labels.take().unwrap_or_default();
        let run = own_labels.remove(labels::RUN);
        meta.managed_fields = None;
        let membership =
            annotations.get(membership::ANNOTATION).map(|text| serde_json::from_str::<Value>(text));
        let version = |stored: &Value| {
            stored["version"].as_u64().map_or(0, |it| it.try_into().unwrap_or(u32::MAX))
        };
        let of_run = membership.as_ref().and_then(|it| it.as_ref().ok()).map_or(0, version);
        let newer = membership::FORMAT
            .check(of_run)
            .and(status::FORMAT.check(version(&data["status"])))
            .err();
        let mut unreadable = None;
        let mut complain = |part: &str, error: serde_json::Error| {
            unreadable = Some(format!("Its {part} cannot be read: {error}"));
        };
        let mut part = |name: &str| data.get_mut(name).map(Value::take).unwrap_or_default();
        let spec = match kind {
            Kind::Test => serde_json::from_value(part("spec")).map(Spec::Test),
            Kind::Resource => serde_json::from_value(part("spec")).map(Spec::Resource),
        };
        let spec = spec.map_err(|error| complain("spec", error)).unwrap_or(match kind {
            Kind::Test => Spec::Test(Default::default()),
            Kind::Resource => Spec::Resource(Default::default()),
        });
        let (mut status, mut membership) =
            (None, membership.map(|it| it.and_then(serde_json::from_value::<Membership>)));
        if newer.is_some() {
            let header = |id| Header { id, ..Header::default() };
            let name = meta.name.clone().unwrap_or_default();
            membership =
                run.map(|id| Ok(Membership { header: header(id), name, ..Default::default() }));
        } else {
            status = serde_json::from_value(part("status"))
                .map_err(|error| complain("status", error))
                .unwrap_or_default();
        }
        let membership =
            membership.and_then(|it| it.map_err(|it| complain(membership::ANNOTATION, it)).ok());
        // Both become names of folders.
        let membership =
            membership.filter(|it| is_dns_label(&it.header.id) && is_dns_label(&it.name));

        let mut object = Object::new(meta.name.clone().unwrap_or_default(), spec);
        object.labels = own_labels.into();
        if let Some(membership) = membership.clone() {
            object = membership.traits.onto(Object { name: membership.name, ..object });
        }
        Self {
            asks_to_stop: annotations.contains_key(STOP),
            asks_to_delete: annotations.remove(DELETE),
            asks_for_image: annotations.remove(IMAGE),
            asks_to_expire: annotations.get(labels::EXPIRES).and_then(|text| clock::parse(text)),
            is_abandoned: annotations.get(ABANDON).is_some_and(|value| value == "true"),
            kind,
            meta,
            object,
            unreadable,
            newer,
            membership,
            status,
        }
    }

    /// Its name in the cluster.
    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    /// Tells it from earlier and later objects of its name.
    pub fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    /// By the API server's clock, in whole seconds.
    pub fn created(&self) -> Millis {
        let created = self.meta.creation_timestamp.as_ref();
        created.and_then(|time| time.0.as_millisecond().try_into().ok()).unwrap_or(0)
    }

    /// The id of its run, or [`APPLIED`].
    pub fn run(&self) -> &str {
        self.membership.as_ref().map_or(APPLIED, |membership| &membership.header.id)
    }

    /// The run's id as its steps have it. An object outside any run gets one to itself, so that it
    /// shares nothing with an earlier object of its name.
    pub fn run_of_steps(&self) -> String {
        match self.membership {
            Some(_) => self.run().to_owned(),
            None => names::derive(APPLIED, self.uid(), LABEL_LIMIT),
        }
    }

    /// Whether it only waits for its finalizers.
    pub fn is_deleted(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    /// Whether it has [`FINALIZER`].
    pub fn has_finalizer(&self) -> bool {
        self.meta.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
    }

    /// Whether anything of it would be left running or lying about if the controller went.
    pub fn needs_controller(&self) -> bool {
        let is_at_work = |status: &ObjectStatus| {
            status.history.state.running().is_some()
                || status.run.as_ref().is_some_and(|run| !run.at_rest)
        };
        self.has_finalizer() || self.status.as_ref().is_some_and(is_at_work)
    }

    /// For an object that Kubernetes is to delete along with this one.
    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: API_VERSION.into(),
            kind: self.kind.name().into(),
            name: self.name().into(),
            uid: self.uid().into(),
            ..Default::default()
        }
    }

    /// Sorts objects into the order of their plan.
    pub fn place(&self) -> (Option<usize>, Millis, String, Kind) {
        let position = self.membership.as_ref().map(|membership| membership.position);
        (position, self.created(), self.name().to_owned(), self.kind)
    }
}

/// The plan of objects that belong together, under their suite's own names.
pub fn plan_of(customs: &[&Custom]) -> (Plan, Vec<Flaw>) {
    let names: HashMap<_, _> = customs.iter().map(|it| (it.name(), &it.object.name)).collect();
    let in_suite = |custom: &&Custom| {
        let mut object = custom.object.clone();
        object.rename_references(|name| names.get(name).map(|&name| name.clone()));
        if custom.membership.is_none() {
            let known = |name: &str| names.contains_key(name);
            object.command_scope = template::scope_of(&object.agent().command, known).into();
        }
        object
    };
    let (plan, mut flaws) = Plan::new(customs.iter().map(in_suite).collect());
    let is_unsent = |it: &Object| !it.agent().files.is_empty() && it.files.is_none();
    let message =
        "kubectl cannot send `files`; use `testrig run --on controller`, or put them in the image";
    let unsent = plan.indices().filter(|&index| is_unsent(plan.object(index)));
    flaws.extend(unsent.map(|index| Flaw::new(index, "spec.agent.files", message)));
    for (index, _) in customs.iter().enumerate().filter(|(_, it)| it.membership.is_none()) {
        for (path, reference) in template::open_params(plan.object(index)) {
            let flaw = Flaw::new(index, "spec.agent", template::no_value(reference));
            flaws.push(path.iter().fold(flaw, Flaw::under));
        }
    }
    (plan, flaws)
}

/// Whether the run has the Secret that [`files_anchor`] names.
pub fn has_anchor(record: &Record) -> bool {
    record.plan.has_stored_files() || !record.header.settings.secret_env.is_empty()
}

/// The Secret that stands for a run as a user of stored files, and has its `--secret-env`.
pub fn files_anchor(run: &str) -> String {
    format!("testrig-files-of-{run}")
}

/// The custom resource for one object of a new run, given its format's `version` and how many
/// `resources` it has.
pub fn submission(
    record: &Record,
    (version, resources): (u32, usize),
    index: Index,
    inherited: Option<String>,
) -> serde_json::Result<(Kind, DynamicObject)> {
    let (plan, run) = (&record.plan, &record.header.id);
    let mut object = plan.object(index).clone();
    object.rename_references(|name| plan.find(name).map(|_| name_in_cluster(run, name)));
    let (kind, traits) = (Kind::of(&object), Traits::take(&mut object));
    let Object { name, spec, .. } = object;
    let spec = match spec {
        Spec::Test(spec) => json!(spec),
        Spec::Resource(spec) => json!(spec),
    };
    let mut custom = DynamicObject::new(&name_in_cluster(run, &name), &kind.resource());
    let labels = [(labels::RUN, run.clone()), (labels::NAME, name.clone())];
    custom.metadata.labels = Some(labels.map(|(key, value)| (key.into(), value)).into());
    let membership = Membership {
        version,
        header: Header { cluster: None, ..record.header.clone() },
        size: plan.objects().len(),
        position: index,
        resources: Some(resources),
        name,
        traits,
        inherited,
    };
    custom.metadata.annotations =
        Some([(membership::ANNOTATION.into(), serde_json::to_string(&membership)?)].into());
    Ok((kind, custom.data(json!({"spec": spec}))))
}

/// A DNS label, so that templates can name it.
pub(crate) fn name_in_cluster(run: &str, name: &str) -> String {
    let plain = format!("{run}-{name}");
    if plain.len() <= LABEL_LIMIT { plain } else { names::derive(&plain, &plain, LABEL_LIMIT) }
}
