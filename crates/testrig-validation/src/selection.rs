//! What a recipe and the flags pick from a catalog.

use std::collections::{BTreeSet, HashMap, HashSet};

use testrig_core::names::is_dns_label;
use testrig_core::problem::{Problem, excerpt, nearest};

use crate::components::DRA_DRIVER;
use crate::dependencies::Requirement;
use crate::{Catalog, Constraint, Entry, GpuAllocation, Kind, Phase, Recipe, Threshold, needs};

/// It names a file in a folder that only AICR's CLI has.
const RUNTIME_REFERENCE: &str = "nccl-benchmark-runtime-ref";

/// The flags that bear on what runs.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// None means all.
    pub phases: Vec<Phase>,
    pub skip_checks: Vec<String>,
    pub allow_rules: bool,
    pub gpu_allocation: Option<GpuAllocation>,
}

/// What a recipe and a command line leave to be checked.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Those that readiness evaluates.
    pub constraints: Vec<Constraint>,
    /// By phase, then in catalog order.
    pub validators: Vec<Entry>,
    /// Phases that were asked for and have nothing to run.
    pub idle_phases: Vec<Phase>,
    pub warnings: Vec<Problem>,
    pub(crate) gpu_allocation: Option<GpuAllocation>,
    /// Why a validator is not to run, by its name.
    pub(crate) skipped: HashMap<String, String>,
}

impl Selection {
    /// Refuses with every problem at once.
    pub fn new(
        recipe: &Recipe,
        catalog: &Catalog,
        request: &Request,
    ) -> Result<Self, Vec<Problem>> {
        let selection = Self { warnings: recipe.suspected_slips(), ..Self::default() };
        let mut selector = Selector { recipe, catalog, request, selection, problems: Vec::new() };
        for phase in Phase::ALL {
            if request.phases.is_empty() || request.phases.contains(&phase) {
                selector.select(phase);
            }
        }
        request.skip_checks.iter().for_each(|name| selector.skip(name));
        selector.equip_validators();
        selector.settle_allocation();
        selector.finish()
    }

    /// The validators that may apply, and are not left out by `--skip-check`.
    pub fn to_run(&self) -> impl Iterator<Item = &Entry> {
        self.validators.iter().filter(|entry| !self.skipped.contains_key(&entry.name))
    }

    /// The kinds that the recipe has them read.
    pub fn kinds_read(&self) -> BTreeSet<&Kind> {
        self.to_run().flat_map(|entry| &entry.reads).map(|read| &read.kind).collect()
    }

    /// The phases that will have entries in the report.
    pub fn phases(&self) -> Vec<Phase> {
        let readiness = (!self.constraints.is_empty()).then_some(Phase::Readiness);
        let mut phases: Vec<_> =
            readiness.into_iter().chain(self.validators.iter().map(|entry| entry.phase)).collect();
        phases.dedup();
        phases
    }
}

struct Selector<'a> {
    recipe: &'a Recipe,
    catalog: &'a Catalog,
    request: &'a Request,
    selection: Selection,
    problems: Vec<Problem>,
}

