//! Builds trees from the parser's events, within limits.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarKind};

use super::{Content, Node};
use crate::problem::{Position, Problem, excerpt};

/// The most bytes that an input file may have.
pub const FILE_LIMIT: usize = 32 << 20;
/// What `!!` stands for.
const STANDARD_TAGS: &str = "tag:yaml.org,2002:";
const DEPTH_LIMIT: usize = 64;
/// Limits on a file once its aliases are expanded.
const NODE_LIMIT: usize = 2_000_000;
const TEXT_LIMIT: usize = 2 * FILE_LIMIT;

/// The documents of a file, less the empty ones.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Node>, Problem> {
    let mut documents = Vec::new();
    parse_each(file, bytes, &mut |document| documents.push(document)).map(|()| documents)
}

/// The same, one at a time. Those before a mistake are handed over too.
pub fn parse_each(file: &str, bytes: &[u8], take: &mut dyn FnMut(Node)) -> Result<(), Problem> {
    if bytes.len() > FILE_LIMIT {
        return Err(Problem::in_file(file, "the file is over the limit of 32 MiB; split it"));
    }
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|&&byte| byte == b'\n').count();
        let position = Position { line: line as u32 + 1, column: 1, in_defaults: false };
        Problem::new(file, position, "this is not UTF-8 text; save the file as UTF-8")
    })?;
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
        let (event, span) = event.map_err(|error| {
            let mut message = format!("this is not valid YAML or JSON: {}", error.info());
            if message.contains("block scalar") {
                message += "; a value that starts with `>` or `|` needs quotes";
            }
            Problem::new(file, position(error.marker()), message)
        })?;
        builder
            .accept(event, position(&span.start), span.is_empty())
            .map_err(|(at, message)| Problem::new(file, at, message))?;
        builder.finished.take().map(&mut *take);
    }
    Ok(())
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line() as u32, column: marker.col() as u32 + 1, in_defaults: false }
}

type Refusal = (Position, String);

/// A list or map whose end has not come yet. A map's children are keys and values in turn.
struct Open {
    position: Position,
    anchor: usize,
    children: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    /// The document that the last event has completed.
    finished: Option<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
    text_bytes: usize,
}

impl Builder {
    fn accept(&mut self, event: Event, position: Position, omitted: bool) -> Result<(), Refusal> {
        match event {
            // Dropping the tag would turn `!= rhel` or `! grep x` into its opposite.
            Event::Scalar { tag: Some(tag), .. } if tag.handle() != STANDARD_TAGS => Err((
                position,
                "YAML takes a leading `!` for a tag; put the value in quotes".into(),
            )),
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let tagged_as_text = tag.is_some_and(|tag| tag.core_suffix() == Some("str"));
                let plain = style.kind() == ScalarKind::Plain && !tagged_as_text;
                let text = if plain && omitted { "".into() } else { value.into() };
                let node = Node { position, content: Content::Scalar { text, plain } };
                self.charge(&node, self.open.len(), position)?;
                self.add(node, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(node) = self.anchors.get(&anchor_id).cloned() else {
                    return Err((position, "an alias cannot stand inside its own anchor".into()));
                };
                self.charge(&node, self.open.len(), position)?;
                self.add(node, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let empty = Node { position, content: Content::List(Vec::new()) };
                self.charge(&empty, self.open.len(), position)?;
                self.open.push(Open { position, anchor: anchor_id, children: Vec::new() });
                Ok(())
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Content::List(items))),
            Event::MappingEnd { .. } => self.close(map),
            _ => Ok(()),
        }
    }

    fn close(&mut self, content: fn(Vec<Node>) -> Result<Content, Refusal>) -> Result<(), Refusal> {
        let Some(Open { position, anchor, mut children }) = self.open.pop() else { return Ok(()) };
        children.shrink_to_fit();
        self.add(Node { position, content: content(children)? }, anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Refusal> {
        if anchor != 0 {
            self.charge(&node, 0, node.position)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None => self.finished = Some(node),
        }
        Ok(())
    }

    /// Counts one more copy of `node` against the limits.
    fn charge(&mut self, node: &Node, depth: usize, at: Position) -> Result<(), Refusal> {
        self.nodes += 1;
        self.text_bytes += node.text().map_or(0, str::len);
        if depth > DEPTH_LIMIT {
            return Err((at, format!("nesting is over the limit of {DEPTH_LIMIT} levels")));
        }
        if self.nodes > NODE_LIMIT || self.text_bytes > TEXT_LIMIT {
            let message = "with its aliases expanded, the file is over the limit of 2,000,000 \
                           values or 64 MiB; split it, or repeat less";
            return Err((at, message.into()));
        }
        match &node.content {
            Content::Scalar { .. } => Ok(()),
            Content::List(items) => items.iter().try_for_each(|it| self.charge(it, depth + 1, at)),
            Content::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.charge(key, depth + 1, at)?;
                self.charge(value, depth + 1, at)
            }),
        }
    }
}

fn map(children: Vec<Node>) -> Result<Content, Refusal> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut inherited = Vec::new();
    let mut seen = HashSet::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        match &key.content {
            Content::Scalar { text, plain: true } if &**text == "<<" => {
                inherit(value, &mut inherited)?;
            }
            Content::Scalar { text, .. } if seen.insert(text.clone()) => entries.push((key, value)),
            Content::Scalar { text, .. } => {
                let message = format!(
                    "`{}` appears twice; remove one, or put `---` between documents",
                    excerpt(text)
                );
                return Err((key.position, message));
            }
            _ => return Err((key.position, "a key must be text, not a list or a map".into())),
        }
    }
    inherited.retain(|(key, _)| key.text().is_some_and(|text| seen.insert(text.into())));
    entries.append(&mut inherited);
    Ok(Content::Map(entries))
}

fn inherit(source: Node, entries: &mut Vec<(Node, Node)>) -> Result<(), Refusal> {
    match source.content {
        Content::Map(more) => {
            entries.extend(more);
            Ok(())
        }
        Content::List(sources) => sources.into_iter().try_for_each(|it| inherit(it, entries)),
        Content::Scalar { .. } => {
            Err((source.position, "`<<` takes a map or a list of maps".into()))
        }
    }
}
