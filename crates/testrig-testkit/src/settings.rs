//! The variables through which `cargo xtask test` tells tests what it has prepared.

use std::env;
use std::path::PathBuf;

/// The kubeconfig of the test cluster.
pub const KUBECONFIG: &str = "TESTRIG_TEST_KUBECONFIG";
/// The kubectl that matches it.
pub const KUBECTL: &str = "TESTRIG_TEST_KUBECTL";
/// Shell text that loads the image archive `$1` into a cluster that the user brought.
pub const LOAD_IMAGE: &str = "TESTRIG_TEST_LOAD_IMAGE";
/// The path of `scripts/cluster`, if the test cluster is the one that it manages.
pub const CLUSTER_SCRIPT: &str = "TESTRIG_TEST_CLUSTER_SCRIPT";
/// The name of the loaded image that holds the binary under test.
pub const IMAGE: &str = "TESTRIG_TEST_IMAGE";
/// The folder with the settings and the storage of the tests' podman.
pub const PODMAN: &str = "TESTRIG_TEST_PODMAN";
/// A Debian kernel for guests.
pub const KERNEL: &str = "TESTRIG_TEST_KERNEL";
/// The folder with that kernel's modules.
pub const KERNEL_MODULES: &str = "TESTRIG_TEST_KERNEL_MODULES";
/// The program of the OpenTofu provider `hashicorp/time`.
pub const PROVIDER: &str = "TESTRIG_TEST_PROVIDER";
/// The folder with files that other projects wrote.
pub const OUTSIDE_DATA: &str = "TESTRIG_OUTSIDE_DATA";
/// The binary under test. Cargo sets this too.
pub const BINARY: &str = "CARGO_BIN_EXE_testrig";

/// Where Debian's busybox-static puts its binary.
pub const BUSYBOX: &str = "/bin/busybox";

pub fn optional(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn required(variable: &str) -> PathBuf {
    optional(variable).unwrap_or_else(|| {
        panic!(
            "{variable} is not set. Name what this test needs in #[ignore = \"needs ...\"] \
             and run it with `cargo xtask test`"
        )
    })
}

/// A file of the outside data, for a test marked `needs outside-data`.
pub fn outside_data(path: &str) -> PathBuf {
    required(OUTSIDE_DATA).join(path)
}

/// A path in the checkout, such as `examples/quickstart.yaml`.
pub fn checkout(path: &str) -> PathBuf {
    let testkit = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    testkit.ancestors().nth(2).expect("the crate is in crates/").join(path)
}

/// The fenced blocks of one language on a page of the manual, such as `docs/suites.md`.
pub fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let text = crate::rig::read_text(&checkout(page));
    let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    blocks.filter(|(label, _)| *label == language).map(|(_, code)| code.to_owned()).collect()
}

/// The name of the image in the test cluster that holds the binary under test.
pub fn image() -> String {
    required(IMAGE).display().to_string()
}

/// A Cargo example of any crate in the workspace, which `cargo xtask test` has built.
pub fn example_binary(name: &str) -> PathBuf {
    required(BINARY).with_file_name("examples").join(name)
}
