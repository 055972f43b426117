//! Fills in `params` and `matrix`, and points templates at instances.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::{Expansion, Member};
use crate::object::Object;
use crate::plan::{Flaw, Index};
use crate::problem::Position;
use crate::suite::document::Document;
use crate::suite::params::Param;
use crate::suite::references::Linker;
use crate::template::{self, Field, Filling, PARAMS, Reference};
use crate::yaml::{Content, Node};

/// The fields that are read before any step starts, and so take only `params` and `matrix`.
pub(super) const EARLY_FIELDS: [&[&str]; 6] = [
    &["spec", "expiresAfter"],
    &["spec", "retries"],
    &["spec", "locks"],
    &["spec", "expect"],
    &["spec", "agent", "timeout"],
    &["spec", "agent", "files"],
];
pub(super) const EARLY_COUNTS: [&[&str]; 2] = [&["shards"], &["maxParallel"]];

impl<'a> Expansion<'a> {
    pub(super) fn fill(
        &mut self,
        (index, object): (Index, &mut Object),
        member: Member,
        linker: &mut Linker,
        flaws: &mut Vec<Flaw>,
    ) {
        let (mut fillings, document) = (BTreeMap::new(), &member.family.document);
        let tree = LazyCell::new(|| document.tree.unpack());
        template::for_each_reference(object, |path, field, reference| {
            let filling = match member.look_up(reference) {
                Some(value) => value.map(|text| Some(Filling::Text(text))),
                None if reference.name == PARAMS => {
                    let place = || {
                        let path = [&["spec".into(), "agent".into()], path].concat();
                        (&*document.file, tree.locate(&path))
                    };
                    self.param(reference, field, place, &object.name)
                }
                None => linker.one(object, reference).map(|name| name.map(Filling::Of)),
            };
            match filling {
                Ok(filling) => fillings.extend(filling.map(|it| (reference.to_string(), it))),
                Err(message) => {
                    flaws.push(
                        path.iter().fold(Flaw::new(index, "spec.agent", message), Flaw::under),
                    );
                    // What is left must not read as a second mistake.
                    fillings.insert(reference.to_string(), Filling::Of(PARAMS));
                }
            }
        });
        if !fillings.is_empty() {
            let refusal = template::fill(object, &fillings).err();
            flaws.extend(refusal.map(|message| Flaw::new(index, "spec.agent", message)));
        }
    }

    /// A secret one stays a template until its step starts, so that no record has its value.
    fn param<'d>(
        &mut self,
        reference: Reference,
        field: Field,
        place: impl FnOnce() -> (&'d str, Position),
        object: &str,
    ) -> Result<Option<Filling<'a>>, String> {
        match self.params.look_up(reference.path, &mut self.demands)? {
            Param::Plain(text) => return Ok(Some(Filling::Text(text))),
            Param::Secret if field != Field::Value => {
                return Err(template::not_for_pods(reference));
            }
            Param::Secret => {}
            Param::Lacking => self.demands.lack(reference, place(), Some(object)),
        }
        Ok(None)
    }

    /// A field that lacks a parameter is left out: its object may not be asked for.
    pub(super) fn with_early_fields(
        &mut self,
        mut node: Node,
        fields: &[&[&str]],
        member: Member,
    ) -> Option<Node> {
        let mut is_sound = true;
        for path in fields {
            if let Some(field) = path.iter().try_fold(&mut node, |node, key| node.get_mut(key)) {
                let before = self.lacks.len();
                is_sound &= self.fill_early(&member.family.document, field, Some(member)).is_some();
                if self.lacks.len() > before {
                    field.content = Content::Scalar { text: "".into(), plain: true };
                }
            }
        }
        is_sound.then_some(node)
    }

    pub(super) fn fill_early(
        &mut self,
        document: &Document,
        field: &mut Node,
        member: Option<Member>,
    ) -> Option<()> {
        let before = self.findings.problems.len();
        field.walk_mut(&mut |node| {
            let Some(text) = node.text().filter(|text| text.contains("${")) else { return };
            let look_up =
                |it: Reference| self.early(it, member).map_err(|why| (it.path.to_owned(), why));
            match template::fill_text(text, look_up) {
                // An empty value must not read as an absent field.
                Ok(text) => {
                    let plain = text.parse::<u32>().is_ok();
                    node.content = Content::Scalar { text: text.into(), plain };
                }
                Err((key, None)) => self.lacks.push((key, node.position)),
                Err((_, Some(why))) => {
                    self.findings.problems.push(document.problem(node.position, why))
                }
            }
        });
        (self.findings.problems.len() == before).then_some(())
    }

    /// The error is nothing for a parameter that has no value.
    pub(super) fn early<'v>(
        &mut self,
        reference: Reference,
        member: Option<Member<'v>>,
    ) -> Result<&'v str, Option<String>>
    where
        'a: 'v,
    {
        if let Some(value) = member.and_then(|member| member.look_up(reference)) {
            return Ok(value?);
        } else if reference.name != PARAMS {
            return Err(Some(format!(
                "{reference} cannot stand here; only `params` can, and the object's own `matrix`"
            )));
        }
        match self.params.look_up(reference.path, &mut self.demands)? {
            Param::Plain(text) => Ok(text),
            Param::Secret => Err(Some(template::not_for_pods(reference))),
            Param::Lacking => Err(None),
        }
    }

    pub(super) fn note_lacks(&mut self, document: &Document, objects: &[Option<&str>]) {
        for (key, position) in self.lacks.drain(..) {
            for &object in objects {
                let reference = Reference { name: PARAMS, path: &key };
                self.demands.lack(reference, (&document.file, position), object);
            }
        }
    }
}
