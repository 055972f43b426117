//! Reads the files of a suite into a plan, or into everything that is wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::manifest::{API_VERSION, DestructionPolicy, ResourceSpec, TESTSYS_API_VERSION};
use crate::object::{Object, Spec};
use crate::plan::{Flaw, Index, OBJECT_LIMIT, Plan};
use crate::problem::{Problem, choose_from, excerpt};
use crate::template::{self, PARAMS, SELF};
use crate::yaml::{self, Content, Node};

/// Locating a flaw takes a search of its document, so a huge one with many would take too long.
const FLAWS_PER_OBJECT: usize = 100;
const KINDS: [&str; 2] = ["Test", "Resource"];

/// One document of a suite.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "{S}Manifest")]
pub struct Manifest<S> {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    pub spec: S,
}

#[derive(Deserialize, JsonSchema)]
pub struct Metadata {
    /// A DNS label, unique among the suite's Tests and Resources.
    pub name: String,
    /// Ignored by the CLI, whose `-n` decides.
    pub namespace: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

/// What its files add up to.
pub struct Suite {
    pub plan: Plan,
    pub warnings: Vec<Problem>,
    pub origins: Origins,
}

/// The file and document of each object of a suite, by name. Only a flawed suite repeats one.
#[derive(Default)]
pub struct Origins(BTreeMap<String, Vec<(Index, String, Node)>>);

impl Origins {
    fn of(&self, name: &str) -> &[(Index, String, Node)] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Points a flaw at the place where its object was written. `plan` may have been narrowed.
    pub fn locate(&self, plan: &Plan, flaw: &Flaw) -> Problem {
        let object = plan.object(flaw.object);
        let (name, origins) = (excerpt(&object.name), self.of(&object.name));
        let mut message = format!("{} `{name}`: {}", object.kind(), flaw.message);
        let own = origins.binary_search_by_key(&flaw.object, |origin| origin.0).unwrap_or(0);
        if let Some((_, file, document)) = origins.first().filter(|_| own > 0) {
            let line = document.locate(&["metadata", "name"]).line;
            message += &format!(" (the first `{name}` is at {file}:{line})");
        }
        match origins.get(own) {
            Some((_, file, document)) => Problem::new(file, document.locate(&flaw.path), message),
            None => Problem::in_file("the suite", message),
        }
    }
}

/// Reads a suite's files, gathering every mistake rather than stopping at the first.
#[derive(Default)]
pub struct Loader {
    objects: Vec<Object>,
    origins: Origins,
    params: BTreeMap<String, String>,
    used_params: BTreeSet<String>,
    documents: usize,
    /// Objects that could not be read: referring to one is not a second mistake.
    unreadable: BTreeSet<String>,
    problems: Vec<Problem>,
    warnings: Vec<Problem>,
    warned_of_testsys: bool,
}

impl Loader {
    /// `params` are the values of `${params.KEY}`.
    pub fn new(params: BTreeMap<String, String>) -> Self {
        Self { params, ..Self::default() }
    }

    /// Adds a mistake that was found elsewhere.
    pub fn refuse(&mut self, problem: Problem) {
        self.problems.push(problem);
    }

    /// Adds the documents of `file`, whose local steps will run in `folder`. Returns their number.
    pub fn add(&mut self, file: &str, folder: Option<PathBuf>, bytes: &[u8]) -> Option<usize> {
        let documents = yaml::parse(file, bytes).map_err(|problem| self.refuse(problem)).ok()?;
        let before = self.documents;
        for mut document in documents.into_iter().flat_map(unpack_list) {
            self.documents += 1;
            if self.documents > OBJECT_LIMIT {
                let message = "the suite is over the limit of 20,000 objects; split it";
                self.refuse(Problem::new(file, document.position, message));
                break;
            }
            if self.fill_early_params(file, &mut document)
                && let Some(object) = self.read(file, &document)
            {
                let origin = (self.objects.len(), file.to_owned(), document);
                self.origins.0.entry(object.name.clone()).or_default().push(origin);
                self.objects.push(Object { folder: folder.clone(), ..object });
            } else if let Some(name) =
                document.get("metadata").and_then(|it| it.get("name")?.text())
            {
                self.unreadable.insert(name.to_owned());
            }
        }
        Some(self.documents - before)
    }

