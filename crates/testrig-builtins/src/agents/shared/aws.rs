//! Calls AWS through the `aws` command, version 1 or 2.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::Context;

use super::tool::{Failure, Tool};
use super::wait::Transient;
use super::{OWNER_TAG, items, tags, unique_name};

const SECRET_ROLE: &str = "awsCredentials";
/// As in TestSys, when neither the manifest nor the environment names one.
const DEFAULT_REGION: &str = "us-west-2";
/// A role's credentials last an hour, and one call of eksctl may need most of that.
const RENEW_ROLE_AFTER: Duration = Duration::from_mins(5);

/// Parts of the error codes for throttling and for a service's own faults.
const TRANSIENT_CODES: [&str; 9] = [
    "Throttl",
    "RequestLimitExceeded",
    "TooManyRequests",
    "RequestTimeout",
    "Internal",
    "Unavailable",
    "ServerException",
    "ServiceFailure",
    "50",
];
/// How the `aws` command words a lost connection.
const LOST_CONNECTION: [&str; 4] = [
    "Could not connect to the endpoint",
    "Connection was closed",
    "timeout on endpoint",
    "Connection reset",
];

/// The fields that every AWS agent takes.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    pub region: Option<String>,
    pub assume_role: Option<String>,
}

impl Access {
    pub fn is_asked_for(&self, context: &Context) -> bool {
        self.region.is_some() || self.assume_role.is_some() || context.secret(SECRET_ROLE).is_some()
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CreationPolicy {
    Create,
    IfNotExists,
    Never,
}

impl CreationPolicy {
    pub fn should_create(self, what: &str, exists: bool) -> Result<bool> {
        match (self, exists) {
            (Self::Create, true) => {
                bail!("{what} already exists; `creationPolicy: ifNotExists` would use it")
            }
            (Self::Never, false) => bail!("{what} does not exist, and creationPolicy is `never`"),
            _ => Ok(!exists),
        }
    }
}

/// Where a create worked. Looking elsewhere, destroy would find nothing and report success.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    account: String,
    region: String,
    /// The `AWS_ENDPOINT_URL*` variables. Release 0.1.1 did not keep them.
    endpoints: Option<BTreeMap<String, String>>,
}

type Variable = (&'static str, Option<String>);
type Credentials = [Variable; 4];

pub struct Aws<'a> {
    pub region: String,
    pub context: &'a Context,
    cli: Tool<'a>,
    from_secret: Option<Credentials>,
    role: Option<String>,
    is_cleaning_up: Cell<bool>,
    from_role: RefCell<Option<(Instant, Credentials)>>,
}

impl<'a> Aws<'a> {
    pub fn new(access: &Access, context: &'a Context) -> Result<Self> {
        let cli = Tool::find(&["aws"], context)?.env("AWS_PAGER", "");
        // Errors are recognised by this wording.
        let cli = cli.env("AWS_CLI_ERROR_FORMAT", "legacy");
        let from_secret = context.secret(SECRET_ROLE).map(|secret| -> Result<_> {
            let token = secret.optional("session-token")?.filter(|token| !token.is_empty());
            Ok(credentials(secret.get("access-key-id")?, secret.get("secret-access-key")?, token))
        });
        Ok(Self {
            region: access.region.clone().unwrap_or_else(|| ambient_region(&cli)),
            context,
            cli,
            from_secret: from_secret.transpose()?,
            role: access.assume_role.clone(),
            is_cleaning_up: Cell::new(false),
            from_role: RefCell::default(),
        })
    }

    /// For an agent that needs AWS only if the manifest speaks of it.
    pub fn if_asked(access: &Access, context: &'a Context) -> Result<Option<Self>> {
        access.is_asked_for(context).then(|| Self::new(access, context)).transpose()
    }

    /// Sends the calls of EKS elsewhere.
    pub fn with_eks_at(self, endpoint: Option<&str>) -> Self {
        let variable = endpoint.map(|url| ("AWS_ENDPOINT_URL_EKS", Some(url.to_owned())));
        Self { cli: self.cli.envs(variable), ..self }
    }

