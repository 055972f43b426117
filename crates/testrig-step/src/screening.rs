//! Which of a step's artifacts hold a secret, and masked copies of those that are text.
//!
//! Secrets are forgotten when a run ends, and only its driver ever knows them, so this is settled
//! when the step ends and stored beside its artifacts. Any step can call an output secret, so
//! artifacts that were never screened are not to be published, whatever their suite declares.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use testrig_report::model::Artifact;

use crate::mask::Masker;
use crate::store::StepFolder;

const RECORD: &str = "screening-v1.json";
const COPIES: &str = "masked";

/// A stored format. It lists, by their names, the artifacts that cannot be published as they are.
#[derive(Default, Serialize, Deserialize)]
struct Record(BTreeMap<String, Finding>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    masked_name: String,
    content: Content,
}

/// What a search for secrets has found in an artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Clean,
    /// Text with a secret, and the number of its masked copy.
    Masked(usize),
    /// It holds a secret, and masking would break it.
    Secret,
    /// It could not be read, or its masked copy could not be written.
    Unknown,
}

/// An artifact as it may be published.
pub struct Screened {
    pub masked_name: String,
    pub content: Content,
    /// The file to publish, if there may be one.
    pub source: Option<PathBuf>,
}

/// Screens the artifacts of a step that has ended. Without a secret, none is read.
pub(crate) fn screen(folder: &StepFolder, masker: &Masker) -> io::Result<()> {
    let mut record = Record::default();
    let artifacts = if masker.is_empty() { Vec::new() } else { folder.artifacts() };
    for (number, Artifact { name, path, .. }) in artifacts.into_iter().enumerate() {
        let content = examine(path.as_ref(), masker, folder, number).unwrap_or(Content::Unknown);
        let masked_name = masker.mask_text(&name);
        if content != Content::Clean || masked_name != name {
            record.0.insert(name, Finding { masked_name, content });
        }
    }
    // A record that is cut short does not parse, and so counts as none.
    fs::write(folder.path().join(RECORD), serde_json::to_vec(&record)?)
}

fn examine(
    path: &Path,
    masker: &Masker,
    folder: &StepFolder,
    number: usize,
) -> io::Result<Content> {
    if !masker.mask_file(File::open(path)?, io::sink())? {
        return Ok(Content::Clean);
    } else if !is_text(path)? {
        return Ok(Content::Secret);
    }
    fs::create_dir_all(folder.path().join(COPIES))?;
    masker.mask_file(File::open(path)?, File::create(masked_copy(folder, number))?)?;
    Ok(Content::Masked(number))
}

/// Text has no NUL. It need not be UTF-8, or one stray byte would cost a whole log.
fn is_text(path: &Path) -> io::Result<bool> {
    let mut reader = BufReader::with_capacity(256 << 10, File::open(path)?);
    loop {
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        if length == 0 || chunk.contains(&0) {
            return Ok(length == 0);
        }
        reader.consume(length);
    }
}

fn masked_copy(folder: &StepFolder, number: usize) -> PathBuf {
    folder.path().join(COPIES).join(number.to_string())
}

/// What was settled when a step ended.
pub struct Screening<'a> {
    folder: &'a StepFolder,
    record: Record,
}

impl<'a> Screening<'a> {
    /// Nothing if the step has not ended, or was run by a release that did not screen.
    pub fn of(folder: &'a StepFolder) -> Option<Self> {
        let record = serde_json::from_slice(&fs::read(folder.path().join(RECORD)).ok()?).ok()?;
        Some(Self { folder, record })
    }

    /// Each of the step's artifacts, with what was found in it.
    pub fn artifacts(&self) -> impl Iterator<Item = Screened> {
        self.folder.artifacts().into_iter().map(|Artifact { name, path, .. }| {
            let (masked_name, content) = match self.record.0.get(&name) {
                Some(finding) => (finding.masked_name.clone(), finding.content),
                None => (name, Content::Clean),
            };
            let source = match content {
                Content::Clean => Some(path.into()),
                Content::Masked(number) => Some(masked_copy(self.folder, number)),
                Content::Secret | Content::Unknown => None,
            };
            Screened { masked_name, content, source }
        })
    }

