//! Makes a Linux build able to send itself to any pod: links it statically, and builds the helper.
//!
//! Both happen here because `cargo install` takes no flags from a checkout's Cargo settings.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    if target.ends_with("linux-gnu") {
        // The standard library starts a process in another folder without forking only if it finds
        // this function, which a static link would leave out. Forking gets slower as a plan grows.
        link_argument("-Wl,--undefined=posix_spawn_file_actions_addchdir_np");
    }
    let is_static = target.contains("linux") && link_statically(&out)?;
    // Clippy makes no program.
    let is_linted = env::var_os("CLIPPY_ARGS").is_some();
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let helper = if is_static && !is_linted { build_helper(&out, &target)? } else { Vec::new() };
    Ok(fs::write(out.join("helper"), helper)?)
}

fn link_argument(argument: &str) {
    println!("cargo::rustc-link-arg-bins={argument}");
}

/// Returns whether the program will be static.
fn link_statically(out: &Path) -> Result<bool> {
    if env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static")) {
        return Ok(true);
    }
    if !["libc.a", "rcrt1.o"].into_iter().all(linker_has) {
        println!(
            "cargo::warning=there is no static C library (glibc-static), so this build of testrig \
             will need --testrig-image on a cluster"
        );
        return Ok(false);
    }
    // rustc asks for shared libraries by name. These linker scripts answer with the static ones.
    let folder = out.join("static");
    fs::create_dir_all(&folder)?;
    for name in ["dl", "m", "pthread", "rt", "util"] {
        fs::write(folder.join(format!("lib{name}.so")), format!("INPUT(-l:lib{name}.a)"))?;
    }
    for name in ["c", "gcc_s"] {
        fs::write(folder.join(format!("lib{name}.so")), "GROUP(-l:libc.a -lgcc_eh -lgcc)")?;
    }
    link_argument(&format!("-L{}", folder.display()));
    link_argument("-static-pie");
    Ok(true)
}

/// The compiler prints a file's whole path if it finds it, and otherwise only its name.
fn linker_has(file: &str) -> bool {
    let mut linker = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
    let answer = linker.arg(format!("-print-file-name={file}")).output();
    answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"))
}

/// Always optimized for size, since every pod gets it.
fn build_helper(out: &Path, target: &str) -> Result<Vec<u8>> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(env::var("DEP_TESTRIG_HELPER_FOLDER")?);
    cargo.args(["build", "--release", "--bin", "testrig-helper", "--target", target]);
    cargo
        .arg("--target-dir")
        .arg(out.join("build"))
        .env("CARGO_BUILD_BUILD_DIR", out.join("build"));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    for setting in ["opt-level='s'", "lto=true", "codegen-units=1", "panic='abort'", "strip=true"] {
        cargo.arg(format!("--config=profile.release.{setting}"));
    }
    let built = cargo.env_remove("CARGO_INCREMENTAL").output()?;
    if !built.status.success() {
        eprintln!("{}", String::from_utf8_lossy(&built.stderr));
        return Err("the helper cannot be built".into());
    }
    let program = out.join("build").join(target).join("release/testrig-helper");
    let sources = fs::read_to_string(program.with_extension("d"))?.replace("\\ ", "\0");
    for source in sources.split_whitespace().skip(1) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    Ok(fs::read(program)?)
}
