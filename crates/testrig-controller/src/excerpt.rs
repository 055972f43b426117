//! The part of a step's evidence that is kept in its object's status, and so outlives the volume.

use std::fs::{self, File};
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use testrig_core::outcome::{Action, Case};
use testrig_kube::packed;
use testrig_step::frame::Channel;
use testrig_step::store::StepFolder;
use testrig_step::workspace::read_end;

use crate::status::{SHORT_TEXT, clip};

/// How many steps of each action have an excerpt.
pub const STEPS_KEPT: u32 = 3;
const TAIL_BYTES: u64 = 16 << 10;
const PACKED_LIMIT: usize = 128 << 10;

/// What outlives the controller's volume of one step's evidence.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Excerpt {
    pub stdout: LogTail,
    pub stderr: LogTail,
    /// The cases, as JSON in gzip and base64. If not all fit, those that did not pass come first.
    pub cases: Option<String>,
    /// There is no more to the step's logs and cases than this.
    pub whole: bool,
    /// How many artifacts the step left.
    pub artifacts: usize,
}

/// The end of what a step printed to one stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogTail {
    /// The bytes before `text`.
    pub cut: u64,
    pub text: String,
}

/// Of a step's excerpt, in its object's status.
pub fn key(action: Action, attempt: u32) -> String {
    format!("{action}-{attempt}")
}

impl Excerpt {
    /// What cannot be read is left out.
    pub fn of(folder: &StepFolder) -> Self {
        let mut whole = true;
        let [stdout, stderr] = Channel::BOTH.map(|channel| {
            let path = folder.log(channel);
            let bytes = read_end(&path, TAIL_BYTES).unwrap_or_default();
            let cut = path.metadata().map_or(0, |it| it.len().saturating_sub(bytes.len() as u64));
            let text = String::from_utf8_lossy(&bytes).into_owned();
            whole &= cut == 0 && text.as_bytes() == bytes;
            LogTail { cut, text }
        });
        let cases = folder.cases().ok().map(|cases| {
            pack(&cases).unwrap_or_else(|| {
                whole = false;
                pack_the_worst(cases)
            })
        });
        Self { stdout, stderr, cases, whole, artifacts: folder.artifacts().len() }
    }

    /// Completes a folder that has at most the start of each log. A gap is marked.
    pub fn restore(&self, folder: &StepFolder) -> io::Result<()> {
        fs::create_dir_all(folder.path())?;
        for (channel, tail) in Channel::BOTH.into_iter().zip([&self.stdout, &self.stderr]) {
            if self.whole {
                fs::write(folder.log(channel), &tail.text)?;
                continue;
            }
            let mut log = File::options().append(true).create(true).open(folder.log(channel))?;
            let copied = log.metadata()?.len();
            if copied < tail.cut {
                let (start, gone) = (if copied > 0 { "\n" } else { "" }, tail.cut - copied);
                writeln!(log, "{start}[testrig: {gone} bytes are gone here]")?;
            }
            let repeated = copied.saturating_sub(tail.cut) as usize;
            log.write_all(tail.text.as_bytes().get(repeated..).unwrap_or_default())?;
        }
        self.restore_cases(folder)
    }

    /// Replaces the folder's cases with those that the excerpt has.
    pub fn restore_cases(&self, folder: &StepFolder) -> io::Result<()> {
        self.cases.as_ref().map_or(Ok(()), |packed| folder.save_cases(&unpack(packed)?))
    }
}

/// Nothing if they do not fit.
pub fn pack(cases: &[Case]) -> Option<String> {
    Some(BASE64_STANDARD.encode(packed::pack(&cases).ok()?))
        .filter(|text| text.len() <= PACKED_LIMIT)
}

fn pack_the_worst(mut cases: Vec<Case>) -> String {
    cases.sort_by_key(|case| !case.status.is_bad());
    for case in &mut cases {
        (case.message, case.trace) = (clip(&case.message, SHORT_TEXT), String::new());
    }
    loop {
        match pack(&cases) {
            Some(packed) => return packed,
            None => cases.truncate(cases.len() / 2),
        }
    }
}

/// The reverse of [`pack`].
pub fn unpack(text: &str) -> io::Result<Vec<Case>> {
    packed::unpack(&BASE64_STANDARD.decode(text).map_err(io::Error::other)?)
}

#[cfg(test)]
mod tests {
    use testrig_core::names::derive;
    use testrig_core::outcome::Status;

    use super::*;

    fn folder(root: &tempfile::TempDir, name: &str, stdout: &[u8]) -> StepFolder {
        let folder = StepFolder::new(root.path(), name, Action::Test, 1);
        fs::create_dir_all(folder.path()).unwrap();
        fs::write(folder.log(Channel::Stdout), stdout).unwrap();
        folder
    }

    #[test]
    fn a_copied_start_is_joined_to_the_tail() {
        let (root, tail) = (tempfile::tempdir().unwrap(), "t".repeat(TAIL_BYTES as usize));
        let excerpt = Excerpt::of(&folder(&root, "all", format!("0123456789{tail}").as_bytes()));
        for (start, expected) in [
            ("", "[testrig: 10 bytes are gone here]\n"),
            ("0123", "0123\n[testrig: 6 bytes are gone here]\n"),
            ("0123456789tt", "0123456789"),
        ] {
            let copy = folder(&root, "copy", start.as_bytes());
            excerpt.restore(&copy).unwrap();
            let restored = fs::read_to_string(copy.log(Channel::Stdout)).unwrap();
            assert_eq!(restored, format!("{expected}{tail}"));
        }
    }

    #[test]
    fn only_what_comes_back_exactly_is_whole() {
        let root = tempfile::tempdir().unwrap();
        assert!(Excerpt::of(&folder(&root, "text", b"a\0b")).whole);
        assert!(!Excerpt::of(&folder(&root, "bytes", b"\xff")).whole);
    }

    #[test]
    fn of_too_many_cases_the_failed_one_is_kept() {
        let root = tempfile::tempdir().unwrap();
        let case = |number: u32| {
            let status = if number == 14_999 { Status::Failed } else { Status::Passed };
            Case::new(derive("", &number.to_string(), 0), status)
        };
        let step = folder(&root, "many", b"");
        step.save_cases(&Vec::from_iter((0..15_000).map(case))).unwrap();
        let excerpt = Excerpt::of(&step);
        let kept = unpack(&excerpt.cases.unwrap()).unwrap();
        assert!(!excerpt.whole && (1000..15_000).contains(&kept.len()));
        assert_eq!(kept[0], case(14_999));
    }
}
