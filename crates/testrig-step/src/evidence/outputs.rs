//! Follows a step's outputs file, also one that a dying step left unfinished, and finds the secrets
//! in it.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use testrig_agent::contract::OUTPUTS_LIMIT;
use testrig_agent::outputs::{self, ParseError};
use testrig_core::template::Outputs;

use crate::mask::Secrets;
use crate::memory::{Blob, Memory, all_sensitive_keys, leaves, values_at};

/// A longer value counts only if it is the last, since an agent may save a large state many times.
const INTERIM_VALUE_LIMIT: usize = 16 << 10;
/// Memory has to fit in a Secret, beside the outputs.
const REMEMBERED_LIMIT: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct OutputsFile {
    pub memory: Memory,
    /// A destroy that overwrites its outputs file must not cost its retry what create wrote.
    first_outputs: Outputs,
    /// The keys that have been declared sensitive, before the step started or since.
    sensitive_keys: Vec<String>,
    /// The file as it was last seen, if it could not be read whole, and why.
    malformed: Option<(String, String)>,
    /// Whether a sensitive key has ever had a value.
    pub had_secret: bool,
}

impl OutputsFile {
    pub fn new(memory: Memory, sensitive_keys: Vec<String>) -> Self {
        let first_outputs = memory.outputs.clone();
        Self { memory, first_outputs, sensitive_keys, malformed: None, had_secret: false }
    }

    /// Takes in the whole file, as it is now.
    pub fn update(&mut self, text: &str, secrets: &Secrets) {
        match parse(text) {
            Ok(outputs) => {
                self.memory.outputs =
                    self.first_outputs.clone().into_iter().chain(outputs).collect();
                self.malformed = None;
            }
            Err(cause) => {
                // Destroy may need what there is.
                self.memory.outputs.extend(whole_lines(text).flatten());
                self.malformed = Some((text.to_owned(), cause));
            }
        }
        self.learn_interim_values(text, secrets);
        self.remember_secrets_inside(secrets);
    }

    /// Whoever gets only this memory, such as a borrower, must also hide the secrets of other
    /// objects that its outputs hold.
    fn remember_secrets_inside(&mut self, secrets: &Secrets) {
        let (masker, Memory { outputs, sensitive, .. }) = (secrets.masker(), &mut self.memory);
        let own = HashSet::<Vec<u8>>::from_iter(values_at(outputs, &self.sensitive_keys));
        let mut texts = keys_in(outputs);
        texts.extend(outputs.values().flat_map(leaves).filter(|leaf| !own.contains(leaf)));
        let lines = sensitive.iter().flat_map(|blob| blob.0.split(|&byte| byte == b'\n'));
        let known = HashSet::<&[u8]>::from_iter(lines.map(<[u8]>::trim_ascii));
        let found = texts.iter().flat_map(|text| masker.found_in(text));
        let new = Vec::from_iter(found.filter(|it| !known.contains(it)).map(|it| Blob(it.into())));
        sensitive.extend(new);
    }

    /// A value stays secret when a later line or a later version of the file replaces it.
    fn learn_interim_values(&mut self, text: &str, secrets: &Secrets) {
        // An unfinished line may hold only the first letter of a value, which is no secret.
        let finished = text.rfind(['\n', '}']).map_or("", |last| &text[..=last]);
        let versions = Vec::from_iter(whole_lines(text).chain(parse(finished)));
        let marked = versions.iter().flat_map(outputs::sensitive_keys);
        let keys = BTreeSet::from_iter(self.sensitive_keys.drain(..).chain(marked));
        self.sensitive_keys.extend(keys);
        let keys = all_sensitive_keys(&self.sensitive_keys, &self.memory.outputs);
        if keys.is_empty() {
            return;
        }
        let mut values = Vec::from_iter(versions.iter().flat_map(|it| values_at(it, &keys)));
        // Unlike JSON that is cut short, this does not pass. It is a value with line breaks.
        if matches!(outputs::parse(finished), Err(ParseError::NotKeyValue { .. })) {
            values.extend(every_possible_value(finished));
        }
        values.retain(|value| value.len() <= INTERIM_VALUE_LIMIT);
        secrets.learn(values.iter().map(Vec::as_slice));
        self.had_secret |= !values.is_empty();

        let mut remembered: usize = self.memory.sensitive.iter().map(|blob| blob.0.len()).sum();
        for value in values {
            let length = value.len();
            if remembered + length <= REMEMBERED_LIMIT && self.memory.sensitive.insert(Blob(value))
            {
                remembered += length;
            }
        }
    }

