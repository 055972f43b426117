//! `ecs-task`: runs tasks on the instances of an ECS cluster, with a case for each.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_agent::{Case, Context, Outcome, Runner};

use super::aws_ecs;
use super::shared::aws::{Access, Aws, text};
use super::shared::config::{Checked, Fields};
use super::shared::tool::{announce, log};
use super::shared::wait::{NO_LIMIT, wait_for};
use super::shared::{OWNER_TAG, items, leftovers};

/// The most that one `RunTask` call starts.
const BATCH: usize = 10;
const JOIN_LIMIT: Duration = Duration::from_mins(10);
/// How long ECS may call a task that it has just started `MISSING`.
const PROPAGATION: Duration = Duration::from_mins(5);
const DEFAULT_IMAGE: &str = "public.ecr.aws/amazonlinux/amazonlinux:2023";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    cluster_name: Option<String>,
    task_definition_name_and_revision: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    task_count: Option<u32>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {}

#[derive(Default)]
pub struct EcsTask;

impl Runner for EcsTask {
    type Config = Checked<Config>;

    fn run(&self, Checked(config): Checked<Config>, context: &Context) -> Result<Outcome> {
        let aws = Aws::new(&config.access, context)?;
        let cluster = config.cluster_name.as_deref().unwrap_or("default");
        wait_for(context, &format!("an instance to join {cluster}"), JOIN_LIMIT, || {
            let found = aws_ecs::describe(&aws, cluster)?;
            let found =
                found.with_context(|| format!("{} has no ECS cluster {cluster}", aws.region))?;
            Ok((found["registeredContainerInstancesCount"].as_u64() > Some(0)).then_some(()))
        })?;

        let mut reply = match &config.task_definition_name_and_revision {
            Some(name) => {
                aws.call("ecs", "describe-task-definition", json!({"taskDefinition": name}))?
            }
            None => aws.call("ecs", "register-task-definition", default_definition(context))?,
        };
        let definition = reply["taskDefinition"].take();
        let tasks = Tasks { aws: &aws, cluster, definition: &definition, context };
        let cases = tasks.run(config.task_count.unwrap_or(1) as usize);

        let aws = aws.for_cleanup();
        let mut errors = Vec::new();
        if cases.is_err() {
            errors.extend(stop_tasks(&aws, cluster, context).context("tasks may still run").err());
        }
        if config.task_definition_name_and_revision.is_none() {
            errors.extend(delete_definition(&aws, &definition["taskDefinitionArn"]).err());
        }
        leftovers::conclude(cases, errors)
    }
}

fn default_definition(context: &Context) -> Value {
    json!({
        "family": context.id(),
        "requiresCompatibilities": ["EC2"],
        "containerDefinitions": [{
            "name": "hello",
            "image": DEFAULT_IMAGE,
            "command": ["echo", "hello"],
            "essential": true,
            "memory": 128,
        }],
        "tags": [{"key": OWNER_TAG, "value": context.id()}],
    })
}

fn delete_definition(aws: &Aws, arn: &Value) -> Result<Value> {
    aws.call("ecs", "deregister-task-definition", json!({"taskDefinition": arn}))
        .and_then(|_| aws.call("ecs", "delete-task-definitions", json!({"taskDefinitions": [arn]})))
        .with_context(|| format!("the task definition {arn} may still exist"))
}

struct Tasks<'a> {
    aws: &'a Aws<'a>,
    cluster: &'a str,
    definition: &'a Value,
    context: &'a Context,
}

