//! Reads the recipe, the catalogs and the snapshot, and refuses with all that is wrong in them.

use testrig_core::problem::Problem;
use testrig_validation::{Catalog, GpuAllocation, Phase, Recipe, Request, Selection, Snapshot};

use super::LazyCluster;
use super::place::Place;
use crate::exit::Failure;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct InputArgs {
    /// The requirements: a file, - for stdin, https://… or cm://NAMESPACE/NAME
    #[arg(short, long, value_name = "RECIPE")]
    recipe: Option<Place>,
    /// What the cluster is, from the same places [default: take one]
    #[arg(short, long, value_name = "SNAPSHOT")]
    snapshot: Option<Place>,
    /// More validators; they replace those of the same name
    #[arg(long, value_name = "FILE")]
    catalog: Vec<Place>,
    /// Leave out the built-in validators
    #[arg(long)]
    no_builtin_catalog: bool,
    /// Only this phase: readiness, deployment, conformance or performance
    #[arg(long, value_name = "PHASE", value_delimiter = ',')]
    phase: Vec<Phase>,
    /// Report this validator as skipped
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip_check: Vec<String>,
    /// Grant the RBAC rules that catalog entries ask for, and reading the Secrets that the recipe expects
    #[arg(long)]
    allow_rules: bool,
    /// dra-resource-claim or device-plugin-extended-resource, where the recipe does not settle it
    #[arg(long, value_name = "POLICY")]
    gpu_allocation_policy: Option<GpuAllocation>,
}

pub struct Inputs {
    pub recipe: Recipe,
    pub selection: Selection,
    /// With the bytes that it was read from.
    pub snapshot: Option<(Snapshot, Vec<u8>)>,
}

impl InputArgs {
    pub fn title(&self) -> String {
        self.recipe.as_ref().map_or("validate".into(), |recipe| format!("validate {recipe}"))
    }

    pub fn phases_left_out(&self) -> Vec<String> {
        let is_left_out = |phase: &Phase| !self.phase.is_empty() && !self.phase.contains(phase);
        Phase::ALL.into_iter().filter(is_left_out).map(|phase| phase.name().into()).collect()
    }

    pub async fn load(&self, cluster: &LazyCluster) -> Result<Inputs, Failure> {
        let places = self.recipe.iter().chain(&self.snapshot).chain(&self.catalog);
        if places.filter(|place| place.is_stdin()).count() > 1 {
            return Err(Failure::bad_input("only one input can come from standard input"));
        }
        let mut problems = Vec::new();
        let mut recipe = Recipe::default();
        if let Some(place) = &self.recipe {
            let parsed = Recipe::parse(&place.to_string(), place.read("recipe", cluster).await?);
            recipe = or_note(parsed, &mut problems);
        }
        let mut catalog =
            if self.no_builtin_catalog { Catalog::default() } else { Catalog::builtin()? };
        for place in &self.catalog {
            let parsed = Catalog::parse(&place.to_string(), &place.read("catalog", cluster).await?);
            catalog.merge(or_note(parsed, &mut problems));
        }
        let request = Request {
            phases: self.phase.clone(),
            skip_checks: self.skip_check.clone(),
            allow_rules: self.allow_rules,
            gpu_allocation: self.gpu_allocation_policy,
        };
        // From a broken recipe or catalog, selecting would only add false complaints.
        let selection = match problems.is_empty() {
            true => or_note(Selection::new(&recipe, &catalog, &request), &mut problems),
            false => Selection::default(),
        };
        let mut snapshot = None;
        if let Some(place) = &self.snapshot {
            let bytes = place.read("snapshot", cluster).await?;
            let parsed = Snapshot::parse(&place.to_string(), &bytes).map_err(|it| vec![it]);
            snapshot = Some((or_note(parsed, &mut problems), bytes));
        }
        if !problems.is_empty() {
            return Err(problems.into());
        }
        selection.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        Ok(Inputs { recipe, selection, snapshot })
    }
}

fn or_note<T: Default>(result: Result<T, Vec<Problem>>, problems: &mut Vec<Problem>) -> T {
    result.map_err(|more| problems.extend(more)).unwrap_or_default()
}