    /// The files that a copy of the step's folder needs, for the same screening to hold there.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let copies = self.record.0.values().filter_map(|finding| match finding.content {
            Content::Masked(number) => Some(masked_copy(self.folder, number)),
            _ => None,
        });
        copies.chain([self.folder.path().join(RECORD)])
    }
}

/// The stored artifacts, for a report to list. A secret in a name is masked in the path too.
pub fn listed_artifacts(folder: &StepFolder) -> Vec<Artifact> {
    let mut artifacts = folder.artifacts();
    let record = Screening::of(folder).map(|it| it.record).unwrap_or_default();
    for artifact in &mut artifacts {
        if let Some(Finding { masked_name, .. }) = record.0.get(&artifact.name) {
            artifact.path = folder.results().join(masked_name).to_string_lossy().into();
            artifact.name.clone_from(masked_name);
        }
    }
    artifacts
}

#[cfg(test)]
mod tests {
    use testrig_core::outcome::Action;

    use super::*;
    use crate::mask::Secrets;

    fn step_with(root: &Path, files: &[(&str, &[u8])]) -> StepFolder {
        let folder = StepFolder::new(root, "t", Action::Test, 1);
        fs::create_dir_all(folder.results()).unwrap();
        for (name, content) in files {
            fs::write(folder.results().join(name), content).unwrap();
        }
        folder
    }

    fn screen_for_secret(folder: &StepFolder) {
        let secrets = Secrets::default();
        secrets.learn([&b"s3&cret"[..]]);
        screen(folder, &secrets.masker()).unwrap();
    }

    fn published(folder: &StepFolder) -> Vec<(String, Option<Vec<u8>>)> {
        let read = |it: Screened| (it.masked_name, it.source.map(|path| fs::read(path).unwrap()));
        Screening::of(folder).unwrap().artifacts().map(read).collect()
    }

    #[test]
    fn text_is_masked_and_other_files_with_a_secret_are_held_back() {
        let root = tempfile::tempdir().unwrap();
        let late_nul = [b"s3&cret", &[b'.'; 1 << 20][..], b"\0"].concat();
        let files: [(_, &[u8]); 4] = [
            ("a.bin", b"\0fine"),
            ("b.bin", &late_nul),
            ("c.xml", b"\xff<a>s3&amp;cret</a>"),
            ("d-s3&cret", b"fine"),
        ];
        let folder = step_with(root.path(), &files);
        screen_for_secret(&folder);
        let expected = [
            ("a.bin", Some(&b"\0fine"[..])),
            ("b.bin", None),
            ("c.xml", Some(b"\xff<a>***</a>")),
            ("d-***", Some(b"fine")),
        ];
        assert_eq!(published(&folder), expected.map(|it| (it.0.into(), it.1.map(Vec::from))));
        assert_eq!(fs::read(folder.results().join("c.xml")).unwrap(), files[2].1);
        assert!(!format!("{:?}", listed_artifacts(&folder)).contains("cret"));
    }

    #[test]
    fn a_file_whose_copy_cannot_be_written_is_held_back() {
        let root = tempfile::tempdir().unwrap();
        let folder = step_with(root.path(), &[("a", b"s3&cret")]);
        fs::write(folder.path().join(COPIES), "in the way").unwrap();
        screen_for_secret(&folder);
        assert_eq!(published(&folder), [("a".into(), None)]);
    }

    #[test]
    fn a_record_that_is_absent_or_cut_short_clears_nothing() {
        let root = tempfile::tempdir().unwrap();
        let folder = step_with(root.path(), &[("a", b"\0s3&cret")]);
        assert!(Screening::of(&folder).is_none());
        screen_for_secret(&folder);
        let record = fs::read(folder.path().join(RECORD)).unwrap();
        let stored = r#"{"a":{"maskedName":"a","content":"secret"}}"#;
        assert_eq!(String::from_utf8_lossy(&record), stored);
        for length in 0..record.len() {
            fs::write(folder.path().join(RECORD), &record[..length]).unwrap();
            assert!(Screening::of(&folder).is_none(), "{length}");
        }
    }
}
