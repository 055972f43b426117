mod documents;
mod expressions;
mod health;
mod labels;
mod plans;
mod selections;

use testrig_core::problem::Problem;

use crate::{Catalog, Recipe};

fn recipe(text: &str) -> Recipe {
    Recipe::parse("recipe.yaml", text.into()).unwrap()
}

/// The built-in catalog, with `entries` merged in.
fn catalog(entries: &str) -> Catalog {
    let mut catalog = Catalog::builtin().unwrap();
    let text = format!("validators: [{entries}]");
    if !entries.is_empty() {
        catalog.merge(Catalog::parse("site.yaml", text.as_bytes()).unwrap());
    }
    catalog
}

fn lines(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}
