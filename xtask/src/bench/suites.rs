//! Generated suites, and the check that a run of one gave the right verdicts.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use testrig_testkit::{Ctrf, Rig};

use super::measure::{self, Sample};

pub const REPORT: &str = "report.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Chain,
    Independent,
}

#[derive(Default)]
pub struct Suite {
    pub text: String,
    /// The status that each test must get.
    verdicts: BTreeMap<String, &'static str>,
}

/// Tests that do nothing.
pub fn tests(count: usize, shape: Shape) -> Suite {
    running(count, shape, "true")
}

/// Tests that all pass this script.
pub fn running(count: usize, shape: Shape, script: &str) -> Suite {
    let mut suite = Suite::default();
    for index in 0..count {
        let needs = match shape {
            Shape::Chain if index > 0 => format!("  dependsOn: [test-{}]\n", index - 1),
            _ => String::new(),
        };
        suite.add_test(index, &needs, script, "passed");
    }
    suite
}

/// A test for each of these times.
pub fn sleeping(seconds: &[f64]) -> Suite {
    let mut suite = Suite::default();
    for (index, seconds) in seconds.iter().enumerate() {
        suite.add_test(index, "", &format!("sleep {seconds:.3}"), "passed");
    }
    suite
}

/// Tests of which a tenth fail and a tenth skip, so that a verdict given to the wrong one shows.
pub fn mixed_verdicts(count: usize) -> Suite {
    let mut suite = Suite::default();
    for index in 0..count {
        let (script, status) = match index % 10 {
            1 => ("exit 1", "failed"),
            2 => (r#"echo not here >"$TESTRIG_MESSAGE"; exit 2"#, "skipped"),
            _ => ("true", "passed"),
        };
        suite.add_test(index, "", script, status);
    }
    suite
}

/// One test, which has `entry` in its `files`.
pub fn with_files(entry: &str, script: &str) -> Suite {
    let mut suite = Suite::default();
    suite.add("Test", "reads", &format!("  agent: {{files: [{entry}], script: '{script}'}}\n"));
    suite.verdicts.insert("reads".into(), "passed");
    suite
}

/// Groups of ten objects: a resource, and a chain of tests that need it.
pub fn resources_and_tests(count: usize) -> Suite {
    let mut suite = Suite::default();
    for index in 0..count {
        let resource = format!("resource-{}", index / 10);
        let needs = format!("  resources: [{resource}]\n");
        match index % 10 {
            0 => suite.add("Resource", &resource, "  agent: {create: 'true', destroy: 'true'}\n"),
            1 => suite.add_test(index, &needs, "true", "passed"),
            _ => suite.add_test(
                index,
                &format!("{needs}  dependsOn: [test-{}]\n", index - 1),
                "true",
                "passed",
            ),
        }
    }
    suite
}

impl Suite {
    fn add(&mut self, kind: &str, name: &str, spec: &str) {
        self.text += &format!(
            "---\napiVersion: testrig.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n{spec}"
        );
    }

    fn add_test(&mut self, index: usize, needs: &str, script: &str, status: &'static str) {
        let name = format!("test-{index}");
        self.add("Test", &name, &format!("{needs}  agent: {{script: '{script}'}}\n"));
        self.verdicts.insert(name, status);
    }

    /// Times `testrig run`, and then checks its verdicts and that it left nothing.
    pub fn run(&self, rig: &Rig, args: &[&str]) -> Result<Sample> {
        Ok(self.run_for_report(rig, args)?.0)
    }

    pub fn run_for_report(&self, rig: &Rig, args: &[&str]) -> Result<(Sample, Ctrf)> {
        rig.write("suite.yaml", &self.text);
        let cli =
            rig.testrig(["run", "suite.yaml", "--on", rig.backend().name(), "--ctrf", REPORT]);
        let has_failure = self.verdicts.values().any(|&status| status == "failed");
        let sample = measure::testrig(rig, cli.args(args), has_failure.into())?;
        let report = check_report(rig, &self.verdicts)?;
        rig.assert_nothing_left();
        Ok((sample, report))
    }
}

/// Takes the report away, so that a later round cannot pass on it.
pub fn check_report(rig: &Rig, verdicts: &BTreeMap<String, &str>) -> Result<Ctrf> {
    let report = Ctrf::read(&rig.path(REPORT));
    std::fs::remove_file(rig.path(REPORT))?;
    let statuses = report.statuses();
    for (name, expected) in verdicts {
        ensure!(
            statuses.get(name.as_str()) == Some(expected),
            "expected {expected}: {:#}",
            report.entry(name)
        );
    }
    let entries = report.entries().len();
    ensure!(entries == verdicts.len(), "the report has {entries} entries, not {}", verdicts.len());
    Ok(report)
}
