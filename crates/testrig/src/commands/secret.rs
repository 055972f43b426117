use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use testrig_core::names::is_dns_subdomain;
use testrig_kube::connection::Connection;
use testrig_kube::labels;
use testrig_kube::requests::{failed_to, patiently};

use crate::cli::Globals;
use crate::exit::{Exit, Failure};
use crate::terminal::say;

/// Create or replace a Secret for an agent's `secrets` or `pullSecret`
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  testrig secret agent aws --from-env AWS_SECRET_ACCESS_KEY")]
pub enum Command {
    /// A Secret for `secrets`. Values come from files or variables, so no process list shows them
    #[command(
        after_help = "Example:\n  testrig secret agent login --from-file key=id_ed25519 --from-env token=TOKEN"
    )]
    #[command(group = clap::ArgGroup::new("keys").required(true).multiple(true))]
    Agent {
        name: String,
        /// A key from a file, or with - from stdin
        #[arg(long, value_name = "[KEY=]FILE", group = "keys")]
        from_file: Vec<String>,
        /// A key from an environment variable
        #[arg(long, value_name = "[KEY=]VARIABLE", group = "keys")]
        from_env: Vec<String>,
    },
    /// A Secret for `pullSecret`. The password is read from stdin
    #[command(
        after_help = "Example:\n  testrig secret image pull --registry registry.example.com --username ci < password"
    )]
    Image {
        name: String,
        /// The registry's host
        #[arg(long, value_name = "HOST")]
        registry: String,
        #[arg(long, value_name = "NAME")]
        username: String,
    },
}

pub async fn main(command: Command, globals: &Globals) -> Exit {
    let (Command::Agent { name, .. } | Command::Image { name, .. }) = &command;
    if !is_dns_subdomain(name) {
        return Err(Failure::bad_input(
            "a Secret's name has lower-case letters, digits, `-` and `.`",
        ));
    }
    let (kind, data) = match &command {
        Command::Agent { from_file, from_env, .. } => ("Opaque", agent_data(from_file, from_env)?),
        Command::Image { registry, username, .. } => {
            ("kubernetes.io/dockerconfigjson", image_data(registry, username)?)
        }
    };
    let metadata = json!({"name": name, "labels": {labels::MANAGED_BY: labels::TESTRIG}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data});
    let connection = Connection::open(&globals.target()).await?;
    let (secrets, patch) = (connection.api::<Secret>(), Patch::Apply(secret));
    let params = PatchParams::apply(labels::TESTRIG).force();
    patiently(|| secrets.patch(name, &params, &patch))
        .await
        .map_err(failed_to(format!("write the Secret {name}")))?;
    say(&format!("The Secret {name} is in the namespace {}.", connection.namespace()));
    Ok(ExitCode::SUCCESS)
}

type Data = BTreeMap<String, ByteString>;

fn agent_data(files: &[String], variables: &[String]) -> Result<Data, Failure> {
    let mut data = Data::new();
    let mut add = |key: &str, value: Vec<u8>| {
        let in_key = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if key.is_empty() || key == "-" || !key.bytes().all(in_key) {
            return Err(Failure::bad_input(
                "a key has letters, digits, `-`, `_` and `.`; put KEY= first",
            ));
        }
        match data.insert(key.into(), ByteString(value)) {
            Some(_) => Err(Failure::bad_input(format!("the key {key} is given twice"))),
            None => Ok(()),
        }
    };
    for given in files {
        let base_name = given.rsplit('/').next().unwrap_or(given);
        let (key, path) = given.split_once('=').unwrap_or((base_name, given));
        add(key, read(path)?)?;
    }
    for (number, given) in (1..).zip(variables) {
        let (key, variable) = given.split_once('=').unwrap_or((given, given));
        // None of it is quoted: people put the secret itself here by mistake.
        let unset = || {
            Failure::bad_input(format!(
                "--from-env number {number} names no variable that is set; pass the name, not the value"
            ))
        };
        add(key, std::env::var_os(variable).ok_or_else(unset)?.into_encoded_bytes())?;
    }
    Ok(data)
}

fn image_data(registry: &str, username: &str) -> Result<Data, Failure> {
    let password = String::from_utf8(read("-")?).map_err(Failure::bad_input)?;
    let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if password.is_empty() {
        return Err(Failure::bad_input("stdin has no password; pipe it in"));
    }
    let auth = BASE64_STANDARD.encode(format!("{username}:{password}"));
    let config =
        json!({"auths": {registry: {"username": username, "password": password, "auth": auth}}});
    Ok([(".dockerconfigjson".into(), ByteString(config.to_string().into()))].into())
}

fn read(path: &str) -> Result<Vec<u8>, Failure> {
    let file = PathBuf::from(if path == "-" { "/dev/stdin" } else { path });
    std::fs::read(file).map_err(|error| Failure::bad_input(format!("cannot read {path}: {error}")))
}
