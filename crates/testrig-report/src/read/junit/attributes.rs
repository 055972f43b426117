//! What the attributes of a suite or a case say.

use std::collections::HashMap;

use quick_xml::XmlVersion;
use quick_xml::errors::Error;
use quick_xml::events::BytesStart;
use testrig_core::outcome::{Status, Verdict};
use testrig_core::problem::excerpt;

/// GoogleTest, CTest and Ginkgo may give the result only as one of these words.
const WORDS: [(Status, &[&str]); 3] = [
    (Status::Passed, &["", "pass", "passed", "success", "successful", "ok", "run", "completed"]),
    (Status::Failed, &["fail", "failed", "failure", "error", "panicked", "timedout"]),
    (
        Status::Skipped,
        &["skip", "skipped", "notrun", "disabled", "ignored", "pending", "suppressed"],
    ),
];

const RESULTS: [&str; 6] = ["failures", "errors", "status", "result", "failure", "error"];

pub(super) struct Attributes(HashMap<String, String>);

impl Attributes {
    pub fn of(element: &BytesStart) -> Result<Self, Error> {
        let mut values = HashMap::new();
        for attribute in element.attributes().with_checks(false) {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0);
            let value = value.as_deref().unwrap_or(&attribute.value).to_owned();
            let name = attribute.key.as_ref();
            // Other attributes may be repeated, but of two results one would be hidden.
            if values.insert(name.to_owned(), value).is_some() && RESULTS.contains(&name) {
                return Err(std::io::Error::other(format!("`{name}` is given twice")).into());
            }
        }
        Ok(Self(values))
    }

    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The failures and errors that it counts.
    pub fn declared_failures(&self) -> u64 {
        let count = |name| self.text(name).trim().parse::<f64>().map_or(0, |it| it.ceil() as u64);
        count("failures").saturating_add(count("errors"))
    }

    pub fn duration_ms(&self) -> u64 {
        let time = self.text("time").trim();
        // Surefire writes `1,234.5`, and tools that follow the locale write `0,5`.
        let time = time.replace(',', if time.contains('.') { "" } else { "." });
        (time.parse::<f64>().unwrap_or(0.0) * 1000.0).round() as u64
    }

    /// The worst that they say. Only a word that is known to mean a pass is one.
    pub fn verdict(&self) -> Verdict {
        let by_word = ["status", "result"].map(|name| {
            let word = self.text(name).trim();
            let known =
                WORDS.iter().find(|(_, all)| all.iter().any(|it| it.eq_ignore_ascii_case(word)));
            match known {
                Some(&(status, _)) => Verdict { status, message: String::new() },
                None => Verdict::other(format!("Its {name} is `{}`", excerpt(word))),
            }
        });
        // node repeats a failure's message in an attribute.
        let by_text = ["failure", "error"].map(|name| match self.text(name).trim() {
            "" | "0" | "false" => Verdict::passed(),
            message => Verdict::failed(message),
        });
        let all = by_word.into_iter().chain(by_text);
        let weight = |status| {
            [Status::Passed, Status::Skipped, Status::Other, Status::Failed]
                .iter()
                .position(|it| *it == status)
        };
        all.max_by_key(|verdict| weight(verdict.status)).unwrap_or(Verdict::passed())
    }
}