    /// For a destroy: returns to the `place` of the create, if that is known.
    pub fn back_at(place: Option<&Place>, access: &Access, context: &'a Context) -> Result<Self> {
        let Some(place) = place else { return Self::new(access, context) };
        if let Some(then) = place.endpoints.as_ref().filter(|then| **then != endpoints()) {
            bail!(
                "this was created with the endpoints {then:?}, but now they are {:?}; set AWS_ENDPOINT_URL as it was",
                endpoints()
            );
        }
        let aws =
            Self::new(&Access { region: Some(place.region.clone()), ..access.clone() }, context)?;
        let account = aws.place()?.account;
        ensure!(
            account == place.account,
            "this was created in the AWS account {}, but the credentials are for {account}",
            place.account
        );
        Ok(aws)
    }

    pub fn place(&self) -> Result<Place> {
        let identity = self.call("sts", "get-caller-identity", json!({}))?;
        Ok(Place {
            account: text(&identity, "/Account")?,
            region: self.region.clone(),
            endpoints: Some(endpoints()),
        })
    }

    /// Lets calls go on once the step is cancelled.
    pub fn begin_cleanup(&self) {
        self.is_cleaning_up.set(true);
    }

    fn bare_cli(&self) -> Tool<'a> {
        if self.is_cleaning_up.get() { self.cli.clone().for_cleanup() } else { self.cli.clone() }
    }

    /// Gives a tool the region, and credentials that are fresh now.
    pub fn equip<'t>(&self, tool: &Tool<'t>) -> Result<Tool<'t>> {
        Ok(tool.clone().envs(self.variables()?))
    }

    /// What [`Self::equip`] sets, and with `None` removes.
    pub fn variables(&self) -> Result<Vec<Variable>> {
        let with = |credentials: Option<&Credentials>| {
            let region =
                ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|it| (it, Some(self.region.clone())));
            Vec::from_iter(credentials.into_iter().flatten().cloned().chain(region))
        };
        let Some(role) = &self.role else { return Ok(with(self.from_secret.as_ref())) };
        let mut from_role = self.from_role.borrow_mut();
        if from_role.as_ref().is_none_or(|(since, _)| since.elapsed() > RENEW_ROLE_AFTER) {
            let name = unique_name("testrig-", self.context, 64);
            let input = json!({"RoleArn": role, "RoleSessionName": name});
            let cli = self.bare_cli().envs(with(self.from_secret.as_ref()));
            let reply = call(&cli, "sts", "assume-role", &input)?;
            let part = |name| text(&reply["Credentials"], name);
            let token = Some(part("/SessionToken")?);
            let fresh = credentials(part("/AccessKeyId")?, part("/SecretAccessKey")?, token);
            *from_role = Some((Instant::now(), fresh));
        }
        Ok(with(from_role.as_ref().map(|(_, all)| all)))
    }

    pub fn cli(&self) -> Result<Tool<'a>> {
        self.equip(&self.bare_cli())
    }

    /// Calls one operation of the API, with `input` as its reference spells it.
    pub fn call(&self, service: &str, operation: &str, input: Value) -> Result<Value> {
        call(&self.cli()?, service, operation, &input)
    }

    /// The tags for what this step makes, as most services spell them.
    pub fn tags(&self) -> Vec<Value> {
        tags(self.context).iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
    }

    /// The same, as ECS spells them.
    pub fn ecs_tags(&self) -> Vec<Value> {
        tags(self.context).iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
    }

    /// The EC2 filter for what carries the owner's tag.
    pub fn owner_filter(&self) -> Value {
        json!({"Name": format!("tag:{OWNER_TAG}"), "Values": [self.context.id()]})
    }

    /// Whether a list of tags, in either of AWS's spellings, marks something as this object's.
    pub fn is_ours(&self, tags: &Value) -> bool {
        let id = self.context.id();
        items(tags).any(|tag| {
            *tag == json!({"Key": OWNER_TAG, "Value": id})
                || *tag == json!({"key": OWNER_TAG, "value": id})
        })
    }

    /// The subnets that `query` selects; a public one gives its instances public addresses.
    pub fn subnets(&self, query: Value) -> Result<Subnets> {
        let mut subnets = Subnets::default();
        for subnet in items(&self.call("ec2", "describe-subnets", query)?["Subnets"]) {
            let list = match subnet["MapPublicIpOnLaunch"].as_bool() {
                Some(true) => &mut subnets.public_subnet_ids,
                _ => &mut subnets.private_subnet_ids,
            };
            list.push(text(subnet, "/SubnetId")?);
        }
        Ok(subnets)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnets {
    public_subnet_ids: Vec<String>,
    private_subnet_ids: Vec<String>,
}

fn credentials(key: String, secret: String, token: Option<String>) -> Credentials {
    [
        ("AWS_ACCESS_KEY_ID", Some(key)),
        ("AWS_SECRET_ACCESS_KEY", Some(secret)),
        ("AWS_SESSION_TOKEN", token),
        // The token's old name, which would win over the new one.
        ("AWS_SECURITY_TOKEN", None),
    ]
}

fn endpoints() -> BTreeMap<String, String> {
    let all = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, value)| name.starts_with("AWS_ENDPOINT_URL") && !value.is_empty()).collect()
}

