//! Times whole commands, and compares a workload with its baseline.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use testrig_testkit::{Cli, Rig};

use super::Bench;
use super::table::Row;

#[derive(Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    pub peak_mib: f64,
}

/// A node goes on taking pods down after they are deleted, which the next to be timed would pay for.
fn await_idle_machine(bench: &Bench) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(500);
    const TRIES: usize = 120;
    if bench.trial {
        return Ok(());
    }
    let idle_seconds = || {
        let uptime = fs::read_to_string("/proc/uptime")?;
        anyhow::Ok(uptime.split_whitespace().last().unwrap_or_default().parse::<f64>()?)
    };
    let available = WINDOW.as_secs_f64() * thread::available_parallelism()?.get() as f64;
    for _ in 0..TRIES {
        let before = idle_seconds()?;
        thread::sleep(WINDOW);
        if idle_seconds()? - before > 0.85 * available {
            return Ok(());
        }
    }
    bail!("the machine has been busy for a minute; stop what else runs on it")
}

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// Runs testrig under GNU time, for its peak resident memory. Its stdout goes to the file `stdout`.
pub fn testrig(rig: &Rig, cli: Cli, expected_code: i32) -> Result<Sample> {
    let mut command = rig.command("time");
    command.args(["--quiet", "--format=%M", "--output=peak-kib"]);
    command.arg(rig.binary()).args(cli.into_command().get_args());
    command.stdout(File::create(rig.path("stdout"))?).stderr(File::create(rig.path("stderr"))?);
    let seconds = seconds(|| {
        let status = command.status().context("cannot start GNU time")?;
        ensure!(status.code() == Some(expected_code), "testrig: {status}\n{}", rig.read("stderr"));
        Ok(())
    })?;
    let peak_kib: f64 = rig.read("peak-kib").trim().parse().context("this is not GNU time")?;
    Ok(Sample { seconds, peak_mib: peak_kib / 1024.0 })
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// A median, with the range around it.
pub fn describe_seconds(values: &[f64]) -> String {
    let least = values.iter().copied().fold(f64::INFINITY, f64::min);
    let most = values.iter().copied().fold(0.0, f64::max);
    format!("{:.2} s ({least:.2} to {most:.2})", median(values))
}

pub fn peak_mib(samples: &[Sample]) -> f64 {
    samples.iter().map(|sample| sample.peak_mib).fold(0.0, f64::max)
}

pub struct Comparison {
    pub workload: String,
    pub baseline: String,
    pub max_ratio: f64,
    pub max_mib: Option<f64>,
}

impl Comparison {
    /// The two run in turn, so that a change in the machine's load falls on both.
    pub fn run(
        self,
        bench: &Bench,
        baseline: impl Fn() -> Result<f64>,
        workload: impl Fn() -> Result<Sample>,
    ) -> Result<Row> {
        let (mut baselines, mut samples) = (Vec::new(), Vec::new());
        for round in 1..=bench.rounds {
            let baseline = await_idle_machine(bench).and_then(|()| baseline())?;
            let sample = await_idle_machine(bench).and_then(|()| workload())?;
            eprintln!("  round {round}: {:.2} s against {baseline:.2} s", sample.seconds);
            baselines.push(baseline);
            samples.push(sample);
        }
        Ok(self.judge(&baselines, &samples))
    }

    fn judge(self, baselines: &[f64], samples: &[Sample]) -> Row {
        let times: Vec<_> = samples.iter().map(|sample| sample.seconds).collect();
        let (ratio, peak_mib) = (median(&times) / median(baselines), peak_mib(samples));
        let memory_target =
            self.max_mib.map(|mib| format!("; under {mib} MiB")).unwrap_or_default();
        Row {
            workload: self.workload,
            result: describe_seconds(&times),
            baseline: format!("{}: {}", self.baseline, describe_seconds(baselines)),
            ratio: Some(ratio),
            peak_mib,
            target: format!("at most {}{memory_target}", self.max_ratio),
            met: ratio <= self.max_ratio && self.max_mib.is_none_or(|limit| peak_mib < limit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn judges_the_ratio_of_medians_and_the_worst_memory() {
        let judge = |max_ratio, max_mib| {
            let samples = [(90.0, 10.0), (2.0, 30.0), (3.0, 20.0)]
                .map(|(seconds, peak_mib)| Sample { seconds, peak_mib });
            Comparison { workload: String::new(), baseline: String::new(), max_ratio, max_mib }
                .judge(&[7.0, 1.0, 5.0, 100.0], &samples)
        };
        assert_eq!(judge(0.5, None).ratio, Some(0.5));
        assert!(judge(0.5, Some(31.0)).met);
        assert!(!judge(0.49, None).met);
        assert!(!judge(0.5, Some(30.0)).met);
    }
}
