//! The secrets that a step is given, as files and as variables.

use std::collections::BTreeMap;

use testrig_core::outcome::Action;
use testrig_core::record::Settings;
use testrig_core::template;

use crate::executor::Executor;
use crate::mask::Secrets;
use crate::memory::{Blob, Memory, SecretData};
use crate::perform::Assignment;
use crate::step::Step;

/// What `--secret-env` adds to each Secret, by its name.
pub type Given = BTreeMap<String, SecretData>;

/// `value_of` reads a variable. One that it does not find is left out.
pub fn given(settings: &Settings, value_of: impl Fn(&str) -> Option<Vec<u8>>) -> Given {
    let data = |keys: &BTreeMap<String, String>| {
        let entry = |(key, name): (&String, &String)| Some((key.clone(), Blob(value_of(name)?)));
        SecretData::from_iter(keys.iter().filter_map(entry))
    };
    let all = settings.secret_env.iter().map(|(name, keys)| (name.clone(), data(keys)));
    all.filter(|(_, data)| !data.is_empty()).collect()
}

/// A Secret that is `given` need not be `stored` too.
pub fn joined(
    stored: anyhow::Result<SecretData>,
    given: Option<&SecretData>,
) -> anyhow::Result<SecretData> {
    match given {
        Some(given) => Ok(stored.unwrap_or_default().into_iter().chain(given.clone()).collect()),
        None => stored,
    }
}

/// Why `data`, which is the Secret `name`, cannot fill the `variable` from its `key`.
pub fn as_variable(
    data: &SecretData,
    name: &str,
    key: &str,
    variable: &str,
) -> Result<String, String> {
    let Blob(bytes) = data.get(key).ok_or_else(|| {
        let keys = Vec::from_iter(data.keys().map(String::as_str)).join(", ");
        format!("Secret {name} has no key {key}, which {variable} needs; it has: {keys}")
    })?;
    String::from_utf8(bytes.clone()).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        format!("The key {key} of Secret {name} is not text, so it cannot be {variable}")
    })
}

/// Gives the templates of secret parameters their values. A destroy has those of its create.
pub(crate) async fn bind_params(
    Assignment { object, given, .. }: &Assignment,
    memory: &mut Memory,
    executor: &dyn Executor,
    secrets: &Secrets,
) -> Result<(), String> {
    for (_, reference) in template::open_params(object) {
        let values = match given.get(Settings::PARAMS_SECRET) {
            Some(values) => Ok(values.clone()),
            None => executor.secret(Settings::PARAMS_SECRET).await,
        };
        let value =
            values.map_err(|error| format!("{reference}: {error:#}"))?.remove(reference.path);
        let value = value.ok_or_else(|| template::no_value(reference))?;
        secrets.learn([value.0.as_slice()]);
        memory.bindings.insert(reference.to_string(), String::from_utf8_lossy(&value.0).into());
        memory.sensitive.insert(value);
    }
    Ok(())
}

pub(crate) async fn fetch(
    step: &mut Step,
    memory: &mut Memory,
    (executor, given): (&dyn Executor, &Given),
    secrets: &Secrets,
) -> Result<(), String> {
    for (role, name) in &step.agent.secrets {
        // Current values come first: credentials may have been renewed since the create.
        let current = joined(executor.secret(name).await, given.get(name));
        let data = match memory.secrets.get(role) {
            Some(remembered) => {
                remembered.clone().into_iter().chain(current.unwrap_or_default()).collect()
            }
            None => current.map_err(|error| format!("{error:#}"))?,
        };
        secrets.learn(data.values().map(|Blob(value)| value.as_slice()));
        memory.sensitive.extend(data.values().cloned());
        if step.id.action == Action::Create {
            memory.secrets.insert(role.clone(), data.clone());
        }
        step.secrets.insert(role.clone(), data);
    }
    for (variable, source) in &step.agent.secret_env {
        let (role, key) = source.split_once('/').unwrap_or_default();
        let Some((data, name)) = step.secrets.get(role).zip(step.agent.secrets.get(role)) else {
            continue;
        };
        step.agent.env.insert(variable.clone(), as_variable(data, name, key, variable)?);
    }
    Ok(())
}