impl Selector<'_> {
    fn select(&mut self, phase: Phase) {
        let known_problems = self.problems.len();
        let validators = if self.recipe.names_checks() {
            self.named_validators(phase)
        } else {
            self.catalog.entries().iter().filter(|entry| entry.phase == phase).cloned().collect()
        };
        if phase == Phase::Readiness {
            let constraints = self.recipe.constraints(phase).map(|(constraint, _)| constraint);
            self.selection.constraints = constraints.cloned().collect();
        } else {
            self.check_constraints(phase, &validators);
        }
        let idle = validators.is_empty() && self.recipe.constraints(phase).next().is_none();
        if idle && self.problems.len() == known_problems {
            self.selection.idle_phases.push(phase);
        }
        self.selection.validators.extend(validators);
    }

    fn named_validators(&mut self, phase: Phase) -> Vec<Entry> {
        let mut taken: HashSet<_> = self.selection.validators.iter().map(|e| &e.name).collect();
        let mut found = Vec::new();
        for (name, at) in self.recipe.checks(phase) {
            let is_left_out = self.request.skip_checks.contains(name) && is_dns_label(name);
            let left_out = || is_left_out.then(|| (usize::MAX, Entry::unknown(name, phase)));
            let complaint = match self.catalog.find(name, phase).or_else(left_out) {
                None => {
                    format!("is in no catalog; {}", self.advice(name, ", or pass --skip-check"))
                }
                Some((_, entry)) if entry.phase != phase => {
                    format!("belongs to the {} phase, not to {phase}", entry.phase)
                }
                Some(_) if !taken.insert(name) => "is listed twice".into(),
                Some(placed) => {
                    found.push(placed);
                    continue;
                }
            };
            let message = format!("the check `{}` {complaint}", excerpt(name));
            self.problems.push(Problem::new(&self.recipe.file, at, message));
        }
        found.sort_by_key(|(place, _)| *place);
        found.into_iter().map(|(_, entry)| entry).collect()
    }

    fn advice(&self, unknown: &str, otherwise: &str) -> String {
        match nearest(unknown, self.catalog.entries().iter().map(|entry| entry.name.as_str())) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("add its catalog with --catalog{otherwise}"),
        }
    }

    /// Looks at the constraints that are meant for a phase's validators.
    fn check_constraints(&mut self, phase: Phase, validators: &[Entry]) {
        let problem = |at, message| Problem::new(&self.recipe.file, at, message);
        if self.recipe.checks(phase).next().is_none() {
            let message = format!(
                "the {phase} phase has constraints but no check to read them; add `checks`"
            );
            let first = self.recipe.constraints(phase).next();
            return self.problems.extend(first.map(|(_, at)| problem(at, message)));
        }
        // A check that was refused may be the one that reads a constraint.
        let all_builtin = validators.len() == self.recipe.checks(phase).count()
            && validators.iter().all(|entry| entry.builtin().is_some());
        for (constraint, at) in self.recipe.constraints(phase) {
            let threshold = Threshold::ALL.into_iter().find(|threshold| {
                threshold.phase == phase
                    && threshold.constraint == constraint.name
                    && validators.iter().any(|entry| entry.builtin() == Some(threshold.validator))
            });
            if let Some(threshold) = threshold {
                let reason = threshold.expression(constraint).err();
                self.problems.extend(reason.map(|reason| problem(at, reason)));
            } else if constraint.name == RUNTIME_REFERENCE {
                let message = format!(
                    "`{RUNTIME_REFERENCE}` names a file that only AICR's CLI can read; inline the \
                     TrainingRuntime's text as the value of `nccl-benchmark-runtime`"
                );
                self.problems.push(problem(at, message));
            } else if all_builtin {
                let unread = format!("no {phase} check reads `{}`", excerpt(&constraint.name));
                if constraint.is_warning() {
                    self.selection.warnings.push(problem(at, unread));
                } else {
                    let advice = "list its check, or give it `severity: warning`";
                    self.problems.push(problem(at, format!("{unread}; {advice}")));
                }
            }
        }
    }

    fn skip(&mut self, name: &str) {
        let mut listed = Phase::ALL.into_iter().flat_map(|phase| self.recipe.checks(phase));
        let in_catalog = self.catalog.entries().iter().any(|entry| entry.name == name);
        if in_catalog || listed.any(|(check, _)| check == name) {
            self.selection.skipped.insert(name.into(), "Left out by --skip-check".into());
        } else {
            let message =
                format!("`{}` is in no catalog; {}", excerpt(name), self.advice(name, ""));
            self.problems.push(Problem::in_file("--skip-check", message));
        }
    }

    /// Gives each validator that is to run what it takes from the recipe.
    fn equip_validators(&mut self) {
        let Selection { validators, skipped, .. } = &mut self.selection;
        for entry in validators {
            if let Some(reason) =
                entry.builtin().and_then(|it| needs::inapplicable(it, self.recipe))
            {
                skipped.entry(entry.name.clone()).or_insert(reason);
            }
            if skipped.contains_key(&entry.name) {
                continue;
            }
            let mut flaws = Vec::new();
            entry.reads =
                entry.builtin().map(|it| needs::reads(it, self.recipe)).unwrap_or_default();
            let secret = entry.reads.iter().find(|read| read.is_secret());
            if let Some(name) =
                secret.filter(|_| !self.request.allow_rules).and_then(|it| it.name.as_ref())
            {
                flaws.push(format!(
                    "`{}` can look for the Secret `{}` only with the right to read it; pass \
                     --allow-rules, or take it out of `expectedResources`",
                    entry.name,
                    excerpt(name)
                ));
            }
            for dependency in &mut entry.dependencies {
                match self.recipe.component(&dependency.component_ref).and_then(|it| it.place()) {
                    Some(namespace) => dependency.namespace = namespace.into(),
                    None if dependency.requirement == Requirement::Required => flaws.push(format!(
                        "`{}` must run beside the component `{}`; add that with its namespace, or \
                         pass --skip-check",
                        entry.name,
                        excerpt(&dependency.component_ref)
                    )),
                    None => {}
                }
            }
            self.problems
                .extend(flaws.into_iter().map(|it| Problem::in_file(&self.recipe.file, it)));
        }
    }

    fn settle_allocation(&mut self) {
        let (settled, given) = (GpuAllocation::of(self.recipe), self.request.gpu_allocation);
        self.selection.gpu_allocation = settled.or(given);
        let follows =
            |entry: &Entry| entry.builtin().map_or(entry.is_aicrs(), needs::follows_allocation);
        let matters =
            self.recipe.components().next().is_some() && self.selection.to_run().any(follows);
        match (settled, given) {
            (Some(settled), Some(given)) if settled != given => {
                let message = format!("the recipe's components settle it as {settled}");
                self.problems.push(Problem::in_file("--gpu-allocation-policy", message));
            }
            (None, None) if matters => {
                let message = format!(
                    "no `overrides` of {DRA_DRIVER} set `resources.gpus.enabled`, so validators \
                     accept GPUs by DRA or by device plugin; choose with --gpu-allocation-policy"
                );
                self.selection.warnings.push(Problem::in_file(&self.recipe.file, message));
            }
            _ => {}
        }
    }

    fn finish(self) -> Result<Selection, Vec<Problem>> {
        let Self { recipe, request, mut selection, mut problems, .. } = self;
        for phase in selection.idle_phases.iter().filter(|phase| request.phases.contains(phase)) {
            let message = if recipe.is_given() {
                format!("the recipe and the catalog have nothing to run in {phase}")
            } else if *phase == Phase::Readiness {
                format!("there is nothing to run in {phase}; give a --recipe with constraints")
            } else {
                format!("the catalog has nothing to run in {phase}")
            };
            problems.push(Problem::in_file("--phase", message));
        }
        if problems.is_empty() && selection.phases().is_empty() {
            let message = "there is nothing to run; give a --catalog, or a recipe with constraints";
            problems.push(Problem::in_file("--no-builtin-catalog", message));
        }
        for entry in &mut selection.validators {
            selection.warnings.append(&mut entry.warnings);
            if !request.allow_rules && !std::mem::take(&mut entry.rules).is_empty() {
                selection.warnings.push(entry.problem("`rules` are ignored without --allow-rules"));
            }
        }
        if problems.is_empty() { Ok(selection) } else { Err(problems) }
    }
}
