//! An object's `matrix`, read into the combinations that it stands for.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::instance::Coordinate;
use crate::plan::OBJECT_LIMIT;
use crate::problem::{Position, choose_from, excerpt};
use crate::template::{self, Reference};
use crate::yaml::{Content, Node};

const EXCLUDE: &str = "exclude";
const INCLUDE: &str = "include";

pub(super) type Mistake = (Position, String);

/// For each axis, the place of a value on it.
pub(super) type Combination = Vec<usize>;

pub(super) struct Matrix {
    pub axes: Vec<Axis>,
    pub combinations: Vec<Combination>,
}

pub(super) struct Axis {
    pub name: String,
    values: Vec<Value>,
    places: HashMap<String, usize>,
}

struct Value {
    name: String,
    /// A map's scalars, by their dotted paths.
    fields: BTreeMap<String, String>,
}

impl Matrix {
    /// Of an object that has none.
    pub fn single() -> Self {
        Self { axes: Vec::new(), combinations: vec![Vec::new()] }
    }

    pub fn read(node: &Node) -> Result<Self, Mistake> {
        if !matches!(node.content, Content::Map(_)) {
            return Err((node.position, "`matrix` is a map of `AXIS: [VALUE, …]`".into()));
        }
        let is_axis = |(key, _): &&(Node, Node)| !matches!(key.text(), Some(EXCLUDE | INCLUDE));
        let axes = node.entries().iter().filter(is_axis).map(|(key, list)| Axis::read(key, list));
        let mut matrix = Self { axes: axes.collect::<Result<_, _>>()?, ..Self::single() };
        let size =
            matrix.axes.iter().fold(1, |size: usize, it| size.saturating_mul(it.values.len()));
        if size > OBJECT_LIMIT {
            let sizes = Vec::from_iter(matrix.axes.iter().map(|it| it.values.len().to_string()));
            let message = format!(
                "`matrix` has {} combinations, over the limit of 20,000 objects; shorten its axes, \
                 or list those that you need under `include`",
                excerpt(&sizes.join(" × "))
            );
            return Err((node.position, message));
        }
        matrix.combinations = (0..size).map(|number| matrix.combination(number)).collect();
        combinations_under(node, EXCLUDE)?.iter().try_for_each(|it| matrix.exclude(it))?;
        let included = combinations_under(node, INCLUDE)?;
        if matrix.axes.is_empty() {
            let keys = included.first().map_or(&[][..], Node::entries);
            matrix.axes = keys.iter().map(|(key, _)| Axis::named(key)).collect::<Result<_, _>>()?;
            matrix.combinations.clear();
        }
        let mut seen = HashSet::<Combination>::from_iter(matrix.combinations.iter().cloned());
        for entry in included {
            let combination = matrix.whole(entry)?;
            matrix.combinations.extend(seen.insert(combination.clone()).then_some(combination));
        }
        if matrix.combinations.is_empty() {
            let message =
                "`matrix` comes to no combination, so nothing would run; give it one, or remove it";
            return Err((node.position, message.into()));
        }
        Ok(matrix)
    }

    /// Adds a last axis, for a field other than `matrix` that stands `at` some place.
    pub fn cross(&mut self, name: &str, values: &[String], at: Position) -> Result<(), Mistake> {
        if self.axis(name).is_ok() {
            return Err((
                at,
                format!("this adds the axis `{name}`, which `matrix` has too; rename that"),
            ));
        } else if self.combinations.len().saturating_mul(values.len()) > OBJECT_LIMIT {
            let (count, more) = (values.len(), self.combinations.len());
            return Err((
                at,
                format!("this makes {more} × {count} instances, over the limit of 20,000"),
            ));
        }
        let mut axis = Axis { name: name.into(), values: Vec::new(), places: HashMap::new() };
        for name in values {
            axis.add(Value { name: name.clone(), fields: BTreeMap::new() }, at)?;
        }
        self.axes.push(axis);
        let longer =
            |known: Combination| (0..values.len()).map(move |it| [&known[..], &[it]].concat());
        self.combinations =
            std::mem::take(&mut self.combinations).into_iter().flat_map(longer).collect();
        Ok(())
    }

    /// The last axis changes fastest.
    fn combination(&self, mut number: usize) -> Combination {
        let mut places = vec![0; self.axes.len()];
        for (place, axis) in places.iter_mut().zip(&self.axes).rev() {
            (*place, number) = (number % axis.values.len(), number / axis.values.len());
        }
        places
    }

    fn axis(&self, name: &str) -> Result<usize, String> {
        self.axes.iter().position(|axis| axis.name == name).ok_or_else(|| {
            let advice = choose_from(name, &Vec::from_iter(self.axes.iter().map(|it| &*it.name)));
            format!("the matrix has no axis `{}`; {advice}", excerpt(name))
        })
    }

