//! From documents to objects: one for each combination and shard, with its values filled in.

mod filling;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use super::document::{Document, Kind, name_in};
use super::matrix::{Combination, Matrix};
use super::naming::Namer;
use super::nodes::Chosen;
use super::origins::Origins;
use super::params::{Demands, Params};
use super::references::Relatives;
use super::shards::Shards;
use super::{Findings, Surroundings, defaults, warnings};
use crate::instance::{EXPANDED_IN_RESOURCES, EXPANDED_IN_TESTS, Instance, Shard};
use crate::names::is_dns_label;
use crate::nodes::{AXIS as NODE_AXIS, Labelled};
use crate::object::Object;
use crate::plan::{Flaw, OBJECT_LIMIT};
use crate::problem::{Position, nearest};
use crate::selection::Narrowing;
use crate::template::{self, MATRIX, PARAMS, Reference};
use crate::yaml::{Content, Node, Packed};
use filling::{EARLY_COUNTS, EARLY_FIELDS};

/// Of all that defaults and instances repeat, so that a small file cannot exhaust memory.
const COPY_LIMIT: usize = 512 << 20;
/// What a value costs beside its text.
const NODE_WEIGHT: usize = 48;

/// A document, and what it is multiplied by.
struct Family {
    document: Arc<Document>,
    matrix: Matrix,
    /// With these, its last axis is `node`.
    nodes: Option<Box<Chosen>>,
    /// A map of the other fields that are expanded here.
    counts: Node,
}

impl Family {
    fn is_expanded(&self) -> bool {
        !self.matrix.axes.is_empty() || self.counts.get("shards").is_some_and(|it| !it.is_null())
    }
}

/// One combination of a family.
#[derive(Clone, Copy)]
struct Member<'a> {
    family: &'a Family,
    combination: &'a Combination,
}

impl<'a> Member<'a> {
    fn look_up(self, reference: Reference) -> Option<Result<&'a str, String>> {
        let is_ours = reference.name == MATRIX && !self.combination.is_empty();
        is_ours.then(|| self.family.matrix.look_up(self.combination, reference))
    }
}

pub(super) struct Expansion<'a> {
    params: &'a Params,
    surroundings: &'a dyn Surroundings,
    findings: &'a mut Findings,
    families: Vec<Family>,
    /// The first family of each name. If this were freed before the objects are made, their names
    /// would fill its gaps among the documents, and keep that room from being used again.
    firsts: HashMap<String, usize>,
    demands: Demands,
    /// The templates without a value in the early fields of the member at hand.
    lacks: Vec<(String, Position)>,
    namer: Namer,
    copied: usize,
    is_too_large: bool,
}

impl<'a> Expansion<'a> {
    pub fn new(
        params: &'a Params,
        surroundings: &'a dyn Surroundings,
        findings: &'a mut Findings,
    ) -> Self {
        let (families, firsts, demands, lacks, namer, copied, is_too_large) = Default::default();
        Self {
            params,
            surroundings,
            findings,
            families,
            firsts,
            demands,
            lacks,
            namer,
            copied,
            is_too_large,
        }
    }

    /// Counts what the documents come to, and makes no object yet.
    pub fn add(
        &mut self,
        documents: Vec<Document>,
        suite: Option<&Document>,
        nodes: Option<&Labelled>,
    ) {
        let [of_tests, of_resources] =
            [Kind::Test, Kind::Resource].map(|kind| defaults::of(suite?, kind));
        let mut count = 0;
        for document in documents {
            let mut tree = document.tree.unpack();
            let name = name_in(&tree).to_owned();
            self.namer.reserve(&name);
            let under = if document.kind == Kind::Test { &of_tests } else { &of_resources };
            if let Some(under) = under {
                defaults::lay_under(&mut tree, under);
                self.copied += weight(under);
            }
            warnings::of_lost_zeros(&document, &tree, &mut self.findings.warnings);
            match self.family(document, tree, nodes) {
                Some(family) => {
                    // The plan finds any other name that is used twice.
                    let first = *self.firsts.entry(name.clone()).or_insert(self.families.len());
                    if let Some(first) = self
                        .families
                        .get(first)
                        .filter(|it| it.is_expanded() || family.is_expanded())
                    {
                        let (file, line) = (&first.document.file, first.document.named_at.line);
                        let message = format!(
                            "there is a `{name}` at {file}:{line} already; rename one of them"
                        );
                        let second = &family.document;
                        self.findings.problems.push(second.problem(second.named_at, message));
                        continue;
                    }
                    count += family.matrix.combinations.len();
                    if !self.has_room(&family, count, family.matrix.combinations.len() - 1) {
                        return;
                    }
                    self.families.push(family);
                }
                None => drop(self.findings.explained.insert(name)),
            }
        }
    }

