//! One moto server for all tests, each of which has a region to itself.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use testrig_testkit::{CommandExt, Rig};

use super::stand_ins::rig_with;

pub const ACCESS_KEY: &str = "AKIAFROMTHESECRET000";

/// The shell ends the server when its stdin closes, which is when this process exits.
static SERVER: LazyLock<(Child, String)> = LazyLock::new(|| {
    let mut server = Command::new("sh")
        .args(["-c", "moto_server --host 127.0.0.1 --port 0 & exec 2>&-; read -r _; kill $!"])
        .env_clear()
        .envs([("PATH", env::var("PATH").unwrap()), ("AWS_EC2_METADATA_DISABLED", "true".into())])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = log.find_map(|line| Some(line.split_once("Running on ")?.1.trim().to_owned()));
    std::thread::spawn(|| log.count());
    (server, address.expect("moto_server starts"))
});

/// A rig whose every AWS call goes to moto, with credentials in the environment, in the role
/// `awsCredentials` and in the Secret `aws`.
pub fn rig_in(region: &str, stand_ins: &[&str]) -> Rig {
    let mut rig = rig_with(&[stand_ins, &["aws"]].concat());
    rig.set_env("REAL_AWS", real_aws());
    rig.set_env("AWS_ENDPOINT_URL", &SERVER.1);
    rig.set_env("AWS_DEFAULT_REGION", region);
    rig.set_env("AWS_ACCESS_KEY_ID", "ambient");
    rig.set_env("AWS_SECRET_ACCESS_KEY", "ambient");
    for folder in ["roles/awsCredentials", "secrets/aws"] {
        rig.write(format!("{folder}/access-key-id"), format!("{ACCESS_KEY}\n"));
        rig.write(format!("{folder}/secret-access-key"), "secret-for-moto\n");
    }
    rig
}

/// Runs the real `aws` with arguments that spaces separate.
#[track_caller]
pub fn aws(rig: &Rig, args: &str) -> Value {
    let reply = rig.command(real_aws()).args(args.split(' ')).read().unwrap();
    serde_json::from_str(&reply).unwrap_or_default()
}

fn real_aws() -> PathBuf {
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap()));
    folders.iter().map(|folder| folder.join("aws")).find(|path| path.exists()).unwrap()
}