    /// Fills in `params` and builds the plan. `check` adds what the core cannot know of an object.
    pub fn finish(
        mut self,
        check: impl Fn(Index, &Object) -> Vec<Flaw>,
    ) -> Result<Suite, Vec<Problem>> {
        if self.documents > OBJECT_LIMIT {
            return Err(self.problems);
        }
        let mut flaws = Vec::new();
        let names = BTreeSet::from_iter(self.objects.iter().map(|object| object.name.clone()));
        for (index, object) in self.objects.iter_mut().enumerate() {
            object.command_scope =
                template::scope_of(&object.agent().command, |it| names.contains(it));
            template::for_each_reference(object, |_, _, reference| {
                self.used_params.extend((reference.name == PARAMS).then(|| reference.path.into()));
            });
            if let Err(message) = template::fill_params(object, &self.params) {
                flaws.push(Flaw::new(index, "spec.agent", message));
            }
            flaws.extend(check(index, object));
        }
        for key in self.params.keys().filter(|key| !self.used_params.contains(*key)) {
            self.warnings.push(Problem::in_file("--param", format!("no template uses `{key}`")));
        }
        let (plan, more) = Plan::new(self.objects);
        flaws.extend(more);
        flaws.retain(|flaw| flaw.missing.as_ref().is_none_or(|it| !self.unreadable.contains(it)));
        let mut shown = vec![0; plan.objects().len()];
        for flaw in flaws {
            shown[flaw.object] += 1;
            if shown[flaw.object] <= FLAWS_PER_OBJECT {
                self.problems.push(self.origins.locate(&plan, &flaw));
            }
        }
        if self.problems.is_empty() {
            for object in plan.objects() {
                let Some((_, file, document)) = self.origins.of(&object.name).first() else {
                    continue;
                };
                self.warnings.extend(misplaced_templates(&plan, object).into_iter().map(
                    |(path, message)| {
                        Problem::new(
                            file,
                            document.locate(&Vec::from_iter(path.split('.'))),
                            message,
                        )
                    },
                ));
            }
            return Ok(Suite { plan, warnings: self.warnings, origins: self.origins });
        }
        self.problems.sort();
        self.problems.dedup();
        Err(self.problems)
    }

    /// Fills in the fields that are read before any step starts. Returns whether it could.
    fn fill_early_params(&mut self, file: &str, document: &mut Node) -> bool {
        let before = self.problems.len();
        for path in
            [&["spec", "retries"][..], &["spec", "agent", "timeout"], &["spec", "agent", "files"]]
        {
            let nodes = match path.iter().try_fold(&mut *document, |node, key| node.get_mut(key)) {
                Some(Node { content: Content::List(items), .. }) => items.as_mut_slice(),
                Some(node) => std::slice::from_mut(node),
                None => continue,
            };
            for node in nodes {
                let Some(text) = node.text().filter(|text| text.contains("${")) else { continue };
                let used = |key: &str| self.used_params.extend([key.into()]);
                match template::fill_text(text, &self.params, used) {
                    // An empty value must not read as an absent field.
                    Ok(text) => {
                        let plain = text.parse::<u32>().is_ok();
                        node.content = Content::Scalar { text: text.into(), plain };
                    }
                    Err(message) => self.problems.push(Problem::new(file, node.position, message)),
                }
            }
        }
        self.problems.len() == before
    }

    fn read(&mut self, file: &str, document: &Node) -> Option<Object> {
        let text = |key| document.get(key).and_then(Node::text);
        let (field, message) = match (text("apiVersion"), text("kind")) {
            (Some(version @ (API_VERSION | TESTSYS_API_VERSION)), Some(kind))
                if KINDS.contains(&kind) =>
            {
                return self.read_object(file, document, kind, version == TESTSYS_API_VERSION);
            }
            (_, Some(kind)) if !KINDS.contains(&kind) => {
                let advice = choose_from(kind, &KINDS);
                ("kind", format!("a suite cannot hold the kind `{}`; {advice}", excerpt(kind)))
            }
            (Some(version), Some(_)) => {
                let version = excerpt(version);
                ("apiVersion", format!("unknown apiVersion `{version}`; use `{API_VERSION}`"))
            }
            _ => (
                "kind",
                format!(
                    "this is not a testrig manifest; each document needs `apiVersion: \
                     {API_VERSION}` and `kind: Test` or `kind: Resource`"
                ),
            ),
        };
        self.refuse(Problem::new(file, document.locate(&[field]), message));
        None
    }

