//! Calls vCenter through `govc`.

use std::env;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use testrig_agent::Context;

use super::config::Given;
use super::findings::Findings;
use super::scratch::Scratch;
use super::tool::{Tool, announce};
use super::{tags, tuf};

/// Where machines go. What the manifest leaves out comes from govc's own variables, or its defaults.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    vcenter_host_url: Option<String>,
    pub vcenter_datacenter: Option<String>,
    pub vcenter_datastore: Option<String>,
    pub vcenter_network: Option<String>,
    pub vcenter_resource_pool: Option<String>,
    pub vcenter_workload_folder: Option<String>,
}

/// The image of machines.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ova {
    ova: Option<String>,
    ova_name: Option<String>,
    tuf_repo: Option<tuf::Repository>,
}

impl Ova {
    pub fn rules(given: &mut Given) {
        if given.has("ovaName") {
            given.require("tufRepo", "with `ovaName`");
            if given.has("ova") {
                given.refuse("ovaName", "cannot be given with `ova`");
            }
        }
    }

    /// Its path or URL, after a download if it is in a TUF repository.
    pub fn obtain(&self, scratch: &Scratch, context: &Context) -> Result<Option<String>> {
        match self.ova_name.as_ref().zip(self.tuf_repo.as_ref()) {
            Some((name, repository)) => repository.fetch(name, scratch, context).map(Some),
            None => Ok(self.ova.clone()),
        }
    }
}

pub struct Vcenter<'a> {
    pub govc: Tool<'a>,
    pub host: String,
    pub network: Option<String>,
    context: &'a Context,
}

impl<'a> Vcenter<'a> {
    pub fn new(site: &Site, context: &'a Context) -> Result<Self> {
        let govc = Tool::find(&["govc"], context)?.env("GOVC_PERSIST_SESSION", "false");
        let url = site.vcenter_host_url.clone().or_else(|| env::var("GOVC_URL").ok());
        let host = host_of(&url.context("give `vcenterHostUrl`, or set GOVC_URL")?);
        let given = [
            ("GOVC_URL", &site.vcenter_host_url),
            ("GOVC_DATACENTER", &site.vcenter_datacenter),
            ("GOVC_DATASTORE", &site.vcenter_datastore),
            ("GOVC_NETWORK", &site.vcenter_network),
            ("GOVC_RESOURCE_POOL", &site.vcenter_resource_pool),
            ("GOVC_FOLDER", &site.vcenter_workload_folder),
        ];
        let given = given.into_iter().filter(|it| it.1.is_some());
        let govc = govc.envs(given.map(|(name, value)| (name, value.clone())));
        let govc = with_credentials(govc, ["GOVC_USERNAME", "GOVC_PASSWORD"], context)?;
        let network = site.vcenter_network.clone().or_else(|| env::var("GOVC_NETWORK").ok());
        Ok(Self { govc, host, network, context })
    }

    /// For a destroy, which in another vCenter would find nothing and report success.
    pub fn back_at(host: Option<&str>, site: &Site, context: &'a Context) -> Result<Self> {
        let vcenter = Self::new(site, context)?;
        let (then, now) = (host.unwrap_or(&vcenter.host), &vcenter.host);
        ensure!(
            then == now,
            "this was created in the vCenter {then}, but GOVC_URL now names {now}"
        );
        Ok(vcenter)
    }

    /// The inventory paths of the machines and templates whose names are `prefix` and a `wanted` rest.
    pub fn find(&self, prefix: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let found = self.govc.capture(&["find", "-type=m", &format!("-name={prefix}*"), "/"])?;
        let is_wanted = |path: &&str| name_in(path).strip_prefix(prefix).is_some_and(&wanted);
        Ok(found.lines().filter(is_wanted).map(str::to_owned).collect())
    }

    /// Destroys whatever `find` gives, and checks that it is gone.
    pub fn destroy(&self, find: impl Fn() -> Result<Vec<String>>) -> Result<()> {
        // One machine that resists must not spare the others.
        let mut outcome = Ok(());
        for path in find()? {
            announce(self.context, format!("Destroying {path}"));
            outcome = outcome.and(self.govc.run(&["vm.destroy", &path]));
        }
        outcome?;
        let remaining = find()?;
        ensure!(remaining.is_empty(), "{} still exists", remaining.join(", "));
        Ok(())
    }

    /// The name of the template that [`Self::import`] makes.
    pub fn template_name(&self) -> String {
        format!("{}-template", self.context.id())
    }

    /// Its path, if it exists.
    pub fn find_template(&self) -> Result<Vec<String>> {
        self.find(&self.template_name(), str::is_empty)
    }

    /// The tags, as a machine's notes.
    pub fn annotation(&self) -> String {
        Vec::from_iter(tags(self.context).iter().map(|(key, value)| format!("{key}={value}")))
            .join(" ")
    }

    /// Imports an OVA as a template.
    pub fn import(&self, ova: &str, scratch: &Scratch) -> Result<()> {
        announce(self.context, format!("Importing {ova}"));
        let options = self.govc.capture(&["import.spec", "--", ova])?;
        let mut options: serde_json::Map<String, Value> =
            serde_json::from_str(&options).context("`govc import.spec` gave no JSON")?;
        if let Some(network) = &self.network {
            let mappings = options.get_mut("NetworkMapping").and_then(Value::as_array_mut);
            for mapping in mappings.into_iter().flatten().filter_map(Value::as_object_mut) {
                mapping.insert("Network".into(), network.clone().into());
            }
        }
        options.insert("Annotation".into(), self.annotation().into());
        let options = scratch.write("import.json", Value::from(options).to_string())?;
        let name = self.template_name();
        self.govc.run(&[
            "import.ova",
            &format!("-options={options}"),
            &format!("-name={name}"),
            "--",
            ova,
        ])?;
        self.govc.run(&["vm.markastemplate", &name])
    }

    /// Each machine's state, and a picture of its console.
    pub fn diagnose(&self, paths: Result<Vec<String>>, findings: &mut Findings) {
        for path in &findings.tried("the machines", paths).unwrap_or_default() {
            let name = name_in(path);
            findings.show(&format!("{name}.txt"), self.govc.capture(&["vm.info", path]));
            let picture = self.context.results_dir().join(format!("{name}.png"));
            let captured = self.govc.capture(&[
                "vm.console",
                &format!("-capture={}", picture.display()),
                path,
            ]);
            findings.tried(&format!("the console of {name}"), captured);
        }
    }
}

/// Gives a tool the user's name and password, from the secret or else from govc's variables.
pub fn with_credentials<'a>(
    tool: Tool<'a>,
    names: [&'static str; 2],
    context: &Context,
) -> Result<Tool<'a>> {
    let values = match context.secret("vsphereCredentials") {
        Some(secret) => [Some(secret.get("username")?), Some(secret.get("password")?)],
        None => ["GOVC_USERNAME", "GOVC_PASSWORD"].map(|name| env::var(name).ok()),
    };
    Ok(tool.envs(names.into_iter().zip(values).filter(|it| it.1.is_some())))
}

fn name_in(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Without the password that such a URL may hold.
fn host_of(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |it| it.1);
    let rest = rest.rsplit('@').next().unwrap_or(rest);
    rest.split('/').next().unwrap_or(rest).trim_end_matches(":443").to_lowercase()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_host_is_the_same_however_its_url_is_written() {
        for url in ["vc.example", "https://VC.example:443/sdk", "admin@local:p/w@vc.example/sdk"] {
            assert_eq!(super::host_of(url), "vc.example");
        }
    }
}
