//! The journal's reader, and what commands ask of the record that it gives.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use testrig_core::record::Conclusion;

use crate::Answer;
use crate::state::journal;

#[rustfmt::skip]
pub const WORDS: &[&str] = &[
    "{\"event\":\"ended\",\"at\":1}\n",
    "{\"event\":\"stopped\",\"at\":1,\"reason\":\"deleted\"}\n",
    "{\"name\":\"db\",\"event\":\"started\",\"at\":1,\"action\":\"test\"}\n",
    "{\"name\":\"flaky\",\"event\":\"started\",\"at\":1,\"action\":\"create\"}\n",
    "{\"name\":\"db\",\"event\":\"abandoned\",\"at\":1}\n",
    "{\"name\":\"db\",\"event\":\"restored\",\"at\":1,\"state\":{\"phase\":\"testing\",\"attempts\":4294967295}}\n",
    "{\"name\":\"flaky\",\"event\":\"copied\",\"history\":{\"state\":{\"phase\":\"finished\"}}}\n",
    "\"dependsOn\":[\"db\",\"flaky\"],", "\"retries\":4294967295,", "\"unstarted\":true,",
    ":0", ":1", ":4294967295", ":18446744073709551615", ":null", ":[]", ":{}",
    "passed", "failed", "other", "skipped", "test", "create", "destroy", "started", "finished",
    "settled", "db", "network", "flaky", "${db.a}", "${self.a}", "", "\0", "é",
];

pub fn try_out(input: &[u8], scratch: &Path) -> Result<Answer> {
    std::fs::write(scratch, input)?;
    let record = match journal::read(scratch) {
        Ok(record) => record,
        Err(cause) => return Ok(Answer::refused(cause.root_cause())),
    };
    let conclusion = record.conclusion();
    let (debts, has_rerun) = (record.debts().len(), record.rerun_plan().is_some());
    if conclusion == Conclusion::Passed {
        let lines = input.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Value>);
        let lines = Vec::from_iter(lines);
        for test in record.plan.objects().iter().filter(|object| object.is_test()) {
            let is_good = |line: &Value| {
                let text = line.to_string();
                ["passed", "skipped"].iter().any(|it| text.contains(&format!(r#""status":"{it}""#)))
            };
            let has_pass = lines.iter().any(|line| line["name"] == test.name && is_good(line));
            ensure!(has_pass, "the run has passed, though no line says that {} did", test.name);
        }
    }
    let phases = Vec::from_iter(record.histories.iter().map(|history| history.state.phase));
    Ok(Answer { is_accepted: true, kind: format!("{conclusion} {debts} {has_rerun} {phases:?}") })
}
