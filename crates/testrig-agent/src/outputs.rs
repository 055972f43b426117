//! The outputs file: a JSON object, `KEY=VALUE` lines, or one after the other. The last value of
//! a key wins, but those of [`SENSITIVE_KEYS`] add up. A value is the rest of its line, with no
//! quoting; a line that starts with `#` is a comment.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Deserializer, Map, Value};

use crate::contract::{OUTPUTS_LIMIT, SENSITIVE_KEYS};

/// Why a text is not an outputs file. It never quotes the text, which may be secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// A line is neither JSON nor `KEY=VALUE`.
    #[error(
        "line {line} is not KEY=VALUE; write a value that has line breaks with `testrig output`"
    )]
    NotKeyValue {
        /// Counted from 1.
        line: usize,
    },
    /// A JSON object is malformed or cut short.
    #[error("the JSON object is malformed or cut short at line {line}")]
    BadJson {
        /// Counted from 1.
        line: usize,
    },
}

/// Why an outputs file could not be read or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The system refused.
    #[error("cannot use the outputs file {0}: {1}")]
    Io(PathBuf, io::Error),
    /// What the file holds is malformed.
    #[error("the outputs file {0} is malformed: {1}")]
    Malformed(PathBuf, ParseError),
    /// The change would take the file to this many bytes, past [`OUTPUTS_LIMIT`].
    #[error("the outputs would take {0} bytes, and the limit is {OUTPUTS_LIMIT}")]
    TooLarge(usize),
}

/// Reads the text of an outputs file. An empty text has no outputs.
pub fn parse(text: &str) -> Result<Map<String, Value>, ParseError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let line_at = |rest: &str| text[..text.len() - rest.len()].matches('\n').count() + 1;
    let (mut outputs, mut marked) = (Map::new(), BTreeSet::new());
    let mut add = |more: Map<String, Value>| {
        marked.extend(sensitive_keys(&more));
        outputs.extend(more);
    };
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if rest.starts_with('{') {
            let mut objects = Deserializer::from_str(rest).into_iter::<Map<String, Value>>();
            let object = objects.next().transpose().map_err(|error| ParseError::BadJson {
                line: line_at(rest) + error.line().saturating_sub(1),
            })?;
            add(object.unwrap_or_default());
            rest = &rest[objects.byte_offset()..];
        } else if rest.starts_with('#') {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else {
            let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
            let (key, value) = line
                .split_once('=')
                .filter(|(key, _)| !key.is_empty() && !key.contains(char::is_whitespace))
                .ok_or_else(|| ParseError::NotKeyValue { line: line_at(rest) })?;
            add(Map::from_iter([(
                key.to_owned(),
                value.strip_suffix('\r').unwrap_or(value).into(),
            )]));
            rest = after;
        }
        rest = rest.trim_start();
    }
    if marked != BTreeSet::from_iter(sensitive_keys(&outputs)) {
        outputs.insert(SENSITIVE_KEYS.to_owned(), Value::from_iter(marked));
    }
    Ok(outputs)
}

/// The keys that `outputs` itself declares sensitive, through [`SENSITIVE_KEYS`].
pub fn sensitive_keys(outputs: &Map<String, Value>) -> Vec<String> {
    let keys: Vec<&str> = match outputs.get(SENSITIVE_KEYS) {
        Some(Value::Array(keys)) => keys.iter().filter_map(Value::as_str).collect(),
        Some(Value::String(keys)) => keys.split(',').map(str::trim).collect(),
        _ => Vec::new(),
    };
    keys.into_iter().filter(|key| !key.is_empty()).map(str::to_owned).collect()
}

/// Adds `key` to the keys that `outputs` declares sensitive.
pub fn mark_sensitive(outputs: &mut Map<String, Value>, key: &str) {
    let mut keys = sensitive_keys(outputs);
    if !keys.iter().any(|known| known == key) {
        keys.push(key.to_owned());
    }
    outputs.insert(SENSITIVE_KEYS.to_owned(), keys.into());
}

/// Reads an outputs file. One that does not exist has no outputs.
pub fn read(path: &Path) -> Result<Map<String, Value>, FileError> {
    match fs::read_to_string(path) {
        Ok(text) => parse(&text).map_err(|error| FileError::Malformed(path.to_owned(), error)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Map::new()),
        Err(error) => Err(FileError::Io(path.to_owned(), error)),
    }
}

