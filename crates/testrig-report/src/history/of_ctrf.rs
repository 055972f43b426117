//! A snapshot of a CTRF file, whoever wrote it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use testrig_core::outcome::{Millis, Status};

use super::identity::{Id, Listing, report_id};
use super::shares::FileTimes;
use super::snapshot::{Builder, Owner};
use super::{About, Mark, Past, Role, Snapshot};
use crate::digest::KNOWN_FAILURE;
use crate::read::{ReadError, whole_characters, without_bom};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    #[serde(default)]
    report_id: Value,
    #[serde(default)]
    timestamp: Value,
    #[serde(default)]
    generated_by: Value,
    #[serde(borrow)]
    results: Results<'a>,
}

#[derive(Deserialize)]
struct Results<'a> {
    #[serde(default)]
    summary: Value,
    #[serde(default)]
    extra: Value,
    #[serde(borrow)]
    tests: Vec<Test<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, bound(deserialize = "'de: 'a"))]
struct Test<'a> {
    name: Text<'a>,
    suite: Path<'a>,
    status: Text<'a>,
    raw_status: Text<'a>,
    duration: Option<f64>,
    flaky: Option<bool>,
    retries: Option<f64>,
    message: Text<'a>,
    test_id: Text<'a>,
    file_path: Text<'a>,
    browser: Text<'a>,
    device: Text<'a>,
    extra: Option<Box<Extra>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Extra {
    testrig_warning: bool,
    testrig_left_out: bool,
    testrig_fixture: bool,
    testrig_shard_of: Option<String>,
    testrig_shard_files: FileTimes,
    testrig_instance_of: Option<String>,
    testrig_node: Option<String>,
    testrig_measures: BTreeMap<String, f64>,
}

/// It is not copied unless it has an escape. `null` is empty.
#[derive(Default)]
struct Text<'a>(Cow<'a, str>);

/// Early versions of the format have one string here.
#[derive(Default)]
struct Path<'a>(Vec<Cow<'a, str>>);

struct Strings;

impl<'de> Visitor<'de> for Strings {
    type Value = (Cow<'de, str>, Vec<Cow<'de, str>>);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok((text.into(), Vec::new()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok((text.to_owned().into(), Vec::new()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok((number.to_string().into(), Vec::new()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Default::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Text(item)) = list.next_element()? {
            items.push(item);
        }
        Ok((Cow::default(), items))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(from.deserialize_any(Strings)?.0))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Path<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (one, mut list) = from.deserialize_any(Strings)?;
        list.extend((!one.is_empty()).then_some(one));
        Ok(Self(list))
    }
}

impl Past {
    /// Learns the names in a CTRF file. Its results count once they are added. `file` and
    /// `modified` stand in for a run's id and start, if it lacks those.
    pub fn read_ctrf(
        &mut self,
        bytes: &[u8],
        file: &str,
        modified: Millis,
    ) -> Result<Snapshot, ReadError> {
        let (bytes, mended) = (without_bom(bytes), std::cell::OnceCell::new());
        if bytes.trim_ascii().is_empty() {
            return Err(ReadError::Empty);
        }
        let document: Document = serde_json::from_slice(bytes)
            .or_else(|_| serde_json::from_slice(mended.get_or_init(|| whole_characters(bytes))))
            .map_err(|error| match error.is_eof() {
                true => ReadError::CutShort,
                false => ReadError::NotCtrf(error.to_string()),
            })?;
        let is_ours = document.generated_by == "testrig";
        let mut builder = Builder::new(document.about(file, modified), &mut self.subjects);
        let mut cases_under = None;
        for mut test in document.results.tests {
            let extra = test.extra.take().map(|extra| *extra).unwrap_or_default();
            let (Path(suite), Text(name)) = (&test.suite, &test.name);
            let mut listing = Listing {
                name: Id::of(suite).then(name),
                detail: Id::default(),
                mark: test.mark(&extra, is_ours),
            };
            let role = if !is_ours {
                // A test that was renamed is still the same if its tool says so.
                if !test.test_id.0.is_empty() {
                    listing.name =
                        *self.aliases.entry(Id::of([&test.test_id.0])).or_insert(listing.name);
                }
                let details = [&test.test_id, &test.file_path, &test.browser, &test.device];
                listing.detail = Id::of(details.map(|it| &it.0));
                builder.owner = Owner { group: listing.name, ..Owner::default() };
                Role::Test
            } else if suite.first().is_some_and(|it| Some(&**it) == cases_under.as_deref()) {
                if extra.testrig_fixture { Role::Fixture } else { Role::Case }
            } else {
                let unsharded = extra.testrig_shard_of.as_deref().unwrap_or(name);
                let family = extra.testrig_instance_of.as_deref().unwrap_or(name);
                builder.owner = Owner::new(suite, unsharded, family);
                cases_under = Some(unsharded.to_owned());
                let is_step = suite.is_empty() && name.contains(' ');
                if is_step {
                    Role::Step
                } else if unsharded != name {
                    Role::Shard
                } else if extra.testrig_node.is_some() {
                    Role::Node
                } else {
                    Role::Test
                }
            };
            let duration = test.duration.unwrap_or_default().round() as Millis;
            builder.add(listing, role, duration, || {
                (suite.iter().map(Cow::to_string).collect(), name.to_string())
            });
            builder.measure(listing.name, extra.testrig_measures);
            if let Some(test) = &extra.testrig_shard_of {
                builder.share(listing.name, [test, name], extra.testrig_shard_files);
            }
        }
        Ok(builder.finish())
    }
}

impl Document<'_> {
    fn about(&self, file: &str, modified: Millis) -> About {
        let Results { summary, extra, .. } = &self.results;
        let time = |key: &str| summary[key].as_f64().filter(|&it| it > 0.0).map(|it| it as Millis);
        let written = self.timestamp.as_str().and_then(|it| it.parse::<jiff::Timestamp>().ok());
        let written = written.and_then(|it| it.as_millisecond().try_into().ok());
        let start = time("start").or(written).unwrap_or(modified);
        let name = extra["testrigRunId"].as_str().unwrap_or(file);
        About {
            name: name.into(),
            report_id: self.report_id.as_str().map_or_else(|| report_id(name, start), String::from),
            title: extra["testrigTitle"].as_str().unwrap_or_default().into(),
            start,
            duration: time("stop").unwrap_or(start).saturating_sub(start),
            params: Deserialize::deserialize(&extra["testrigParams"]).unwrap_or_default(),
            is_finished: !matches!(
                extra["testrigConclusion"].as_str(),
                Some("interrupted" | "unfinished")
            ),
            is_rerun: extra["testrigRerunOf"].is_string(),
            phases_left_out: Deserialize::deserialize(&extra["testrigPhasesLeftOut"])
                .unwrap_or_default(),
        }
    }
}

impl Test<'_> {
    fn mark(&self, extra: &Extra, is_ours: bool) -> Mark {
        let status = match &*self.status.0 {
            "passed" => Status::Passed,
            "failed" => Status::Failed,
            "skipped" | "pending" => Status::Skipped,
            "other" if self.raw_status.0 == "todo" => Status::Skipped,
            _ => Status::Other,
        };
        let is_flaky = self.flaky.unwrap_or(self.retries.is_some_and(|retries| retries > 0.0));
        let is_excused = extra.testrig_warning || self.raw_status.0 == KNOWN_FAILURE;
        // Release 0.1.1 says it only in the message.
        let is_left_out =
            extra.testrig_left_out || is_ours && self.message.0.starts_with("Left out by --");
        Mark::new(status, is_flaky, is_excused, is_left_out)
    }
}
