//! Objects joined into a graph that can be run.

mod bounds;
mod checks;
mod conflicts;
mod dealing;
mod directory;
mod links;
mod order;
mod process;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use crate::delivery::FileSet;
use crate::loan::{Ingredients, Loan};
use crate::manifest::TestSpec;
use crate::object::{Object, Spec};
use crate::outcome::Verdict;
use crate::sparse::Sparse;
pub use bounds::{Bound, Bounds};
pub use checks::flaw_when_filled;
pub use dealing::{FilePast, FilesPast, Shares};
use directory::Directory;
pub use process::doubt;

/// The most objects in a suite.
pub const OBJECT_LIMIT: usize = 20_000;

/// An object's place in its [`Plan`].
pub type Index = usize;

/// An object's neighbours, each list in the order of the plan and without repeats.
#[derive(Clone, Debug, Default)]
pub struct Links {
    pub dependencies: Sparse<Vec<Index>>,
    pub dependents: Sparse<Vec<Index>>,
    pub conflicts: Sparse<Vec<Index>>,
}

/// Something wrong with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub object: Index,
    /// The field, from the top of the manifest.
    pub path: Vec<String>,
    pub message: String,
    /// The name that it refers to, if all that is wrong is that no object has it.
    pub missing: Option<String>,
}

impl Flaw {
    /// A flaw in the field at the dotted `path`.
    pub fn new(object: Index, path: &str, message: impl Into<String>) -> Self {
        let path = path.split('.').map(String::from).collect();
        Self { object, path, message: message.into(), missing: None }
    }

    /// The same flaw, one key or index deeper.
    #[must_use]
    pub fn under(mut self, key: impl ToString) -> Self {
        self.path.push(key.to_string());
        self
    }
}

/// Objects and their links. It never has a cycle, or a link that leads nowhere.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    objects: Vec<Object>,
    by_name: Directory,
    links: Vec<Links>,
    order: Vec<Index>,
    bounds: Bounds,
    has_services: bool,
}

impl Plan {
    /// Joins what can be joined. Links to unknown names and links that close a cycle are left out,
    /// so the plan is always a sound graph; an object with a flaw must not be started.
    pub fn new(objects: Vec<Object>) -> (Self, Vec<Flaw>) {
        let mut flaws = Vec::new();
        let by_name = Directory::of(&objects);
        for (index, object) in objects.iter().enumerate() {
            checks::check(index, object, &mut flaws);
            if let Some(first) = by_name.find(&objects, &object.name).filter(|&it| it != index) {
                let kind = objects[first].kind();
                let message = format!("a {kind} already has this name; rename one of them");
                flaws.push(Flaw::new(index, "metadata.name", message));
            }
        }
        let mut links = links::resolve(&objects, &by_name, &mut flaws);
        let order = order::sort_and_cut_cycles(&objects, &mut links, &mut flaws);
        for index in 0..links.len() {
            for &dependency in &links[index].dependencies.clone() {
                links[dependency].dependents.push(index);
            }
        }
        let (bounds, has_services) =
            (Bounds::default(), objects.iter().any(|it| it.service().is_some()));
        let mut plan = Self { objects, by_name, links, order, bounds, has_services };
        plan.bounds = Bounds::of(&plan, &mut flaws);
        conflicts::check(&plan, &mut flaws);
        (plan, flaws)
    }

    /// In the order in which they were given.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// Its objects, as one line of JSON.
    pub fn write_line(&self, out: &mut dyn io::Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        serde_json::to_writer(&mut out, &self.objects)?;
        writeln!(out).and_then(|()| out.flush())
    }

    /// `index` must be one of [`Plan::indices`].
    pub fn object(&self, index: Index) -> &Object {
        &self.objects[index]
    }

    /// Gives an object its `files`, once they are packed.
    pub fn set_files(&mut self, index: Index, files: FileSet) {
        self.objects[index].files = Some(Box::new(files));
    }

