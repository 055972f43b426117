//! Bottlerocket's update repositories.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use testrig_agent::Context;

use super::scratch::Scratch;
use super::tool::{Tool, announce};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Repository {
    pub metadata_url: String,
    pub targets_url: String,
}

impl Repository {
    /// Downloads a target, and gives its path. The repository vouches for itself, as in TestSys.
    pub fn fetch(&self, target: &str, scratch: &Scratch, context: &Context) -> Result<String> {
        let tuftool = Tool::find(&["tuftool"], context)?.in_folder(scratch.path(""));
        announce(context, format!("Downloading {target}"));
        let folder = scratch.path("targets");
        tuftool.run(&[
            "download",
            "--allow-root-download",
            "--allow-expired-repo",
            &format!("--metadata-url={}/", self.metadata_url.trim_end_matches('/')),
            &format!("--targets-url={}", self.targets_url),
            &format!("--target-name={target}"),
            &folder.display().to_string(),
        ])?;
        Ok(folder.join(target).display().to_string())
    }
}
