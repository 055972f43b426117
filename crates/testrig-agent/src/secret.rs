use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context as _, Result};

/// The Secret that a manifest gives for one role, in `agent.secrets`.
#[derive(Clone, Debug)]
pub struct Secret {
    pub(crate) role: String,
    pub(crate) folder: PathBuf,
}

impl Secret {
    /// The text of a key that must be there, as [`Secret::optional`] reads it.
    pub fn get(&self, key: &str) -> Result<String> {
        self.optional(key)?.with_context(|| format!("the secret {} has no key {key}", self.role))
    }

    /// The text of a key, without the byte order mark and final line break that an editor or
    /// `echo` may have added.
    pub fn optional(&self, key: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.path(key)) {
            Ok(text) => {
                Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(error).with_context(|| format!("cannot read {key} of the secret {}", self.role))
            }
        }
    }

    /// The file of a key, for binary values and for tools that want a path.
    pub fn path(&self, key: &str) -> PathBuf {
        self.folder.join(key)
    }
}
