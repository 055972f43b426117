//! Asks a test executable which tests it has, and what they need.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use testrig_testkit::CommandExt;

use crate::needs::Need;

pub struct Test {
    pub name: String,
    pub needs: BTreeSet<Need>,
    /// Why it is ignored, if not for its needs.
    pub disabled: Option<String>,
}

pub fn list(executable: &Path, selection: &[String]) -> Result<Vec<Test>> {
    let reasons = reasons_for_ignoring(executable)?;
    let describe = |name: String| {
        let reason = reasons.get(&name);
        let needs = reason.map(|reason| Need::parse_reason(reason)).transpose();
        let needs = needs.with_context(|| format!("the test {name}"))?.flatten();
        let disabled = reason.filter(|_| needs.is_none()).cloned();
        Ok(Test { name, needs: needs.unwrap_or_default(), disabled })
    };
    names(Command::new(executable).args(selection))?.into_iter().map(describe).collect()
}

fn names(command: &mut Command) -> Result<Vec<String>> {
    let listing = command.args(["--list", "--format", "terse"]).read()?;
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

/// A listing has no reasons, but asking for ignored tests by name prints them and runs nothing.
fn reasons_for_ignoring(executable: &Path) -> Result<BTreeMap<String, String>> {
    let ignored = names(Command::new(executable).arg("--ignored"))?;
    if ignored.is_empty() {
        return Ok(BTreeMap::new());
    }
    let output =
        Command::new(executable).args(["--color", "never", "--exact"]).args(&ignored).read()?;
    Ok(ignored.into_iter().map(|name| (name.clone(), reason(&output, &name).to_owned())).collect())
}

fn reason<'a>(output: &'a str, name: &str) -> &'a str {
    let start = format!("test {name} ");
    let line = output.lines().find(|line| line.starts_with(&start));
    line.and_then(|line| line.split_once("... ignored, ")).map_or("ignored", |(_, reason)| reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_reason_of_each_test() {
        let output = "test a::b ... ignored, needs node\ntest a ... ignored, needs qemu\ntest c ... ignored\n";
        assert_eq!(
            ["a", "a::b", "c"].map(|name| reason(output, name)),
            ["needs qemu", "needs node", "ignored"]
        );
    }
}
