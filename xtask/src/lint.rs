use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use testrig_testkit::{CommandExt, settings};

use crate::cargo::{self, Cargo};
use crate::needs::Tools;

pub fn run() -> Result<()> {
    cargo::plain().args(["fmt", "--all", "--check"]).run()?;

    let mut tools = Tools::open()?;
    tools.debian_program("shellcheck", &["shellcheck"])?;
    tools.conda_program("actionlint", "actionlint")?;
    let files = source_files()?;
    let scripts = files.iter().filter(|file| is_shell_script(file));
    tools.command("shellcheck")?.arg("--external-sources").args(scripts).run()?;
    let workflows = files.iter().filter(|file| file.starts_with(".github/workflows"));
    tools.command("actionlint")?.args(workflows).run()?;
    tools.python_programs(&["mypy", "ruff"], &["mypy", "ruff", "pytest"])?;
    let example = settings::checkout("examples/pytest");
    tools.command("ruff")?.args(["check", "--no-cache"]).current_dir(&example).run()?;
    tools.command("mypy")?.args(["--cache-dir=/dev/null"]).current_dir(&example).run()?;
    let stand_ins = settings::checkout("crates/testrig/tests/e2e/agents/stand-ins");
    tools.command("ruff")?.args(["check", "--no-cache"]).current_dir(&stand_ins).run()?;
    let strict = ["--cache-dir=/dev/null", "--strict", "--ignore-missing-imports", "."];
    tools.command("mypy")?.args(strict).current_dir(&stand_ins).run()?;

    tools.conda_program("biome", "biome")?;
    let page = settings::checkout("crates/testrig-report/page");
    tools.command("biome")?.args(["ci", "--error-on-warnings"]).current_dir(page).run()?;

    Cargo::new(None)
        .command("clippy")
        .args(["--workspace", "--all-targets", "--", "--deny", "warnings"])
        .run()
}

fn source_files() -> Result<Vec<PathBuf>> {
    let mut git = Command::new("git");
    git.current_dir(settings::checkout(""));
    let listing =
        git.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).read()?;
    Ok(listing.split_terminator('\0').map(PathBuf::from).collect())
}

fn is_shell_script(file: &std::path::Path) -> bool {
    let content = fs::read_to_string(settings::checkout("").join(file)).unwrap_or_default();
    let first_line = content.lines().next().unwrap_or_default();
    let names_a_shell = first_line.split(['/', ' ']).any(|word| ["sh", "bash"].contains(&word));
    first_line.starts_with("#!") && names_a_shell || file.extension().is_some_and(|end| end == "sh")
}
