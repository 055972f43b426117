//! `opentofu`: whatever an OpenTofu or Terraform module makes.

mod apply;
mod ledger;
mod workspace;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use testrig_agent::{Context, Create, Destroy, Diagnose, MEMO_KEY, Memo};
use testrig_core::problem::choose_from;

use self::apply::apply;
use self::ledger::{Ledger, Sealed};
use self::workspace::Workspace;
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::Findings;
use super::shared::tool::announce;
use super::shared::{items, text_of};

#[derive(Deserialize, JsonSchema)]
pub struct Config {
    directory: Option<PathBuf>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    variables: Map<String, Value>,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        given.exactly_one("directory", "files");
        let is_inside =
            |name: &str| Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
        for name in given.keys("files").into_iter().filter(|name| !is_inside(name)) {
            given.refuse("files", format!("`{name}` must be a relative path without `..`"));
        }
    }
}

#[derive(Deserialize)]
struct Output {
    value: Value,
    sensitive: bool,
}

#[derive(Default)]
pub struct OpenTofu;

impl Create for OpenTofu {
    type Config = Checked<Config>;
    type Memo = Sealed;
    type Outputs = Map<String, Value>;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Sealed>,
        context: &Context,
    ) -> Result<Self::Outputs> {
        context.mark_sensitive(MEMO_KEY)?;
        let module = config.directory.as_deref().map(workspace::pack).transpose()?;
        let workspace = Workspace::prepare(&config, module.as_deref(), None, context)?;
        announce(context, "Planning");
        let plan = workspace.plan()?;
        vet(&plan, &config)?;
        let mut ledger = Ledger::new(module.as_deref(), &plan);
        ledger.lock_file = workspace.lock_file();
        memo.save(&ledger.seal()?)?;

        announce(context, "Applying");
        let save = |ledger: &Ledger| memo.save(&ledger.seal()?);
        let applied = apply(&workspace, &["apply", workspace::PLAN], &mut ledger, save, context);
        if let Err(error) = save(&ledger) {
            // No later step could destroy what this state describes.
            let workspace = workspace.for_cleanup();
            let destroyed = apply(&workspace, &DESTROY, &mut ledger, save, context);
            let _ = save(&ledger);
            destroyed.with_context(|| format!("cannot keep the state ({error:#}), nor destroy"))?;
            return Err(error.context("cannot keep the state, so everything was destroyed again"));
        }
        applied?;

        let outputs = workspace.tofu.capture(&workspace.args(&["output", "-json"]))?;
        let outputs: BTreeMap<String, Output> =
            serde_json::from_str(&outputs).ok().context("cannot read the module's outputs")?;
        for (name, _) in outputs.iter().filter(|(_, output)| output.sensitive) {
            context.mark_sensitive(name)?;
        }
        Ok(outputs.into_iter().map(|(name, output)| (name, output.value)).collect())
    }
}

/// Refuses what OpenTofu would accept, to the user's cost.
fn vet(plan: &Value, config: &Config) -> Result<()> {
    let imported =
        items(&plan["resource_changes"]).filter(|it| !it["change"]["importing"].is_null());
    let imported = Vec::from_iter(imported.map(|it| text_of(&it["address"])));
    ensure!(
        imported.is_empty(),
        "the module imports {}, which the destroy would delete; read it with a `data` block instead",
        imported.join(", ")
    );
    let declared = plan["configuration"]["root_module"]["variables"].as_object();
    let declared = Vec::from_iter(declared.into_iter().flat_map(Map::keys).map(String::as_str));
    match config.variables.keys().find(|key| !declared.contains(&key.as_str())) {
        Some(key) if declared.is_empty() => {
            bail!("variables.{key}: the module declares no variable")
        }
        Some(key) => bail!(
            "variables.{key}: the module declares no such variable; {}",
            choose_from(key, &declared)
        ),
        None => Ok(()),
    }
}

const DESTROY: [&str; 2] = ["destroy", "-auto-approve"];

impl Destroy for OpenTofu {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        memo: Option<Sealed>,
        _: Option<Self::Outputs>,
        context: &Context,
    ) -> Result<()> {
        // A create that failed before its first memo has said so, and gets no destroy. So this one
        // was killed, and nothing tells a memo that was never saved from one that was lost.
        let Some(sealed) = memo else {
            workspace::remove(context)?;
            bail!(
                "no state reached this destroy, so whatever the module made may still exist; \
                 look for it yourself, and then use `testrig delete --abandon`"
            );
        };
        let mut ledger = sealed.open()?;
        let module = match ledger.module()? {
            Some(saved) => Some(saved),
            None => config.directory.as_deref().map(workspace::pack).transpose()?,
        };
        let workspace =
            Workspace::prepare(&config, module.as_deref(), ledger.lock_file.as_deref(), context)?;
        ledger.restore(&workspace)?;
        let untracked = ledger.untracked();

        announce(context, "Destroying");
        // A further attempt then starts from where this one stopped.
        let save = |ledger: &Ledger| context.set_output(MEMO_KEY, ledger.seal()?);
        let destroyed = apply(&workspace, &DESTROY, &mut ledger, save, context);
        destroyed.and(save(&ledger))?;
        ensure!(
            untracked.is_empty(),
            "the apply was cut short before it recorded these, so look for them yourself: {}",
            untracked.join(", ")
        );
        Ok(())
    }
}

impl Diagnose for OpenTofu {
    fn diagnose(
        &self,
        _: Checked<Config>,
        memo: Option<Sealed>,
        _: Option<Self::Outputs>,
        context: &Context,
    ) -> Result<()> {
        let ledger = memo.context("no state reached this diagnose")?.open()?;
        let mut findings = Findings::new(context);
        findings.show("resources.txt", Ok(ledger.inventory()));
        findings.conclude()
    }
}
