//! `cargo xtask`: builds, tests and measures testrig. See `docs/development.md`.

mod cargo;
mod image;
mod lint;
mod needs;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test, or those that match a filter, preparing what they need
    Test(test::Options),
    /// Run rustfmt, Clippy, ShellCheck and actionlint
    Lint,
    /// Write target/testrig-image.tar, tagged localhost/testrig:dev
    Image(image::Options),
}

fn main() -> std::process::ExitCode {
    let result = match Task::parse() {
        Task::Test(options) => test::run(&options),
        Task::Lint => lint::run(),
        Task::Image(options) => image::run(&options),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    u8::from(result.is_err()).into()
}