    fn read_object(
        &mut self,
        file: &str,
        document: &Node,
        kind: &str,
        from_testsys: bool,
    ) -> Option<Object> {
        if from_testsys && !std::mem::replace(&mut self.warned_of_testsys, true) {
            let message = "TestSys manifests load, but images built on TestSys's agent library \
                           must be replaced by `uses` or ported";
            self.warnings.push(Problem::new(file, document.position, message));
        }
        let spec = document.get("spec");
        if let Some(configuration) = spec.and_then(|spec| spec.get("agent")?.get("configuration")) {
            self.warn_of_lost_zeros(file, configuration);
        }
        if kind == "Test" {
            return self.read_manifest(file, document, Spec::Test);
        }
        let has_policy =
            spec.and_then(|spec| spec.get("destructionPolicy")).is_some_and(|it| !it.is_null());
        self.read_manifest(file, document, |mut resource: ResourceSpec| {
            if from_testsys && !has_policy {
                resource.destruction_policy = DestructionPolicy::OnDeletion;
            }
            Spec::Resource(resource)
        })
    }

    fn read_manifest<S: DeserializeOwned>(
        &mut self,
        file: &str,
        document: &Node,
        wrap: impl FnOnce(S) -> Spec,
    ) -> Option<Object> {
        let manifest: Manifest<S> = document.read_strictly(file, &mut self.problems)?;
        let Metadata { name, labels, .. } = manifest.metadata;
        Some(Object { labels, ..Object::new(name, wrap(manifest.spec)) })
    }

    /// `version: 1.30` is the number 1.3, as it is for kubectl, which is rarely what was meant.
    fn warn_of_lost_zeros(&mut self, file: &str, node: &Node) {
        match &node.content {
            Content::List(items) => items.iter().for_each(|it| self.warn_of_lost_zeros(file, it)),
            Content::Map(map) => map.iter().for_each(|(_, it)| self.warn_of_lost_zeros(file, it)),
            Content::Scalar { text, .. } => {
                if let Some(number) = node.typed().filter(|it| it.is_f64())
                    && number.to_string().as_str() != &**text
                {
                    let message =
                        format!("`{text}` is the number {number}; quote it if it is text");
                    self.warnings.push(Problem::new(file, node.position, message));
                }
            }
        }
    }
}

/// The fields that hold what looks like a template of this suite, and is text there.
fn misplaced_templates(plan: &Plan, object: &Object) -> Vec<(&'static str, String)> {
    let agent = object.agent();
    let pod = Vec::from_iter(agent.pod_template.iter().flat_map(serde_json::to_string));
    let in_env = "pass it in `env` or `args`";
    let fields = [
        ("spec.agent.script", agent.script.as_slice(), in_env),
        ("spec.agent.create", agent.create.as_slice(), in_env),
        ("spec.agent.destroy", agent.destroy.as_slice(), in_env),
        ("spec.agent.command", agent.command.as_slice(), in_env),
        ("spec.agent.pullSecret", agent.pull_secret.as_slice(), "write the name out"),
        ("spec.agent.podTemplate", pod.as_slice(), "use a field of `agent` itself"),
        ("spec.reports", object.test().map_or(&[][..], |test| &test.reports), "use a glob"),
    ];
    let warnings = fields.into_iter().filter_map(|(path, texts, advice)| {
        let field = path.rsplit('.').next()?;
        let mut references = texts.iter().flat_map(|text| template::references(text));
        let is_known = |name| name == PARAMS || plan.find(name).is_some();
        let found =
            references.find(|it| it.name == SELF || field != "command" && is_known(it.name))?;
        Some((path, format!("{found} stays as it is in `{field}`; {advice}")))
    });
    warnings.collect()
}

/// JSON has no `---`, so several objects come as an array or as Kubernetes's `List`.
fn unpack_list(document: Node) -> Vec<Node> {
    let is_list = document.get("kind").and_then(Node::text) == Some("List");
    match document.get("items").filter(|_| is_list).cloned().unwrap_or(document) {
        Node { content: Content::List(items), .. } => items,
        single => vec![single],
    }
}