/// Changes an outputs file. Concurrent calls take turns, and a reader sees the file as it was
/// before or after, even if this process is killed.
pub fn update(path: &Path, change: impl FnOnce(&mut Map<String, Value>)) -> Result<(), FileError> {
    let io_error = |error| FileError::Io(path.to_owned(), error);
    // The file is replaced on every change, so the lock is on its folder.
    let folder = File::open(path.with_file_name(".")).map_err(io_error)?;
    folder.lock().map_err(io_error)?;

    let mut outputs = read(path)?;
    change(&mut outputs);
    let text = format!("{}\n", Value::Object(outputs));
    if text.len() > OUTPUTS_LIMIT {
        return Err(FileError::TooLarge(text.len()));
    }
    replace(path, text.as_bytes()).map_err(io_error)
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    // testrig's folder keeps others out; in a pod, the collector may run as another user.
    file.set_permissions(Permissions::from_mode(0o666))?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(text: &str) -> Value {
        Value::Object(parse(text).unwrap())
    }

    #[test]
    fn lines_are_strings_and_the_last_wins() {
        assert_eq!(parsed("a=1\nb= x=y \nc=\na=2"), json!({"a": "2", "b": " x=y ", "c": ""}));
        assert_eq!(parsed("a={\"b\": 1}"), json!({"a": "{\"b\": 1}"}));
    }

    #[test]
    fn byte_order_marks_carriage_returns_comments_and_blank_lines_change_nothing() {
        assert_eq!(parsed("# a note\na=#1\n#b=2"), json!({"a": "#1"}));
        assert_eq!(parsed("\u{feff}\r\na=1\r\n\r\nb=2\r\n"), json!({"a": "1", "b": "2"}));
        assert_eq!(parsed("\u{feff}{\r\n\"a\": 1\r\n}\r\n"), json!({"a": 1}));
        assert_eq!(parsed(" \n"), json!({}));
    }

    #[test]
    fn lines_and_objects_may_be_appended_to_an_object() {
        assert_eq!(
            parsed("{\"a\": [1], \"b\": 2}b=3\n{\"c\": true}\n"),
            json!({"a": [1], "b": "3", "c": true})
        );
    }

    #[test]
    fn errors_name_the_line() {
        for text in ["a=1\n\nhunter2", "a=1\n\n=x", "{\n}\nthe key=x", "\n\n[1]"] {
            assert_eq!(parse(text), Err(ParseError::NotKeyValue { line: 3 }), "{text:?}");
        }
        assert_eq!(parse("a=1\n{\n\"b\": hunter2}"), Err(ParseError::BadJson { line: 3 }));
        assert_eq!(parse("{\"b\": \"cut"), Err(ParseError::BadJson { line: 1 }));
    }

    #[test]
    fn marking_keeps_the_keys_that_a_script_declared() {
        let mut outputs = parse("testrigSensitive=a, b,").unwrap();
        mark_sensitive(&mut outputs, "c");
        mark_sensitive(&mut outputs, "a");
        assert_eq!(sensitive_keys(&outputs), ["a", "b", "c"]);
    }

    #[test]
    fn a_later_mark_does_not_undo_an_earlier_one() {
        let outputs =
            parse("testrigSensitive=a\n{\"testrigSensitive\": [\"b\"]}\ntestrigSensitive=c");
        assert_eq!(sensitive_keys(&outputs.unwrap()), ["a", "b", "c"]);
    }

    #[test]
    fn concurrent_updates_all_land_in_a_file_that_any_user_reads() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("outputs");
        std::thread::scope(|scope| {
            for n in 0..16 {
                scope.spawn(move || {
                    update(path, |outputs| outputs.extend([(n.to_string(), n.into())])).unwrap();
                });
            }
        });
        assert_eq!(read(path).unwrap().len(), 16);
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o666);
    }

    #[test]
    fn an_update_past_the_limit_leaves_the_file_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("outputs");
        fs::write(&path, "id=7\n").unwrap();
        let huge = ("huge".to_owned(), "x".repeat(OUTPUTS_LIMIT).into());
        let result = update(&path, |outputs| outputs.extend([huge]));
        assert!(matches!(result, Err(FileError::TooLarge(_))));
        assert_eq!(fs::read_to_string(&path).unwrap(), "id=7\n");
    }
}
