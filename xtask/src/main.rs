//! `cargo xtask`: builds, tests and measures testrig. See `docs/development.md`.

mod bench;
mod cargo;
mod image;
mod lint;
mod needs;
mod package_check;
mod simulate;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, or those that match a filter, preparing what they need
    Test(test::Options),
    /// Run the driver against simulated faults, from many seeds
    Simulate(simulate::Options),
    /// Run rustfmt, Clippy, ShellCheck, actionlint, Ruff, mypy and Biome
    Lint,
    /// Write target/testrig-image.tar, tagged localhost/testrig:dev
    Image(image::Options),
    /// Install testrig from git and from its packages, and run the quickstart with each
    PackageCheck,
    /// Measure testrig against baselines, and print a Markdown table
    Bench(bench::Options),
}

fn main() -> std::process::ExitCode {
    let result = match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::PackageCheck => package_check::run(),
        Task::Bench(options) => bench::run(&options),
        Task::Simulate(options) => simulate::run(&options),
        Task::Lint => lint::run(),
        Task::Image(options) => image::run(&options),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    u8::from(result.is_err()).into()
}
