//! The namespaces that Ginkgo leaves when it is stopped. `sonobuoy delete --all` would also take
//! those of other runs.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::agents::shared::kubernetes::{Kube, NAMESPACES, name_of};
use crate::agents::shared::text_of;
use crate::agents::shared::tool::log;

/// Its value is the id of the Ginkgo process that made the namespace.
const RUN_LABEL: &str = "e2e-run";

pub struct Strays<'a> {
    kube: Kube<'a>,
    before: Vec<Value>,
}

impl<'a> Strays<'a> {
    /// Takes note of those that were there before the run.
    pub fn watch(kube: Kube<'a>) -> Result<Self> {
        Ok(Self { before: kube.list(NAMESPACES, RUN_LABEL)?, kube })
    }

    /// Deletes the new ones, if no run but that in the namespace `own` can have made them.
    pub fn delete(&self, own: &str) -> Result<()> {
        let mut new = self.kube.list(NAMESPACES, RUN_LABEL)?;
        new.retain(|it| {
            it["metadata"]["deletionTimestamp"].is_null()
                && !self.before.iter().any(|old| name_of(old) == name_of(it))
        });
        if new.is_empty() {
            return Ok(());
        }
        let run_of =
            |namespace: &Value| text_of(&namespace["metadata"]["labels"][RUN_LABEL]).to_owned();
        let runs = BTreeSet::from_iter(new.iter().map(run_of));
        let aggregators = self.kube.list("/api/v1/pods", "sonobuoy-component=aggregator")?;
        let is_alone = runs.len() == 1
            && !self.before.iter().any(|old| runs.contains(&run_of(old)))
            && aggregators.iter().all(|pod| pod["metadata"]["namespace"] == own);
        let names = Vec::from_iter(new.iter().map(name_of));
        ensure!(
            is_alone,
            "the namespaces {} are left, since they may be another run's",
            names.join(", ")
        );
        log(format!("Deleting the tests' namespaces {}", names.join(", ")));
        names.iter().try_for_each(|name| self.kube.delete(NAMESPACES, name))
    }
}
