//! Copies what may be published of one step's evidence.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Context;
use testrig_report::model::{Artifact, Step};
use testrig_report::text::count;
use testrig_step::frame::Channel;
use testrig_step::screening::{Content, Screened, Screening};
use testrig_step::store::StepFolder;

use super::STEPS;

const NAMES_IN_A_NOTE: usize = 20;
const NOT_COPIED: &str = "Left out, since copying failed";

/// Copies the step's logs and artifacts into `folder`, and makes the step name the copies.
/// What is masked or left out is noted on the step. Returns the first failure.
pub(super) fn publish(step: &mut Step, folder: &Path) -> anyhow::Result<()> {
    let Some(stored) = step.folder.as_deref() else { return Ok(()) };
    let stored = StepFolder::from(stored.to_owned());
    let home = format!("{STEPS}/{}", stored.within_run().display());
    let mut copier = Copier { folder, home, remarks: BTreeMap::new(), failure: None };
    for channel in Channel::BOTH {
        let (name, log) = (channel.name(), stored.log(channel));
        if log.metadata().is_ok_and(|it| it.len() > 0) {
            step.logs.extend(copier.copy(name.into(), &log, &format!("{name}.txt")));
        }
    }
    let stored_count = std::mem::take(&mut step.artifacts).len();
    match Screening::of(&stored) {
        Some(screening) => {
            let artifacts = screening.artifacts().enumerate();
            step.artifacts.extend(artifacts.filter_map(|(number, it)| copier.artifact(number, it)));
        }
        // Not even their names are safe.
        None if stored_count > 0 => step.notes.push(format!(
            "Left out, since testrig did not search the step's files for secrets at its end: {}. \
             The step is unfinished, or an older testrig ran it; `testrig results` copies them \
             unmasked",
            count(stored_count, "artifact")
        )),
        None => {}
    }
    step.notes.extend(copier.remarks.iter().map(|(remark, names)| note(remark, names)));
    copier.failure.map_or(Ok(()), Err)
}

struct Copier<'a> {
    folder: &'a Path,
    /// The step's place in the folder.
    home: String,
    /// The names of the files that each remark is about.
    remarks: BTreeMap<&'static str, Vec<String>>,
    failure: Option<anyhow::Error>,
}

impl Copier<'_> {
    fn artifact(&mut self, number: usize, screened: Screened) -> Option<Artifact> {
        let Screened { masked_name: name, content, source } = screened;
        let remark = match content {
            Content::Clean => None,
            Content::Masked(_) => Some("Secrets are masked in"),
            Content::Secret => Some("Left out for holding a secret"),
            Content::Unknown => Some("Left out, since the search for secrets failed"),
        };
        if let Some(remark) = remark {
            self.remarks.entry(remark).or_default().push(name.clone());
        }
        let place = place_of(&name, number);
        self.copy(name, &source?, &place)
    }

    fn copy(&mut self, name: String, source: &Path, place: &str) -> Option<Artifact> {
        let path = format!("{}/{place}", self.home);
        let target = self.folder.join(&path);
        let copy = || {
            target.parent().map(fs::create_dir_all).transpose()?;
            let mut source = File::open(source)?;
            // A stored log is its owner's alone, but another user may upload the folder.
            let mode = 0o666 | source.metadata()?.mode() & 0o111;
            let mut options = File::options();
            io::copy(&mut source, &mut options.write(true).create(true).mode(mode).open(&target)?)
        };
        match copy().with_context(|| format!("cannot write {}", target.display())) {
            Ok(size) => return Some(Artifact { name, path, size }),
            Err(error) => self.failure.get_or_insert(error),
        };
        let _ = fs::remove_file(&target);
        self.remarks.entry(NOT_COPIED).or_default().push(name);
        None
    }
}

/// One name that Windows cannot hold, such as a masked one, fails a whole upload to GitHub.
/// A file that has to be renamed gets a folder of its own, so that it cannot replace another.
fn place_of(name: &str, number: usize) -> String {
    let is_unportable = |c: char| c.is_control() || r#""*:<>?\|"#.contains(c);
    if !name.contains(is_unportable) {
        return format!("artifacts/{name}");
    }
    let file = name.rsplit('/').next().unwrap_or(name);
    format!("renamed/{number}/{}", file.replace(is_unportable, "_"))
}

fn note(remark: &str, names: &[String]) -> String {
    let (shown, rest) = names.split_at(names.len().min(NAMES_IN_A_NOTE));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("{remark}: {}{more}", shown.join(", "))
}
