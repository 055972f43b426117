//! Secrets on a machine without Kubernetes: a folder each, with a file for each key.

use std::fs;
use std::path::Path;

use anyhow::Context;
use testrig_step::memory::{Blob, SecretData};

pub(crate) fn read(secrets_dir: Option<&Path>, name: &str) -> anyhow::Result<SecretData> {
    let advice = format!(
        "pass --secrets-dir DIR, with a file DIR/{name}/KEY for each key, or --secret-env {name}/KEY=VARIABLE"
    );
    let folder =
        secrets_dir.with_context(|| format!("Secret {name} not found; {advice}"))?.join(name);
    let read = || {
        let mut data = SecretData::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            // A Secret mounted by Kubernetes also holds folders, for its own bookkeeping.
            if !entry.path().is_dir() {
                let key = entry.file_name().to_string_lossy().into_owned();
                data.insert(key, Blob(fs::read(entry.path())?));
            }
        }
        std::io::Result::Ok(data)
    };
    read().with_context(|| format!("Secret {name} cannot be read from {}", folder.display()))
}