    /// Learns the last values.
    pub fn finish(&mut self, secrets: &Secrets) {
        let keys = all_sensitive_keys(&self.sensitive_keys, &self.memory.outputs);
        let mut values = values_at(&self.memory.outputs, &keys);
        if let Some((text, _)) = self.malformed.as_ref().filter(|_| !keys.is_empty()) {
            values.extend(every_possible_value(text));
        }
        secrets.learn(values.iter().map(Vec::as_slice));
        self.had_secret |= !values.is_empty();
        self.memory.sensitive.extend(values.into_iter().map(Blob));
        self.remember_secrets_inside(secrets);
    }

    /// Why the file cannot be used, if it cannot.
    pub fn flaw(&self) -> Option<&str> {
        self.malformed.as_ref().map(|(_, cause)| cause.as_str())
    }
}

fn parse(text: &str) -> Result<Outputs, String> {
    if text.len() > OUTPUTS_LIMIT {
        return Err("it is over the limit of 512 KiB; put large data in TESTRIG_RESULTS".into());
    }
    outputs::parse(text).map_err(|error| error.to_string())
}

/// The outputs of each whole line that makes sense by itself.
fn whole_lines(text: &str) -> impl Iterator<Item = Outputs> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.filter_map(|line| outputs::parse(line).ok())
}

/// The keys of `outputs`, at any depth.
fn keys_in(outputs: &Outputs) -> Vec<Vec<u8>> {
    fn inside(value: &Value) -> Vec<Vec<u8>> {
        match value {
            Value::Object(map) => keys_in(map),
            Value::Array(items) => items.iter().flat_map(inside).collect(),
            _ => Vec::new(),
        }
    }
    outputs.keys().map(|key| key.clone().into()).chain(outputs.values().flat_map(inside)).collect()
}

/// In a malformed file there is no telling which text is the secret.
fn every_possible_value(text: &str) -> Vec<Vec<u8>> {
    let after_key = text.lines().map(|line| line.split_once('=').map_or(line, |(_, value)| value));
    let quoted = text.split('"').skip(1).step_by(2);
    let unkeyed = text.lines().filter(|line| line.ends_with('='));
    after_key.chain(quoted).chain(unkeyed).filter(|it| it.len() > 3).map(Vec::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_whole_value_of_a_sensitive_key_stays_secret() {
        let secrets = Secrets::default();
        let mut file = OutputsFile::new(Memory::default(), vec!["token".into()]);
        for text in [
            "token=one\ntoken=two\nport=five\n",
            "{\n  \"token\": \"three\"\n}\nport=five\n",
            "{\"token\": \"six\"}",
            "token=f",
            "token=four",
        ] {
            file.update(text, &secrets);
        }
        file.finish(&secrets);

        let later_driver = Secrets::default();
        file.memory.recall_into(&later_driver);
        for secrets in [secrets, later_driver] {
            let masked = secrets.masker().mask_text("one two three four five six");
            assert_eq!(masked, "*** *** *** *** five ***");
        }
    }

    /// What a driver that has only the step's memory makes of `shown`, after each of `versions`.
    fn masked_later(secrets: &Secrets, versions: &[&str], shown: &str) -> String {
        let mut file = OutputsFile::new(Memory::default(), Vec::new());
        versions.iter().for_each(|text| file.update(text, secrets));
        file.finish(secrets);
        let later_driver = Secrets::default();
        file.memory.recall_into(&later_driver);
        later_driver.masker().mask_text(shown)
    }

    #[test]
    fn a_key_stays_sensitive_when_its_mark_is_replaced() {
        let versions = ["testrigSensitive=a\n", "testrigSensitive=b\na=one\nb=two\nc=three\n"];
        assert_eq!(masked_later(&Secrets::default(), &versions, "one two three"), "*** *** three");
    }

    #[test]
    fn every_line_of_a_sensitive_value_is_secret_at_once() {
        let (secrets, text) = (Secrets::default(), "testrigSensitive=key\nkey=first\nsecond\n");
        OutputsFile::new(Memory::default(), Vec::new()).update(text, &secrets);
        assert_eq!(secrets.masker().mask_text("first second"), "*** ***");
        let unfinished = [text.trim_end()];
        assert_eq!(masked_later(&Secrets::default(), &unfinished, "first second"), "*** ***");
        assert_eq!(masked_later(&Secrets::default(), &["key=first\nsecond\n"], "second"), "second");
    }

    #[test]
    fn the_secret_of_another_object_is_remembered_only_if_an_output_holds_it() {
        let secrets = Secrets::default();
        secrets.learn([&b"hunter2"[..], b"hunter3", b"hunter4"]);
        let outputs = [r#"{"url": "pg://u:hunter2@h", "users": [{"hunter3": 1}]}"#];
        let masked = masked_later(&secrets, &outputs, "pg://u:hunter2@h hunter3 hunter4");
        assert_eq!(masked, "pg://u:***@h *** hunter4");
    }
}
