//! What the loader accepts, and how it says no.

#![allow(clippy::unwrap_used, clippy::panic)]

mod choosing;
mod dealing;
mod expanding;
mod loading;
mod nodes;
mod sharing;

use std::path::Path;

use testrig_core::object::Object;
use testrig_core::plan::{Flaw, Index};
use testrig_core::suite::{Loader, Refusal, Request, Suite, Surroundings};

/// The glob `N` matches so many files.
struct Numbered;

impl Surroundings for Numbered {
    fn flaws(&self, _: Index, _: &Object) -> Vec<Flaw> {
        Vec::new()
    }

    fn files(&self, _: &Path, glob: &str) -> Result<Vec<String>, String> {
        let count: usize = glob.parse().map_err(|_| "matches nothing")?;
        Ok((0..count).map(|number| format!("f{number}")).collect())
    }
}

fn load_files(files: &[(&str, &str)], request: &Request) -> Result<Suite, Vec<String>> {
    let mut loader = Loader::default();
    for (name, text) in files {
        loader.add(name, None, text.as_bytes());
    }
    loader.finish(request, &Numbered).map_err(|refusal| match refusal {
        Refusal::Problems(all) => all.iter().map(ToString::to_string).collect(),
        Refusal::Selection(message) => vec![message],
    })
}

fn with_params(params: &[(&str, &str)]) -> Request {
    let params = params.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Request { params, ..Request::default() }
}

fn load(text: &str) -> Result<Suite, Vec<String>> {
    let mut params = vec![("n", "3"), ("empty", "")];
    params.retain(|(key, _)| text.contains(&format!("params.{key}}}")));
    load_files(&[("s.yaml", text)], &with_params(&params))
}

impl Find for Suite {
    fn get(&self, name: &str) -> &Object {
        self.plan
            .object(self.plan.find(name).unwrap_or_else(|| panic!("{name}: {:?}", self.names())))
    }

    fn names(&self) -> Vec<&str> {
        let to_run = self.plan.objects().iter().filter(|object| object.preset.is_none());
        to_run.map(|object| object.name.as_str()).collect()
    }

    fn needs(&self, name: &str) -> Vec<&str> {
        let links = self.plan.links(self.plan.find(name).unwrap());
        links.dependencies.iter().map(|&it| self.plan.object(it).name.as_str()).collect()
    }
}

trait Find {
    fn get(&self, name: &str) -> &Object;
    /// Of those that are to run.
    fn names(&self) -> Vec<&str>;
    fn needs(&self, name: &str) -> Vec<&str>;
}

#[track_caller]
fn assert_one(found: &[String], place: &str, cause: &str) {
    assert!(
        matches!(found, [it] if it.starts_with(place) && it.contains(cause)),
        "{cause}: {found:#?}"
    );
}

fn problems(documents: &[String]) -> Vec<String> {
    load(&documents.concat()).err().unwrap_or_default()
}

/// One line, so that a problem's line is the document's number.
fn document(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "--- {{apiVersion: testrig.dev/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
    )
}

fn test(name: &str, more: &str) -> String {
    document("Test", name, &format!("agent: {{script: x}}, {more}"))
}

fn resource(name: &str, more: &str) -> String {
    document("Resource", name, &format!("agent: {{create: x, destroy: x}}, {more}"))
}
