//! Secrets that come from testrig's own environment, by `--secret-env`, or as parameters.
//!
//! A run records only the variables' names, so a rerun reads them anew.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use testrig_core::names::is_dns_subdomain;
use testrig_core::plan::Plan;
use testrig_core::record::Settings;
use testrig_core::template::{self, PARAMS, Reference};
use testrig_step::credentials::{self, Given};

use crate::exit::Failure;

#[derive(clap::Args)]
pub struct SecretEnvArgs {
    /// Take the key KEY of the Secret NAME from this variable of the environment
    #[arg(long, value_name = "NAME/KEY=VARIABLE")]
    secret_env: Vec<String>,
}

impl SecretEnvArgs {
    /// Adds these to what `settings` has, and refuses any variable that is missing.
    pub fn apply(&self, settings: &mut Settings) -> Result<(), Failure> {
        // A bad one is not quoted: people put the secret itself there by mistake.
        let malformed = "--secret-env takes NAME/KEY=VARIABLE, with the variable's name and no `$`";
        for text in &self.secret_env {
            let (name, key, variable) = parse(text).ok_or_else(|| Failure::bad_input(malformed))?;
            settings.secret_env.entry(name.into()).or_default().insert(key.into(), variable.into());
        }
        for (name, keys) in &settings.secret_env {
            if let Some((key, _)) = keys.iter().find(|(_, it)| value(settings, it).is_none()) {
                return Err(Failure::bad_input(format!(
                    "--secret-env {name}/{key}: its variable is unset or empty; export it, and \
                     give its name without `$`"
                )));
            }
        }
        Ok(())
    }
}

fn parse(text: &str) -> Option<(&str, &str, &str)> {
    let ((name, key), variable) =
        (text.split_once('=')?.0.split_once('/')?, text.split_once('=')?.1);
    let is_word = |word: &str, marks: &str| {
        !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
    };
    let is_key = is_word(key, "_-.") && !key.starts_with("..") && key != ".";
    (is_dns_subdomain(name) && is_key && is_word(variable, "_")).then_some((name, key, variable))
}

/// Has the run take along those of the secret parameters' `values` that its objects use.
pub fn take_params(
    settings: &mut Settings,
    plan: &Plan,
    values: &BTreeMap<String, String>,
) -> Result<(), Failure> {
    settings.secret_env.remove(Settings::PARAMS_SECRET);
    for (_, Reference { path: key, .. }) in plan.objects().iter().flat_map(template::open_params) {
        let missing = format!(
            "the parameter `{key}` is secret, so no run stores it; pass `--param {key}=VALUE`"
        );
        let value = values.get(key).ok_or_else(|| Failure::bad_input(missing))?;
        // No variable of the environment can be named so.
        let variable = format!("{PARAMS}.{key}");
        let keys = settings.secret_env.entry(Settings::PARAMS_SECRET.into()).or_default();
        keys.insert(key.into(), variable.clone());
        settings.secret_params.0.insert(variable, value.clone());
    }
    Ok(())
}

fn value(settings: &Settings, variable: &str) -> Option<Vec<u8>> {
    // CI systems give an empty value for a secret that a job may not have.
    let exported =
        || std::env::var_os(variable).map(OsStringExt::into_vec).filter(|it| !it.is_empty());
    settings.secret_params.0.get(variable).map(|value| value.clone().into()).or_else(exported)
}

/// Each variable that is named and set, with its value.
pub fn variables(settings: &Settings) -> impl Iterator<Item = (&String, Vec<u8>)> {
    let names = settings.secret_env.values().flat_map(|keys| keys.values());
    names.filter_map(|name| Some((name, value(settings, name)?)))
}

pub fn given(settings: &Settings) -> Given {
    credentials::given(settings, |variable| value(settings, variable))
}
