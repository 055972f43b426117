//! The results, as Markdown.

use std::fmt::Write;
use std::{fs, thread};

use anyhow::Result;

use super::Bench;

pub struct Row {
    pub workload: String,
    pub result: String,
    pub baseline: String,
    pub ratio: Option<f64>,
    pub peak_mib: f64,
    pub target: String,
    pub met: bool,
}

pub fn render(rows: &[Row], bench: &Bench, profile: &str) -> Result<String> {
    let mut text = String::from(
        "| Workload | testrig | Baseline | Ratio | Peak memory | Target | Met |\n|---|---|---|---|---|---|---|\n",
    );
    for Row { workload, result, baseline, ratio, peak_mib, target, met } in rows {
        let ratio = ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
        let met = match (bench.trial, met) {
            (true, _) => "not judged",
            (false, true) => "yes",
            (false, false) => "**no**",
        };
        writeln!(
            text,
            "| {workload} | {result} | {baseline} | {ratio} | {peak_mib:.0} MiB | {target} | {met} |"
        )?;
    }
    let method = match bench.trial {
        true => "A trial of one round, on a dev build".to_owned(),
        false => format!("Medians and ranges of {} rounds, on a {profile} build", bench.rounds),
    };
    writeln!(text, "\n{method}. Memory is the CLI's largest resident set in any round.")?;
    writeln!(text, "CPU seconds are the whole machine's, until it is idle again.")?;
    writeln!(text, "Hardware: {}.", hardware()?)?;
    Ok(text)
}

fn hardware() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let memory = rustix::system::sysinfo();
    let gib = memory.totalram as f64 * f64::from(memory.mem_unit) / f64::from(1 << 30);
    Ok(format!("{} cores of {model}, {gib:.0} GiB", thread::available_parallelism()?))
}
