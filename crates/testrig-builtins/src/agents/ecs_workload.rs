//! `ecs-workload`: runs images as tasks of an ECS cluster, with a case for each.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use testrig_agent::{Context, Outcome, Runner};

use super::ecs_task::Cluster;
use super::shared::aws::{Access, Aws};
use super::shared::config::{Checked, Fields, Given};
use super::shared::workloads::{self, Workload};

const MEMORY_RESERVATION_MIB: u32 = 300;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    cluster_name: Option<String>,
    tests: Vec<Workload>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        workloads::rules(given);
    }
}

#[derive(Default)]
pub struct EcsWorkload;

impl Runner for EcsWorkload {
    type Config = Checked<Config>;

    fn run(&self, Checked(config): Checked<Config>, context: &Context) -> Result<Outcome> {
        let aws = Aws::new(&config.access, context)?;
        let mut cluster = Cluster::once_joined(&aws, config.cluster_name.as_deref())?;
        let run = |test: &Workload| {
            let mut container = json!({
                "name": "workload", "image": test.image, "essential": true,
                "memoryReservation": MEMORY_RESERVATION_MIB,
            });
            if test.gpu {
                container["resourceRequirements"] = json!([{"type": "GPU", "value": "1"}]);
            }
            cluster.run_container(&container, std::slice::from_ref(&test.name))
        };
        let due = config.tests.iter().filter(|test| context.should_run(&test.name));
        let cases = due.map(run).collect::<Result<Vec<_>>>().map(|cases| cases.concat());
        cluster.conclude(cases)
    }
}
