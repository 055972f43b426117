//! The standard library starts a process in another folder without forking only if it finds this
//! function, which a static link would leave out. Forking gets slower as a run's plan gets larger.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-Wl,--undefined=posix_spawn_file_actions_addchdir_np");
    }
}
