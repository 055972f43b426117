//! Reads the files of a suite into a plan, or into everything that is wrong with them.
//!
//! A Suite's defaults, parameters, `matrix`, `nodes` and `shards` end here: a plan has plain Tests and Resources.

mod defaults;
mod document;
mod family;
mod matrix;
mod naming;
mod nodes;
mod origins;
mod params;
mod references;
mod shards;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::nodes::Labelled;
use crate::object::Object;
use crate::plan::{Flaw, Index, OBJECT_LIMIT, Plan, Shares};
use crate::problem::Problem;
use crate::selection::Selection;
use crate::yaml::{self, Node};
use document::{Document, Kind};
pub use document::{Manifest, Metadata, SuiteSpec};
use family::Expansion;
pub use origins::Origins;
pub use params::{Declaration, Params, read_param_file};

/// What a command line asks of a suite.
#[derive(Default)]
pub struct Request {
    /// The values of `${params.KEY}`.
    pub params: BTreeMap<String, String>,
    pub selection: Selection,
    /// The cluster's, if there is one and the loader [asks for them](Loader::asks_for_nodes).
    pub nodes: Option<Labelled>,
    /// A secret parameter may lack its value, since the caller looks at what it is going to run.
    pub defers_secrets: bool,
    /// How an earlier run of these files dealt each `split`, if not by name.
    pub shares: Shares,
}

/// What the core cannot know by itself.
pub trait Surroundings {
    /// What else is wrong with an object.
    fn flaws(&self, index: Index, object: &Object) -> Vec<Flaw>;

    /// The files that `glob` matches, by their paths from `folder`. An error goes on from the glob.
    fn files(&self, folder: &Path, glob: &str) -> Result<Vec<String>, String>;
}

/// What its files add up to.
pub struct Suite {
    /// That of its `Suite`, if it has one.
    pub name: Option<String>,
    pub params: Params,
    /// Narrowed to what was asked for.
    pub plan: Plan,
    pub warnings: Vec<Problem>,
    pub origins: Origins,
}

/// Why a suite cannot be run.
#[derive(Debug)]
pub enum Refusal {
    Problems(Vec<Problem>),
    /// The suite is sound, but lacks what the command line chooses from it.
    Selection(String),
}

/// Reads a suite's files, gathering every mistake rather than stopping at the first.
#[derive(Default)]
pub struct Loader {
    documents: Vec<Document>,
    count: usize,
    asks_for_nodes: bool,
    findings: Findings,
}

#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    warnings: Vec<Problem>,
    /// Names for which a problem accounts: referring to one is not a second mistake.
    explained: BTreeSet<String>,
}

impl Loader {
    /// Adds a mistake that was found elsewhere.
    pub fn refuse(&mut self, problem: Problem) {
        self.findings.problems.push(problem);
    }

    /// Adds the documents of `file`, whose local steps will run in `folder`. Returns their number.
    pub fn add(&mut self, file: &str, folder: Option<PathBuf>, bytes: &[u8]) -> Option<usize> {
        let mut own = Self { count: self.count, ..Self::default() };
        let (name, folder, mut added) = (file.into(), folder.map(Arc::from), 0);
        let parsed = yaml::parse_each(file, bytes, &mut |document| {
            for node in document::unpack_list(document) {
                added += 1;
                own.add_document(&name, folder.clone(), &node);
            }
        });
        // Nothing of a file counts unless all of it can be parsed.
        parsed.map_err(|problem| self.refuse(problem)).ok()?;
        self.documents.append(&mut own.documents);
        self.findings.problems.append(&mut own.findings.problems);
        self.findings.explained.append(&mut own.findings.explained);
        self.count = own.count;
        self.asks_for_nodes |= own.asks_for_nodes;
        Some(added)
    }

    fn add_document(&mut self, file: &Arc<str>, folder: Option<Arc<Path>>, node: &Node) {
        if self.count > OBJECT_LIMIT {
            return;
        }
        self.count += usize::from(node.get("kind").and_then(Node::text) != Some("Suite"));
        if self.count > OBJECT_LIMIT {
            let message = "the suite is over the limit of 20,000 objects; split it";
            return self.refuse(Problem::new(file, node.position, message));
        }
        match Document::new(file, folder, node) {
            Ok(document) => {
                self.asks_for_nodes |= document::asks_for_nodes(node);
                self.documents.push(document);
            }
            Err(problem) => {
                self.refuse(problem);
                self.findings.explained.insert(document::name_in(node).into());
            }
        }
    }

    /// Whether any Test, or the Suite's defaults, has `nodes`.
    pub fn asks_for_nodes(&self) -> bool {
        self.asks_for_nodes
    }

    /// Expands the documents, and builds the plan of what is asked for.
    pub fn finish(
        self,
        request: &Request,
        surroundings: &dyn Surroundings,
    ) -> Result<Suite, Refusal> {
        let Self { mut documents, count, mut findings, .. } = self;
        let heads = documents.extract_if(.., |it| it.kind == Kind::Suite).collect();
        let before = findings.problems.len();
        let head = document::head(heads, &mut findings.problems);
        let defaults_file = head.as_ref().map(|it| it.0.file.clone()).unwrap_or_default();
        // Without its defaults and parameters, every object could look wrong.
        if count > OBJECT_LIMIT || findings.problems.len() > before {
            return Err(findings.into_refusal(&defaults_file));
        }
        let params = Params::new(head.as_ref(), request, &mut findings.problems);
        findings.warnings.extend(warnings::of_testsys(&documents));

        let mut expansion = Expansion::new(&params, surroundings, &mut findings);
        expansion.add(documents, head.as_ref().map(|it| &it.0), request.nodes.as_ref());
        let (objects, mut flaws, origins, demands) = expansion.finish(&request.selection.matrix);
        flaws.extend(objects.iter().enumerate().flat_map(|(at, it)| surroundings.flaws(at, it)));
        let (mut plan, more) = Plan::new(objects);
        plan.deal_as(&request.shares);
        flaws.extend(more);
        flaws
            .retain(|it| it.missing.as_ref().is_none_or(|name| !findings.explained.contains(name)));
        let origins = origins.with_defaults_in(&defaults_file);
        findings.problems.extend(origins.locate_all(&plan, &flaws));

        let is_whole = request.selection.is_empty();
        if !findings.problems.is_empty() {
            findings.problems.extend(params.lacking(&demands, is_whole, |_| is_whole));
            return Err(findings.into_refusal(&defaults_file));
        }
        findings.warnings.extend(params.unused(&demands));
        findings.warnings.extend(warnings::of_plan(&plan, &origins));
        let plan = request.selection.apply(plan).map_err(Refusal::Selection)?;
        let will_run =
            |name: &str| plan.find(name).is_some_and(|it| plan.object(it).preset.is_none());
        findings.problems.extend(params.lacking(&demands, is_whole, will_run));
        if !findings.problems.is_empty() {
            return Err(findings.into_refusal(&defaults_file));
        }
        let warnings = in_order(findings.warnings, &defaults_file);
        let name = head.map(|(_, manifest)| manifest.metadata.name);
        Ok(Suite { name, params, plan, warnings, origins })
    }
}

impl Findings {
    fn into_refusal(self, defaults_file: &str) -> Refusal {
        Refusal::Problems(in_order(self.problems, defaults_file))
    }
}

/// Each once, and in the file that it was written in.
fn in_order(mut problems: Vec<Problem>, defaults_file: &str) -> Vec<Problem> {
    for problem in problems.iter_mut().filter(|it| it.position.in_defaults) {
        problem.file = defaults_file.into();
    }
    problems.sort();
    problems.dedup();
    problems
}
