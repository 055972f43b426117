//! `ecs-task`: runs tasks on the instances of an ECS cluster, with a case for each.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_agent::{Case, Context, Outcome, Runner};

use super::aws_ecs;
use super::shared::aws::{Access, Aws, text};
use super::shared::config::{Checked, Fields};
use super::shared::tool::{announce, log};
use super::shared::wait::{NO_LIMIT, Seen, until, until_none, wait_for};
use super::shared::{items, leftovers, text_of};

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
    /// TestSys's samples give it, and its agent ignores it too.
    #[serde(rename = "subnets")]
    _subnets: Option<serde_json::Value>,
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
        let mut cluster = Cluster::once_joined(&aws, config.cluster_name.as_deref())?;
        let names =
            Vec::from_iter((1..=config.task_count.unwrap_or(1)).map(|it| format!("task {it}")));
        let cases = match &config.task_definition_name_and_revision {
            Some(name) => {
                let reply =
                    aws.call("ecs", "describe-task-definition", json!({"taskDefinition": name}))?;
                cluster.run(&reply["taskDefinition"], &names)
            }
            None => {
                let hello = json!({
                    "name": "hello", "image": DEFAULT_IMAGE, "command": ["echo", "hello"],
                    "essential": true, "memory": 128,
                });
                cluster.run_container(&hello, &names)
            }
        };
        cluster.conclude(cases)
    }
}

/// Where one test runs its tasks.
pub struct Cluster<'a> {
    aws: &'a Aws<'a>,
    name: &'a str,
    /// The ARNs of the temporary definitions.
    definitions: Vec<Value>,
}

impl<'a> Cluster<'a> {
    pub fn once_joined(aws: &'a Aws<'a>, name: Option<&'a str>) -> Result<Self> {
        let name = name.unwrap_or("default");
        wait_for(aws.context, &format!("an instance to join {name}"), JOIN_LIMIT, || {
            let found = aws_ecs::describe(aws, name)?;
            let found =
                found.with_context(|| format!("{} has no ECS cluster {name}", aws.region))?;
            until(found["registeredContainerInstancesCount"].as_u64() > Some(0), "none has")
        })?;
        Ok(Self { aws, name, definitions: Vec::new() })
    }

    /// Runs a task for each name, of a temporary definition that has this one container.
    pub fn run_container(&mut self, container: &Value, names: &[String]) -> Result<Vec<Case>> {
        let input = json!({
            "family": self.aws.context.id(),
            "containerDefinitions": [container],
            "tags": self.aws.ecs_tags(),
        });
        let reply = self.aws.call("ecs", "register-task-definition", input)?;
        self.definitions.push(reply["taskDefinition"]["taskDefinitionArn"].clone());
        self.run(&reply["taskDefinition"], names)
    }

    fn run(&self, definition: &Value, names: &[String]) -> Result<Vec<Case>> {
        Tasks { aws: self.aws, cluster: self.name, definition, context: self.aws.context }
            .run(names)
    }

    /// Removes what the test has made, also after a cancellation.
    pub fn conclude(self, cases: Result<Vec<Case>>) -> Result<Outcome> {
        let aws = self.aws;
        aws.begin_cleanup();
        let mut errors: Vec<Error> = Vec::new();
        if cases.is_err() {
            errors.extend(
                stop_tasks(aws, self.name, aws.context).context("tasks may still run").err(),
            );
        }
        errors.extend(self.definitions.iter().filter_map(|arn| delete_definition(aws, arn).err()));
        leftovers::conclude(cases, errors)
    }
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
    /// Runs a task for each name, as many at a time as the cluster has room for.
    fn run(&self, names: &[String]) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        while cases.len() < names.len() {
            let start = Instant::now();
            let waiting = &names[cases.len()..];
            let reply = self.start(BATCH.min(waiting.len()))?;
            let arns = Vec::from_iter(items(&reply["tasks"]).map(|task| &task["taskArn"]));
            if arns.is_empty() {
                let reason = format!("not placed: {}", refusal(&reply));
                cases.extend(waiting.iter().map(|name| Case::failed(name, &reason)));
                break;
            }
            for (name, task) in waiting.iter().zip(self.wait_until_stopped(&arns)?) {
                let arn = text(&task, "/taskArn")?;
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
        let start = Instant::now();
        wait_for(self.context, "an instance's agent to connect", NO_LIMIT, || {
            // Flattened, since a call whose answer was lost must not be made again.
            let reply = self.aws.call("ecs", "run-task", input.clone());
            let reply = reply.map_err(|error| Error::msg(format!("{error:#}")))?;
            let is_disconnected = items(&reply["tasks"]).next().is_none()
                && items(&reply["failures"]).any(|it| it["reason"] == "AGENT");
            Ok(match is_disconnected && start.elapsed() < JOIN_LIMIT {
                true => Seen::Still(refusal(&reply)),
                false => Seen::Done(reply),
            })
        })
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
            let is_open = |arn: &&&Value| !stopped.iter().any(|task| task["taskArn"] == ***arn);
            let state = |arn: &&Value| {
                let task =
                    items(&reply["tasks"]).find(|it| it["taskArn"] == **arn).unwrap_or_default();
                format!("{} {}", text_of(arn), task["lastStatus"].as_str().unwrap_or("MISSING"))
            };
            until_none("open are", arns.iter().filter(is_open).map(state))
        })?;
        Ok(stopped)
    }
}

/// Why `run-task` started nothing.
fn refusal(reply: &Value) -> String {
    let failure = &reply["failures"][0];
    let reason = failure["reason"].as_str().unwrap_or("no room");
    failure["detail"]
        .as_str()
        .map_or_else(|| reason.into(), |detail| format!("{reason} ({detail})"))
}

/// Why a stopped task did not pass. ECS kills the containers that are not essential, so their
/// exit codes say nothing.
fn failure(task: &Value, definition: &Value) -> Option<String> {
    let stopped = task["stoppedReason"].as_str().unwrap_or_default();
    if task["stopCode"].as_str().is_some_and(|code| code != "EssentialContainerExited") {
        return Some(format!("the task did not end by itself: {}", aws_ecs::why_stopped(task)));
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
                "TaskFailedToStart",
                json!({"name": "app", "reason": "pull"}),
                "the task did not end by itself: why; app: pull",
            ),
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
