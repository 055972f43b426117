//! A machine's user data: the Bottlerocket settings that join it to a cluster, and the user's own.

use anyhow::{Context as _, Result, anyhow, bail};
use serde_json::Value;

use super::values::Base64;

/// `customUserData`: text, or TestSys's `{merge|replace: {encoded_userdata: BASE64}}`.
pub struct UserData {
    text: String,
    pub replaces: bool,
}

impl UserData {
    pub fn parse(value: &Value) -> Result<Self> {
        let (text, replaces) = match value {
            Value::String(text) => (text.clone(), false),
            Value::Object(modes) if modes.len() == 1 => {
                let mode = modes.get("merge").or(modes.get("replace")).unwrap_or_default();
                let encoded = mode.get("encoded_userdata").or(mode.get("encodedUserdata"));
                let bytes = Base64::parse(encoded.context(SHAPES)?)?.0;
                let text = String::from_utf8(bytes).ok().context("must be base64 of UTF-8 text")?;
                (text, modes.contains_key("replace"))
            }
            _ => bail!(SHAPES),
        };
        Ok(Self { text: text.trim_start_matches('\u{feff}').to_owned(), replaces })
    }
}

const SHAPES: &str = "must be text, or `merge` or `replace` with `encoded_userdata`";

/// The user data of a machine. With no `settings` to join a cluster, `custom` may be in any
/// format; with them it is TOML, and wins where both set a key.
pub fn user_data(settings: Option<Value>, custom: Option<&UserData>) -> Result<Option<String>> {
    let Some(settings) = settings.filter(|_| !custom.is_some_and(|custom| custom.replaces)) else {
        return Ok(custom.map(|custom| custom.text.clone()));
    };
    Ok(Some(merged(settings, custom)?.to_string()))
}

/// A document with these settings, and `custom` merged over them.
pub fn merged(settings: Value, custom: Option<&UserData>) -> Result<toml::Table> {
    let mut all = toml::Table::from_iter([("settings".into(), toml::Value::try_from(settings)?)]);
    if let Some(UserData { text, .. }) = custom {
        let custom = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            anyhow!("customUserData is not TOML, at line {line}: {}", error.message())
        })?;
        merge(&mut all, custom);
    }
    Ok(all)
}

fn merge(base: &mut toml::Table, over: toml::Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agents::shared::values::encode;

    fn joined(custom: Value) -> Result<String> {
        let settings = json!({"ecs": {"cluster": "a\"\nb", "loglevel": "info"}});
        Ok(user_data(Some(settings), Some(&UserData::parse(&custom)?))?.unwrap())
    }

    #[test]
    fn custom_settings_are_merged_and_values_stay_text() {
        let custom = "\u{feff}[settings.ecs]\r\nloglevel = 'debug'\r\n";
        let expected = json!({"settings": {"ecs": {"cluster": "a\"\nb", "loglevel": "debug"}}});
        for custom in [json!(custom), json!({"merge": {"encoded_userdata": encode(custom)}})] {
            assert_eq!(toml::from_str::<Value>(&joined(custom).unwrap()).unwrap(), expected);
        }
    }

    #[test]
    fn only_merged_user_data_must_be_toml() {
        let script = "#!/bin/sh\necho hunter2";
        assert_eq!(
            joined(json!({"replace": {"encodedUserdata": encode(script)}})).unwrap(),
            script
        );
        let alone = user_data(None, Some(&UserData::parse(&script.into()).unwrap()));
        assert_eq!(alone.unwrap().unwrap(), script);
        let message = joined(script.into()).unwrap_err().to_string();
        assert!(message.contains("at line 2") && !message.contains("hunter2"), "{message}");
    }
}