impl Tasks<'_> {
    /// Runs `count` tasks, as many at a time as the cluster has room for.
    fn run(&self, count: usize) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        let next_name = |cases: &Vec<Case>| format!("task {}", cases.len() + 1);
        while cases.len() < count {
            let start = Instant::now();
            let reply = self.start(BATCH.min(count - cases.len()))?;
            let arns = Vec::from_iter(items(&reply["tasks"]).map(|task| &task["taskArn"]));
            if arns.is_empty() {
                let reason = text(&reply, "/failures/0/reason").unwrap_or("no room".into());
                while cases.len() < count {
                    cases.push(Case::failed(next_name(&cases), format!("not placed: {reason}")));
                }
                break;
            }
            for task in self.wait_until_stopped(&arns)? {
                let (name, arn) = (next_name(&cases), text(&task, "/taskArn")?);
                let case = match failure(&task, self.definition) {
                    Some(reason) => Case::failed(name, format!("{reason} ({arn})")),
                    None => Case::passed(name),
                };
                log(format!("{}: {:?}: {arn}", case.name, case.status));
                cases.push(case.took(start.elapsed()));
            }
        }
        Ok(cases)
    }

    fn start(&self, count: usize) -> Result<Value> {
        announce(self.context, format!("Starting {count} tasks in {}", self.cluster));
        let input = json!({
            "cluster": self.cluster,
            "taskDefinition": self.definition["taskDefinitionArn"],
            "count": count,
            "launchType": "EC2",
            "startedBy": self.context.id(),
        });
        self.aws.call("ecs", "run-task", input)
    }

    fn wait_until_stopped(&self, arns: &[&Value]) -> Result<Vec<Value>> {
        let start = Instant::now();
        let mut stopped: Vec<Value> = Vec::new();
        wait_for(self.context, "the tasks to stop", NO_LIMIT, || {
            // ECS forgets a stopped task after an hour, so each is taken as it stops.
            let is_open = |arn: &&&Value| !stopped.iter().any(|task| task["taskArn"] == ***arn);
            let open = Vec::from_iter(arns.iter().filter(is_open));
            let input = json!({"cluster": self.cluster, "tasks": open});
            let reply = self.aws.call("ecs", "describe-tasks", input)?;
            if let Ok(arn) = text(&reply, "/failures/0/arn") {
                ensure!(start.elapsed() < PROPAGATION, "ECS has lost the task {arn}");
            }
            stopped
                .extend(items(&reply["tasks"]).filter(|it| it["lastStatus"] == "STOPPED").cloned());
            Ok((stopped.len() >= arns.len()).then_some(()))
        })?;
        Ok(stopped)
    }
}

/// Why a stopped task did not pass. ECS kills the containers that are not essential, so their
/// exit codes say nothing.
fn failure(task: &Value, definition: &Value) -> Option<String> {
    let stopped = task["stoppedReason"].as_str().unwrap_or_default();
    if task["stopCode"].as_str().is_some_and(|code| code != "EssentialContainerExited") {
        return Some(format!("the task did not end by itself: {stopped}"));
    }
    let mut essential =
        items(&definition["containerDefinitions"]).filter(|it| it["essential"] != false);
    essential.find_map(|wanted| {
        let name = wanted["name"].as_str().unwrap_or_default();
        let container =
            items(&task["containers"]).find(|it| it["name"] == name).unwrap_or_default();
        let reason = container["reason"].as_str().unwrap_or(stopped);
        match container["exitCode"].as_i64() {
            Some(0) => None,
            Some(code) => Some(format!("the container {name} exited with {code}: {reason}")),
            None => Some(format!("the container {name} did not run: {reason}")),
        }
    })
}

fn stop_tasks(aws: &Aws, cluster: &str, context: &Context) -> Result<()> {
    let ours =
        aws.call("ecs", "list-tasks", json!({"cluster": cluster, "startedBy": context.id()}))?;
    items(&ours["taskArns"]).try_for_each(|task| {
        let input = json!({"cluster": cluster, "task": task, "reason": "The test was stopped"});
        aws.call("ecs", "stop-task", input).map(drop)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_passes_only_if_it_ended_by_itself_with_every_essential_container_at_0() {
        let definition = json!({
            "containerDefinitions": [{"name": "app"}, {"name": "proxy", "essential": false}],
        });
        let judge = |code: &str, app: Value| {
            let containers = json!([{"name": "proxy", "exitCode": 137}, app]);
            let task = json!({"stopCode": code, "stoppedReason": "why", "containers": containers});
            failure(&task, &definition)
        };
        let ended = "EssentialContainerExited";
        assert_eq!(judge(ended, json!({"name": "app", "exitCode": 0})), None);
        for (code, app, message) in [
            (ended, json!({"name": "app", "exitCode": 3}), "the container app exited with 3: why"),
            (
                ended,
                json!({"name": "app", "reason": "pull"}),
                "the container app did not run: pull",
            ),
            (ended, json!({}), "the container app did not run: why"),
            (
                "UserInitiated",
                json!({"name": "app", "exitCode": 0}),
                "the task did not end by itself: why",
            ),
        ] {
            assert_eq!(judge(code, app).unwrap(), message);
        }
    }
}
