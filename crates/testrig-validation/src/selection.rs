//! What a recipe and the flags pick from a catalog.

use std::collections::HashSet;

use testrig_core::problem::{Problem, excerpt, nearest};

use crate::{Catalog, Constraint, Entry, Phase, Recipe, Threshold};

/// The flags that bear on what runs.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// None means all.
    pub phases: Vec<Phase>,
    pub skip_checks: Vec<String>,
    pub allow_rules: bool,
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
    pub(crate) skipped: HashSet<String>,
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
        selector.finish()
    }

    /// The validators that are not left out by `--skip-check`.
    pub fn to_run(&self) -> impl Iterator<Item = &Entry> {
        self.validators.iter().filter(|entry| !self.skipped.contains(&entry.name))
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
            let complaint = match self.catalog.find(name, phase) {
                None => format!("is in no catalog; {}", self.advice(name)),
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

    fn advice(&self, unknown: &str) -> String {
        match nearest(unknown, self.catalog.entries().iter().map(|entry| entry.name.as_str())) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "add its catalog with --catalog".into(),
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
        let all_builtin = validators.iter().all(|entry| entry.builtin().is_some());
        for (constraint, at) in self.recipe.constraints(phase) {
            let threshold = Threshold::ALL.into_iter().find(|threshold| {
                threshold.phase == phase
                    && threshold.constraint == constraint.name
                    && validators.iter().any(|entry| entry.builtin() == Some(threshold.validator))
            });
            if let Some(threshold) = threshold {
                let reason = threshold.expression(constraint).err();
                self.problems.extend(reason.map(|reason| problem(at, reason)));
            } else if all_builtin {
                let name = excerpt(&constraint.name);
                let message =
                    format!("`{name}` is ignored: no {phase} check reads this constraint");
                self.selection.warnings.push(problem(at, message));
            }
        }
    }

    fn skip(&mut self, name: &str) {
        match self.catalog.find(name, Phase::Deployment) {
            // The two differ when `name` is an alias.
            Some((place, entry)) => {
                self.selection
                    .skipped
                    .extend([entry.name, self.catalog.entries()[place].name.clone()]);
            }
            None => {
                let message =
                    format!("`{}` is in no catalog; {}", excerpt(name), self.advice(name));
                self.problems.push(Problem::in_file("--skip-check", message));
            }
        }
    }

    fn finish(self) -> Result<Selection, Vec<Problem>> {
        let Self { request, mut selection, mut problems, .. } = self;
        for phase in selection.idle_phases.iter().filter(|phase| request.phases.contains(phase)) {
            let message = format!("the recipe and the catalog have nothing to run in {phase}");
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
