//! A partial object, and whether a real one matches it.

use jmespath::ast::Ast;
use serde_json::Value;
use testrig_core::problem::excerpt;

/// JMESPath's parser recurses, at most once for each of these signs.
const NESTING_SIGNS: [char; 10] = ['(', '[', '{', '!', '&', '.', '|', '<', '=', '>'];
const MOST_SIGNS: usize = 200;

/// What an object, or a part of one, must look like.
#[derive(Debug)]
pub struct Pattern(Shape);

#[derive(Debug)]
enum Shape {
    Scalar(Value),
    /// As in Chainsaw, the list must have exactly this length.
    List(Vec<Shape>),
    Map(Vec<(Key, Shape)>),
}

#[derive(Debug)]
struct Key {
    spelling: String,
    selector: Selector,
    /// With `~.` before it, each item of the selected list must match.
    for_each: bool,
}

#[derive(Debug)]
enum Selector {
    Field(String),
    Expression(String),
}

/// The order makes `max` "and": one difference settles it, whatever else is unknown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    Matches,
    /// An expression failed on this object, for this reason.
    Unknown(String),
    Differs(String),
}

impl Pattern {
    /// Every expression is checked here, since there may be no object to try it on.
    pub(super) fn new(value: &Value) -> Result<Self, String> {
        Shape::new(value).map(Self)
    }

    /// A difference says where it is.
    pub fn compare(&self, object: &Value) -> Comparison {
        self.0.compare(object, "")
    }
}

impl Shape {
    fn new(value: &Value) -> Result<Self, String> {
        Ok(match value {
            Value::Object(fields) => {
                let field = |(key, value): (&String, _)| Ok((Key::new(key)?, Self::new(value)?));
                Self::Map(fields.iter().map(field).collect::<Result<_, String>>()?)
            }
            Value::Array(items) => {
                Self::List(items.iter().map(Self::new).collect::<Result<_, _>>()?)
            }
            Value::String(text) if in_parentheses(text).is_some() || text.starts_with('\\') => {
                return Err(format!("the value `{}` is not plain text", excerpt(text)));
            }
            scalar => Self::Scalar(scalar.clone()),
        })
    }

    fn compare(&self, actual: &Value, path: &str) -> Comparison {
        let differs = |expected: String| {
            Comparison::Differs(format!(
                "{path} is {}, not {expected}",
                excerpt(&actual.to_string())
            ))
        };
        match (self, actual) {
            (Self::Scalar(Value::Number(expected)), Value::Number(actual))
                if expected.as_f64() == actual.as_f64() =>
            {
                Comparison::Matches
            }
            (Self::Scalar(expected), _) if expected == actual => Comparison::Matches,
            (Self::Scalar(expected), _) => differs(expected.to_string()),
            (Self::List(shapes), Value::Array(items)) if shapes.len() == items.len() => {
                let pairs = shapes.iter().zip(items).enumerate();
                all(pairs.map(|(at, (shape, item))| shape.compare(item, &format!("{path}[{at}]"))))
            }
            (Self::List(shapes), _) => differs(format!("a list of {}", shapes.len())),
            // Else `(ready == desired): true` would hold of an object that has no status yet.
            (Self::Map(_), Value::Null) => differs("a map".into()),
            (Self::Map(fields), _) if fields.is_empty() && !actual.is_object() => {
                differs("a map".into())
            }
            (Self::Map(fields), _) => {
                all(fields.iter().map(|(key, it)| key.compare(it, actual, path)))
            }
        }
    }
}

impl Key {
    fn new(spelling: &str) -> Result<Self, String> {
        let (for_each, rest) =
            spelling.strip_prefix("~.").map_or((false, spelling), |it| (true, it));
        let selector = match in_parentheses(rest) {
            Some(expression) => {
                check(expression).map_err(|why| format!("`{}`: {why}", excerpt(spelling)))?;
                Selector::Expression(expression.into())
            }
            None if rest.starts_with(['(', '~', '\\']) || rest.contains("->") => {
                return Err(format!(
                    "`{}` is neither a field nor an expression",
                    excerpt(spelling)
                ));
            }
            None => Selector::Field(rest.into()),
        };
        Ok(Self { spelling: spelling.into(), selector, for_each })
    }

    fn compare(&self, shape: &Shape, parent: &Value, path: &str) -> Comparison {
        let path = format!("{path}{}{}", if path.is_empty() { "" } else { "." }, self.spelling);
        let result;
        let actual = match &self.selector {
            Selector::Field(name) => &parent[name],
            Selector::Expression(expression) => match evaluate(expression, parent) {
                Ok(value) => {
                    result = value;
                    &result
                }
                Err(why) => return Comparison::Unknown(format!("{path}: {why}")),
            },
        };
        match actual {
            _ if !self.for_each => shape.compare(actual, &path),
            Value::Array(items) => all(items.iter().map(|item| shape.compare(item, &path))),
            _ => Comparison::Differs(format!("{path} is not a list")),
        }
    }
}

fn all(comparisons: impl Iterator<Item = Comparison>) -> Comparison {
    comparisons.max().unwrap_or(Comparison::Matches)
}

fn in_parentheses(text: &str) -> Option<&str> {
    text.strip_prefix('(')?.strip_suffix(')')
}

fn evaluate(expression: &str, value: &Value) -> Result<Value, String> {
    let result = jmespath::compile(expression).and_then(|it| it.search(value));
    serde_json::to_value(&*result.map_err(|it| it.reason.to_string())?).map_err(|it| it.to_string())
}

fn check(expression: &str) -> Result<(), String> {
    if expression.matches(NESTING_SIGNS).count() > MOST_SIGNS {
        return Err("it is too complex".into());
    }
    let tree = jmespath::parse(expression).map_err(|error| error.reason.to_string())?;
    unknown_function(&tree).map_or(Ok(()), |name| Err(format!("JMESPath has no function `{name}`")))
}

fn unknown_function(tree: &Ast) -> Option<&str> {
    match tree {
        Ast::Function { name, .. } if jmespath::DEFAULT_RUNTIME.get_function(name).is_none() => {
            Some(name)
        }
        Ast::Function { args: parts, .. } | Ast::MultiList { elements: parts, .. } => {
            parts.iter().find_map(unknown_function)
        }
        Ast::MultiHash { elements, .. } => {
            elements.iter().find_map(|it| unknown_function(&it.value))
        }
        Ast::Comparison { lhs, rhs, .. }
        | Ast::Condition { predicate: lhs, then: rhs, .. }
        | Ast::Projection { lhs, rhs, .. }
        | Ast::And { lhs, rhs, .. }
        | Ast::Or { lhs, rhs, .. }
        | Ast::Subexpr { lhs, rhs, .. } => unknown_function(lhs).or_else(|| unknown_function(rhs)),
        Ast::Expref { ast: node, .. }
        | Ast::Flatten { node, .. }
        | Ast::Not { node, .. }
        | Ast::ObjectValues { node, .. } => unknown_function(node),
        Ast::Identity { .. }
        | Ast::Field { .. }
        | Ast::Index { .. }
        | Ast::Literal { .. }
        | Ast::Slice { .. } => None,
    }
}
