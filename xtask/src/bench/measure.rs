//! Times whole commands, and compares a workload with its baseline.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testrig_testkit::{Backend, Cli, Rig};

use super::Bench;
use super::table::Row;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    /// Of the whole machine, and so of the cluster too. Nothing for a figure that is worked out.
    pub cpu_seconds: Option<f64>,
    pub peak_mib: f64,
}

impl From<f64> for Sample {
    fn from(seconds: f64) -> Self {
        Self { seconds, ..Self::default() }
    }
}

/// All the time that the machine's processors have worked.
fn busy_seconds() -> Result<f64> {
    /// User, nice, system, interrupts and soft interrupts.
    const BUSY: [usize; 5] = [1, 2, 3, 6, 7];
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().enumerate().take(8).filter(|(at, _)| BUSY.contains(at));
    Ok(ticks.map(|(_, it)| it.parse::<f64>()).sum::<Result<f64, _>>()? / 100.0)
}

/// Waits up to a minute for the machine to be idle, and returns whether it is.
fn settle() -> Result<bool> {
    const WINDOW: Duration = Duration::from_millis(500);
    let available = WINDOW.as_secs_f64() * thread::available_parallelism()?.get() as f64;
    for _ in 0..120 {
        let before = busy_seconds()?;
        thread::sleep(WINDOW);
        if busy_seconds()? - before < 0.15 * available {
            return Ok(true);
        }
    }
    Ok(false)
}

fn await_idle_machine(bench: &Bench) -> Result<()> {
    ensure!(
        bench.trial || settle()?,
        "the machine has been busy for a minute; stop what else runs on it"
    );
    Ok(())
}

/// A node goes on taking pods down after they are deleted. That counts, but only in CPU seconds.
pub fn timed(rig: &Rig, work: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let (busy, start) = (busy_seconds()?, Instant::now());
    work()?;
    let seconds = start.elapsed().as_secs_f64();
    if rig.backend() != Backend::Local {
        settle()?;
    }
    Ok(Sample { seconds, cpu_seconds: Some(busy_seconds()? - busy), peak_mib: 0.0 })
}

/// Runs testrig under GNU time, for its peak resident memory. Its stdout goes to the file `stdout`.
pub fn testrig(rig: &Rig, cli: Cli, expected_code: i32) -> Result<Sample> {
    let mut command = rig.command("time");
    command.args(["--quiet", "--format=%M", "--output=peak-kib"]);
    command.arg(rig.binary()).args(cli.into_command().get_args());
    command.stdout(File::create(rig.path("stdout"))?).stderr(File::create(rig.path("stderr"))?);
    let sample = timed(rig, || {
        let status = command.status().context("cannot start GNU time")?;
        ensure!(status.code() == Some(expected_code), "testrig: {status}\n{}", rig.read("stderr"));
        Ok(())
    })?;
    let peak_kib: f64 = rig.read("peak-kib").trim().parse().context("this is not GNU time")?;
    Ok(Sample { peak_mib: peak_kib / 1024.0, ..sample })
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

pub fn median_seconds(samples: &[Sample]) -> f64 {
    median(&Vec::from_iter(samples.iter().map(|sample| sample.seconds)))
}

pub fn median_cpu_seconds(samples: &[Sample]) -> Option<f64> {
    let all: Option<Vec<_>> = samples.iter().map(|sample| sample.cpu_seconds).collect();
    Some(median(&all?))
}

/// A median, with the range around it.
pub fn describe(samples: &[Sample]) -> String {
    let times = || samples.iter().map(|sample| sample.seconds);
    let (least, most) = (times().fold(f64::INFINITY, f64::min), times().fold(0.0, f64::max));
    let cpu = median_cpu_seconds(samples).map(|it| format!(", {it:.1} CPU s")).unwrap_or_default();
    format!("{:.2} s ({least:.2} to {most:.2}){cpu}", median_seconds(samples))
}

/// The two run in turn, so that a change in the machine's load falls on both.
pub fn in_turn<T>(
    bench: &Bench,
    baseline: impl Fn() -> Result<T>,
    workload: impl Fn() -> Result<Sample>,
) -> Result<(Vec<T>, Vec<Sample>)> {
    let rounds = bench.each_round(|| {
        let baseline = await_idle_machine(bench).and_then(|()| baseline())?;
        let sample = await_idle_machine(bench).and_then(|()| workload())?;
        eprintln!("  {:.2} s", sample.seconds);
        Ok((baseline, sample))
    });
    Ok(rounds?.into_iter().unzip())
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
    pub fn run<T: Into<Sample>>(
        self,
        bench: &Bench,
        baseline: impl Fn() -> Result<T>,
        workload: impl Fn() -> Result<Sample>,
    ) -> Result<Row> {
        let (baselines, samples) = in_turn(bench, || baseline().map(T::into), workload)?;
        Ok(self.judge(&baselines, &samples))
    }

    pub fn judge(self, baselines: &[Sample], samples: &[Sample]) -> Row {
        let ratio = median_seconds(samples) / median_seconds(baselines);
        let peak_mib = peak_mib(samples);
        let memory_target =
            self.max_mib.map(|mib| format!("; under {mib} MiB")).unwrap_or_default();
        Row {
            workload: self.workload,
            result: describe(samples),
            baseline: format!("{}: {}", self.baseline, describe(baselines)),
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
                .map(|(seconds, peak_mib)| Sample { peak_mib, ..seconds.into() });
            Comparison { workload: String::new(), baseline: String::new(), max_ratio, max_mib }
                .judge(&[7.0, 1.0, 5.0, 100.0].map(Sample::from), &samples)
        };
        assert_eq!(judge(0.5, None).ratio, Some(0.5));
        assert!(judge(0.5, Some(31.0)).met);
        assert!(!judge(0.49, None).met);
        assert!(!judge(0.5, Some(30.0)).met);
    }
}