    pub(crate) fn set_origin(
        &mut self,
        index: Index,
        ingredients: Ingredients,
        loan: Option<Loan>,
    ) {
        (self.objects[index].ingredients, self.objects[index].loan) =
            (ingredients.into(), loan.map(Box::new));
    }

    /// Tells it how long each test usually takes, by which the engine orders them. One that has
    /// a share of files goes by those.
    pub fn expect(&mut self, usual_ms: &HashMap<String, u64>) {
        for object in &mut self.objects {
            let of_files = object.usual_ms.filter(|_| object.shard().is_some());
            let own = usual_ms.get(&object.name).copied().filter(|_| object.is_test());
            object.usual_ms = of_files.or(own);
        }
    }

    /// Has a Resource created although no test needs it.
    pub fn request(&mut self, index: Index) {
        self.objects[index].requested = !self.objects[index].is_test();
    }

    /// Whether any object's `files` are kept in the cluster.
    pub fn has_stored_files(&self) -> bool {
        self.objects.iter().any(|it| it.files.as_ref().is_some_and(|files| files.parcel.is_some()))
    }

    /// The first object of that name.
    pub fn find(&self, name: &str) -> Option<Index> {
        self.by_name.find(&self.objects, name)
    }

    /// The object's neighbours.
    pub fn links(&self, index: Index) -> &Links {
        &self.links[index]
    }

    /// Whether any of its Resources is a server.
    pub fn has_services(&self) -> bool {
        self.has_services
    }

    /// Its locks and `maxParallel`s.
    pub fn bounds(&self) -> &Bounds {
        &self.bounds
    }

    /// The Resources that exist whenever the object runs or exists, each once.
    pub fn resources_under(&self, index: Index) -> BTreeSet<Index> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![index]);
        while let Some(above) = pending.pop() {
            let below = self.links[above].dependencies.iter().copied();
            pending.extend(below.filter(|&it| !self.objects[it].is_test() && found.insert(it)));
        }
        found
    }

    /// One for each object.
    pub fn indices(&self) -> std::ops::Range<Index> {
        0..self.objects.len()
    }

    /// Every object, after all that it depends on.
    pub fn order(&self) -> &[Index] {
        &self.order
    }

    /// For each object, whether it is among `roots` or one of them needs it.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = Index>) -> Vec<bool> {
        let mut needed = vec![false; self.objects.len()];
        let mut pending = Vec::from_iter(roots);
        while let Some(index) = pending.pop() {
            if !std::mem::replace(&mut needed[index], true) {
                pending.extend(&self.links[index].dependencies);
            }
        }
        needed
    }

    /// The plan of `roots` and what they need. Other tests stay, with the verdict that `left_out`
    /// gives them, or go if it gives none.
    pub fn narrowed(&self, roots: &[Index], left_out: impl Fn(Index) -> Option<Verdict>) -> Self {
        let needed = self.needed_by(roots.iter().copied());
        let objects = self.objects.iter().enumerate().filter_map(|(index, object)| {
            if needed[index] {
                return Some(object.clone());
            }
            let preset = left_out(index).filter(|_| object.is_test())?;
            let instance = object.instance().cloned().map(Box::new);
            let spec = TestSpec { instance, ..TestSpec::default() };
            let (report, labels) = (object.report.clone(), object.labels.clone());
            let bare = Object::new(&object.name, Spec::Test(spec));
            Some(Object { preset: Some(Box::new(preset)), report, labels, ..bare })
        });
        let mut objects = Vec::from_iter(objects);
        for object in &mut objects {
            if let Spec::Resource(resource) = &mut object.spec {
                resource.conflicts_with.retain(|name| self.find(name).is_some_and(|i| needed[i]));
            }
        }
        Self::new(objects).0
    }

    /// Whether running the plan would do nothing at all.
    pub fn is_idle(&self) -> bool {
        !self.objects.iter().any(|object| object.preset.is_none() && object.is_root())
    }
}