fn ambient_region(cli: &Tool) -> String {
    let named = |region: &String| !region.is_empty();
    let of_profile = || Some(cli.capture(&["configure", "get", "region"]).ok()?.trim().to_owned());
    ["AWS_REGION", "AWS_DEFAULT_REGION"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(named))
        .or_else(|| of_profile().filter(named))
        .unwrap_or_else(|| DEFAULT_REGION.to_owned())
}

/// The input goes in a file. As flags, other users could read it, and a value that starts with
/// `file://` or holds a comma would stop being text.
fn call(cli: &Tool, service: &str, operation: &str, input: &Value) -> Result<Value> {
    let file = tempfile::NamedTempFile::new().context("cannot create a temporary file")?;
    serde_json::to_writer(&file, input)?;
    let input = format!("file://{}", file.path().display());
    // Joined by `=`, this flag would not excuse the operation's required ones.
    let reply = cli.capture(&[service, operation, "--cli-input-json", &input, "--output=json"]);
    let reply = reply
        .map_err(|error| if is_transient(&error) { Transient(error).into() } else { error })?;
    if reply.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&reply)
        .with_context(|| format!("`aws {service} {operation}` gave no JSON"))
}

fn complaint(error: &anyhow::Error) -> &str {
    error.downcast_ref::<Failure>().map_or("", |failure| &failure.complaint)
}

fn code(error: &anyhow::Error) -> Option<&str> {
    Some(complaint(error).split_once("An error occurred (")?.1.split_once(')')?.0)
}

fn is_transient(error: &anyhow::Error) -> bool {
    match code(error) {
        Some(code) => TRANSIENT_CODES.iter().any(|part| code.contains(part)),
        None => LOST_CONNECTION.iter().any(|words| complaint(error).contains(words)),
    }
}

/// Whether AWS refused a call with one of these error codes.
pub fn refused_with(error: &anyhow::Error, codes: &[&str]) -> bool {
    code(error).is_some_and(|code| codes.contains(&code))
}

/// Turns the error `code`, by which a service says that something does not exist, into `None`.
pub fn unless_absent(code: &str, reply: Result<Value>) -> Result<Option<Value>> {
    match reply {
        Err(error) if refused_with(&error, &[code]) => Ok(None),
        reply => reply.map(Some),
    }
}

pub fn text(reply: &Value, pointer: &str) -> Result<String> {
    let text = reply.pointer(pointer).and_then(Value::as_str);
    text.map(str::to_owned).with_context(|| format!("AWS's reply has no {pointer}"))
}
