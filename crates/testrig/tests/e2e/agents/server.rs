//! Servers that tests start.

use std::env;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// It ends when this is dropped, or when the tests' process does, however that ends.
pub struct Server {
    shell: Child,
    /// What followed the announcement in its output.
    pub address: String,
}

impl Server {
    pub fn start(command: &[impl AsRef<OsStr>], announcement: &str) -> Self {
        let mut shell = Command::new("sh")
            .args(["-c", r#""$@" >&2 & exec 2>&-; read -r _; kill -9 $!"#, "sh"])
            .args(command)
            .env_clear()
            .env("PATH", env::var("PATH").unwrap())
            .envs([
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("MOTO_IAM_LOAD_MANAGED_POLICIES", "true"),
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(shell.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut seen = String::new();
        let address = log.find_map(|line| {
            seen += &format!("{line}\n");
            Some(line.split_once(announcement)?.1.trim().to_owned())
        });
        std::thread::spawn(|| log.count());
        Self {
            shell,
            address: address.unwrap_or_else(|| panic!("a server did not start:\n{seen}")),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.shell.wait();
    }
}