    fn exclude(&mut self, entry: &Node) -> Result<(), Mistake> {
        let mut pattern = Vec::new();
        for (key, node) in entry.entries() {
            let axis =
                self.axis(key.text().unwrap_or_default()).map_err(|it| (key.position, it))?;
            let (Axis { name, values, places }, value) = (&self.axes[axis], Value::read(node)?);
            let place = places.get(&value.name).ok_or_else(|| {
                let known = excerpt(&Vec::from_iter(values.iter().map(|it| &*it.name)).join(", "));
                let value = excerpt(&value.name);
                (
                    node.position,
                    format!("`{name}` has no value `{value}` to exclude; it has: {known}"),
                )
            })?;
            pattern.push((axis, *place));
        }
        self.combinations.retain(|it| pattern.iter().any(|&(axis, place)| it[axis] != place));
        Ok(())
    }

    /// Reads an entry of `include`, whose values may be new.
    fn whole(&mut self, entry: &Node) -> Result<Combination, Mistake> {
        for (key, _) in entry.entries() {
            self.axis(key.text().unwrap_or_default()).map_err(|it| (key.position, it))?;
        }
        let place_on = |axis: &mut Axis| {
            let node = entry.get(&axis.name).ok_or_else(|| {
                let message =
                    format!("`include` adds whole combinations; give `{}` too", axis.name);
                (entry.position, message)
            })?;
            let value = Value::read(node)?;
            match axis.places.get(&value.name) {
                Some(&it) if value.fields.is_empty() || value.fields == axis.values[it].fields => {
                    Ok(it)
                }
                _ => axis.add(value, node.position),
            }
        };
        self.axes.iter_mut().map(place_on).collect()
    }

    pub fn coordinates(&self, combination: &Combination) -> Vec<Coordinate> {
        let coordinate = |(axis, &place): (&Axis, &usize)| Coordinate {
            axis: axis.name.clone(),
            value: axis.values[place].name.clone(),
        };
        self.axes.iter().zip(combination).map(coordinate).collect()
    }

    /// What `${matrix.AXIS}` or `${matrix.AXIS.key}` stands for.
    pub fn look_up(&self, combination: &Combination, reference: Reference) -> Result<&str, String> {
        let (name, key) = reference.path.split_once('.').unwrap_or((reference.path, "name"));
        let axis = self.axis(name).map_err(|message| format!("{reference}: {message}"))?;
        let Value { name: value, fields } = &self.axes[axis].values[combination[axis]];
        let text = if key == "name" { Some(value) } else { fields.get(key) };
        text.map(String::as_str).ok_or_else(|| {
            format!(
                "{reference}: the value `{}` of `{name}` has no `{key}`; add it there",
                excerpt(value)
            )
        })
    }
}

fn combinations_under<'a>(matrix: &'a Node, key: &str) -> Result<&'a [Node], Mistake> {
    let Some(node) = matrix.get(key).filter(|it| !it.is_null()) else { return Ok(&[]) };
    let mistake =
        |at| (at, format!("`{key}` is a list of combinations, such as `[{{AXIS: VALUE}}]`"));
    let Content::List(items) = &node.content else { return Err(mistake(node.position)) };
    let empty = items.iter().find(|item| item.entries().is_empty());
    empty.map_or(Ok(items), |item| Err(mistake(item.position)))
}

impl Axis {
    fn named(key: &Node) -> Result<Self, Mistake> {
        let name = key.text().filter(|it| template::is_param_key(it) && !it.contains('.'));
        let rule = "an axis's name has letters, digits, `_` and `-`";
        let name = name.ok_or((key.position, rule.to_owned()))?.into();
        Ok(Self { name, values: Vec::new(), places: HashMap::new() })
    }

    fn read(key: &Node, list: &Node) -> Result<Self, Mistake> {
        let mut axis = Self::named(key)?;
        match &list.content {
            Content::List(items) if !items.is_empty() => {
                for item in items {
                    axis.add(Value::read(item)?, item.position)?;
                }
                Ok(axis)
            }
            _ => Err((
                list.position,
                format!("the axis `{}` needs a list of one value or more", axis.name),
            )),
        }
    }

    fn add(&mut self, value: Value, position: Position) -> Result<usize, Mistake> {
        let place = self.values.len();
        if self.places.insert(value.name.clone(), place).is_some() {
            let (axis, value) = (&self.name, excerpt(&value.name));
            return Err((
                position,
                format!("`{axis}` has the value `{value}` already; remove or rename one"),
            ));
        }
        self.values.push(value);
        Ok(place)
    }
}

impl Value {
    fn read(node: &Node) -> Result<Self, Mistake> {
        let name = if node.entries().is_empty() { Some(node) } else { node.get("name") };
        let name = name.filter(|name| !name.is_null()).and_then(Node::text).ok_or_else(|| {
            (
                node.position,
                "a value of a matrix is text, a number, or a map with a `name`".to_owned(),
            )
        })?;
        let mut fields = BTreeMap::new();
        for (key, value) in node.entries() {
            flatten(key.text().unwrap_or_default().into(), value, &mut fields);
        }
        Ok(Self { name: name.into(), fields })
    }
}

fn flatten(path: String, node: &Node, fields: &mut BTreeMap<String, String>) {
    match &node.content {
        Content::Scalar { text, .. } => drop(fields.insert(path, text.to_string())),
        Content::List(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(at, it)| flatten(format!("{path}.{at}"), it, fields));
        }
        Content::Map(entries) => {
            for (key, value) in entries {
                flatten(format!("{path}.{}", key.text().unwrap_or_default()), value, fields);
            }
        }
    }
}