    /// Whether there may be `count` objects in all, and so many more `copies` of the document.
    fn has_room(&mut self, Family { document, .. }: &Family, count: usize, copies: usize) -> bool {
        if copies > 0 {
            let each = weight(&document.tree.unpack());
            self.copied = self.copied.saturating_add(copies.saturating_mul(each));
        }
        let limit = match () {
            () if count > OBJECT_LIMIT => "20,000 objects",
            () if self.copied > COPY_LIMIT => "512 MiB",
            () => return true,
        };
        let message = format!(
            "with `{}` expanded, the suite is over the limit of {limit}; split it",
            document.name()
        );
        self.findings.problems.push(document.problem(document.tree.position(), message));
        self.is_too_large = true;
        false
    }

    fn family(
        &mut self,
        document: Document,
        mut tree: Node,
        nodes: Option<&Labelled>,
    ) -> Option<Family> {
        let fields =
            if document.kind == Kind::Test { EXPANDED_IN_TESTS } else { EXPANDED_IN_RESOURCES };
        let mut taken = Vec::new();
        if let Some(Node { content: Content::Map(spec), .. }) = tree.get_mut("spec") {
            let meant = |key: &Node| nearest(key.text()?, fields.iter().copied());
            taken.extend(spec.extract_if(.., |(key, _)| meant(key).is_some()));
        }
        for (key, _) in &taken {
            let name = key.text().unwrap_or_default();
            if let Some(meant) = nearest(name, fields.iter().copied()).filter(|it| *it != name) {
                let message = format!("unknown field `{name}`; did you mean `{meant}`?");
                self.findings.problems.push(document.problem(key.position, message));
                return None;
            }
        }
        let mut counts = Node { position: tree.position, content: Content::Map(taken) };
        let mut matrix = Matrix::single();
        if let Some(mut node) = counts.take("matrix") {
            self.fill_whole(&document, &mut node)?;
            let refuse = |(at, message)| self.findings.problems.push(document.problem(at, message));
            matrix = Matrix::read(&node).map_err(refuse).ok()?;
        }
        let mut chosen = None;
        if let Some(mut node) = counts.take("nodes").filter(|it| !it.is_null()) {
            self.fill_whole(&document, &mut node)?;
            let read = Chosen::read(&document, &node, nodes).and_then(|it| {
                let crossed = matrix.cross(NODE_AXIS, &it.names, node.position);
                crossed
                    .map(|()| Box::new(it))
                    .map_err(|(at, message)| document.problem(at, message))
            });
            chosen = Some(read.map_err(|problem| self.findings.problems.push(problem)).ok()?);
        }
        let document = Arc::new(Document { tree: Packed::new(&tree), ..document });
        Some(Family { document, matrix, nodes: chosen, counts })
    }

    /// For a field that says which instances there are, and so cannot do without a parameter.
    fn fill_whole(&mut self, document: &Document, field: &mut Node) -> Option<()> {
        self.fill_early(document, field, None)?;
        if !self.lacks.is_empty() {
            self.note_lacks(document, &[None]);
            return None;
        }
        Some(())
    }

    /// The objects, with the flaws that filling them in has shown.
    pub fn finish(mut self, narrowing: &Narrowing) -> (Vec<Object>, Vec<Flaw>, Origins, Demands) {
        let families = std::mem::take(&mut self.families);
        let count = families.iter().map(|it| it.matrix.combinations.len()).sum();
        let (mut objects, mut members) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for family in &families {
            let before = objects.len();
            for combination in &family.matrix.combinations {
                let member = Member { family, combination };
                // The other members would only repeat the mistake.
                let Some(made) = self.objects_of(member, objects.len()) else {
                    self.lacks.clear();
                    self.findings.explained.insert(family.document.name());
                    objects.truncate(before);
                    members.truncate(before);
                    break;
                };
                members.extend(made.iter().map(|_| member));
                objects.extend(made);
            }
        }
        let (mut flaws, mut origins) = (Vec::new(), Origins::default());
        if self.is_too_large {
            return (Vec::new(), flaws, origins, self.demands);
        }
        let expanded =
            objects.iter().zip(&members).filter(|it| it.1.family.is_expanded()).map(|it| it.0);
        let relatives = Relatives::new(expanded, narrowing);
        self.findings.explained.extend(relatives.names().map(String::from));
        let mut linker = relatives.linker();
        for (index, (object, member)) in objects.iter_mut().zip(members).enumerate() {
            origins.add(&object.name, member.family.document.clone());
            let is_known = |name: &str| {
                self.namer.has(name) || name == MATRIX && !member.combination.is_empty()
            };
            object.command_scope = template::scope_of(&object.agent().command, is_known).into();
            linker.expand_lists(index, object, &mut flaws);
            self.fill((index, object), member, &mut linker, &mut flaws);
        }
        (objects, flaws, origins, self.demands)
    }

