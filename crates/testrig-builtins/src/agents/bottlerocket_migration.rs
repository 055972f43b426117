//! `bottlerocket-migration`: moves machines to another version of their OS, with a case for each.

use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use testrig_agent::{Case, Context, Outcome, Runner};

use super::shared::aws::{Access, Aws, text, unless_absent};
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::last_lines;
use super::shared::tool::log;
use super::shared::values::Limit;
use super::shared::wait::{Seen, until, wait_for};
use super::shared::{ssm, text_of, tuf};

const MACHINES_AT_ONCE: usize = 10;
const BOOT_LIMIT: Duration = Duration::from_mins(10);
const UPDATE_LIMIT: Duration = Duration::from_mins(15);
/// A question that a reboot has swallowed is asked again after this long.
const ANSWER_LIMIT: Duration = Duration::from_mins(1);
const QUOTED_LINES: usize = 8;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    aws_region: Option<String>,
    assume_role: Option<String>,
    instance_ids: Vec<String>,
    migrate_to_version: String,
    tuf_repo: Option<tuf::Repository>,
    boot_timeout: Option<Limit>,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        given.not_empty("instanceIds");
    }
}

impl Config {
    fn set_command(&self) -> Result<String> {
        let mut settings =
            vec![("version-lock", self.migrate_to_version.as_str()), ("ignore-waves", "true")];
        if let Some(repository) = &self.tuf_repo {
            settings.push(("metadata-base-url", &repository.metadata_url));
            settings.push(("targets-base-url", &repository.targets_url));
        }
        let words =
            Vec::from_iter(settings.iter().map(|(key, value)| format!("updates.{key}={value}")));
        Ok(format!("apiclient set {}", shlex::try_join(words.iter().map(String::as_str))?))
    }
}

#[derive(Default)]
pub struct Migration;

impl Runner for Migration {
    type Config = Checked<Config>;

    fn run(&self, Checked(config): Checked<Config>, context: &Context) -> Result<Outcome> {
        let access =
            Access { region: config.aws_region.clone(), assume_role: config.assume_role.clone() };
        let access = Access { region: Some(Aws::new(&access, context)?.region), ..access };
        let case = |id: &str| {
            Case::run(id, || Machine { aws: Aws::new(&access, context)?, id }.migrate(&config))
        };
        let mut due =
            Vec::from_iter(config.instance_ids.iter().filter(|id| context.should_run(id)));
        due.sort();
        due.dedup();
        let mut cases = Vec::new();
        for ids in due.chunks(MACHINES_AT_ONCE) {
            thread::scope(|scope| {
                let threads = Vec::from_iter(ids.iter().map(|id| scope.spawn(move || case(id))));
                threads.into_iter().try_for_each(|it| it.join().map(|case| cases.push(case)))
            })
            .map_err(|_| anyhow!("a migration panicked"))?;
        }
        Ok(Outcome::Cases(cases))
    }
}

struct Machine<'a> {
    aws: Aws<'a>,
    id: &'a str,
}

impl Machine<'_> {
    fn migrate(&self, config: &Config) -> Result<()> {
        let (context, id) = (self.aws.context, self.id);
        let boot_limit = config.boot_timeout.map_or(BOOT_LIMIT, |it| it.0);
        wait_for(context, &format!("{id} to be Online"), boot_limit, || {
            let known = ssm::machines(&self.aws, "InstanceIds", id)?;
            let status = known.first().map_or("not registered", |it| text_of(&it["PingStatus"]));
            until(status == "Online", format!("it is {status}"))
        })?;
        self.run(&config.set_command()?, UPDATE_LIMIT).context("`apiclient set`")?;
        self.run("apiclient update apply --check", UPDATE_LIMIT)
            .context("`apiclient update apply`")?;
        log(format!("{id}: rebooting"));
        // The machine goes down before it can answer.
        self.send("apiclient reboot", ANSWER_LIMIT)?;

        let target = config.migrate_to_version.trim_start_matches('v');
        wait_for(context, &format!("{id} to run {target}"), boot_limit, || {
            match self.version(ANSWER_LIMIT.min(boot_limit)) {
                Ok(version) => until(version == target, format!("it runs {version}")),
                Err(error) if context.is_cancelled() => Err(error),
                Err(error) => until(false, format!("{error:#}")),
            }
        })?;
        log(format!("{id}: runs {target}"));
        Ok(())
    }

    fn version(&self, limit: Duration) -> Result<String> {
        let os: Value =
            serde_json::from_str(&self.run("apiclient -u /os", limit)?).unwrap_or_default();
        text(&os, "/version_id").ok().context("`apiclient -u /os` gave no version_id")
    }

    /// Gives the command's id.
    fn send(&self, command: &str, limit: Duration) -> Result<String> {
        // Systems Manager takes no less. It drops a command that it could not deliver by then.
        let seconds = limit.as_secs().max(30);
        let input = json!({
            "DocumentName": "AWS-RunShellScript",
            "InstanceIds": [self.id],
            "Parameters": {"commands": [command], "executionTimeout": [seconds.to_string()]},
            "TimeoutSeconds": seconds,
        });
        text(&self.aws.call("ssm", "send-command", input)?, "/Command/CommandId")
    }

    /// Gives what the command printed.
    fn run(&self, command: &str, limit: Duration) -> Result<String> {
        let input = json!({"CommandId": self.send(command, limit)?, "InstanceId": self.id});
        wait_for(self.aws.context, &format!("{} to answer", self.id), limit, || {
            let reply = self.aws.call("ssm", "get-command-invocation", input.clone());
            let reply = unless_absent("InvocationDoesNotExist", reply)?.unwrap_or_default();
            match reply["Status"].as_str().unwrap_or("Pending") {
                "Success" => Ok(Seen::Done(text_of(&reply["StandardOutputContent"]).to_owned())),
                status @ ("Pending" | "InProgress" | "Delayed") => Ok(Seen::Still(status.into())),
                status => bail!(
                    "{status}: {}",
                    last_lines(text_of(&reply["StandardErrorContent"]), QUOTED_LINES)
                ),
            }
        })
    }
}