    /// One, or one for each shard. `count` objects come before them.
    fn objects_of(&mut self, member: Member, count: usize) -> Option<Vec<Object>> {
        let Family { document, matrix, nodes, counts } = member.family;
        if self.is_too_large || !self.has_room(member.family, count + 1, 0) {
            return None;
        }
        let node = self.with_early_fields(document.tree.unpack(), &EARLY_FIELDS, member)?;
        let counts = self.with_early_fields(counts.clone(), &EARLY_COUNTS, member)?;
        let mut object = document.read(&node, &mut self.findings.problems)?;
        let given = |field| counts.get(field).filter(|it| !it.is_null());
        let mut max_parallel = None;
        if let Some(node) = given("maxParallel") {
            max_parallel = node.read::<NonZeroU32>(&document.file).ok();
            let is_single = !member.family.is_expanded();
            let message = match max_parallel {
                None => Some("`maxParallel` is a whole number above 0"),
                Some(_) if is_single && !node.position.in_defaults => Some(
                    "`maxParallel` bounds the instances of a `matrix` or of `shards`, and this \
                     object has neither; remove it",
                ),
                Some(_) => None,
            };
            self.findings.problems.extend(message.map(|it| document.problem(node.position, it)));
        }
        let (of, coordinates) = (object.name.clone(), matrix.coordinates(member.combination));
        let instance = Instance {
            of,
            node: nodes.as_ref().and(coordinates.last()).map(|it| it.value.clone()),
            unmatched: nodes.as_ref().and_then(|it| it.unmatched.clone()),
            matrix: coordinates,
            max_parallel,
            shard: None,
        };
        // A bad name is left for the plan to refuse.
        let is_named =
            is_dns_label(&object.name) && ![template::SELF, PARAMS].contains(&&*object.name);
        if !instance.matrix.is_empty() && is_named {
            let values = Vec::from_iter(instance.matrix.iter().map(|it| it.value.as_str()));
            object.name = self.namer.name(&instance.of, &values);
            *object.instance_mut() = Some(Box::new(instance.clone()));
        }
        let objects = match given("shards").filter(|_| is_named) {
            Some(node) => self.shards_of(&object, &instance, (member, node), count)?,
            None => vec![object],
        };
        let names = Vec::from_iter(objects.iter().map(|it| Some(it.name.as_str())));
        self.note_lacks(document, &names);
        Some(objects)
    }

    fn shards_of(
        &mut self,
        whole: &Object,
        instance: &Instance,
        (member, node): (Member, &Node),
        count: usize,
    ) -> Option<Vec<Object>> {
        let document = &member.family.document;
        let shards = Shards::read(document, node, &mut self.findings.problems)?;
        let wanted = shards.count.get() as usize;
        self.has_room(member.family, count + wanted, wanted - 1).then_some(())?;
        // The paths are for the step, so they lead from where it starts.
        let within = whole.agent().working_dir.as_deref().unwrap_or_default();
        let within = template::fill_text(within, |it| self.early(it, Some(member)).map_err(drop));
        let folder =
            whole.folder.as_deref().unwrap_or("".as_ref()).join(within.unwrap_or_default());
        let shares = shards.deal((document, node), &folder, self.surroundings);
        let shares = shares.map_err(|problem| self.findings.problems.push(problem)).ok()?;
        let count = shares.len() as u32;
        let shard = |(index, files): (u32, Vec<String>)| {
            let name = self.namer.name(&whole.name, &["shard", &(index + 1).to_string()]);
            let mut object = Object { name, ..whole.clone() };
            let shard = Some(Shard { of: whole.name.clone(), index, count, files });
            *object.instance_mut() = Some(Box::new(Instance { shard, ..instance.clone() }));
            object
        };
        Some((0..).zip(shares).map(shard).collect())
    }
}

fn weight(node: &Node) -> usize {
    let mut weight = 0;
    node.walk(&mut |node| weight += NODE_WEIGHT + node.text().map_or(0, str::len));
    weight
}
