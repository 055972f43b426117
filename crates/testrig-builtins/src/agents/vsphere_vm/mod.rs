//! `vsphere-vm`: virtual machines cloned from an OVA or a template, which may join a cluster.

mod cluster;

use std::env;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use self::cluster::Cluster;
use super::shared::bottlerocket::{self, UserData};
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::Findings;
use super::shared::scratch::Scratch;
use super::shared::survey;
use super::shared::tool::{Tool, announce};
use super::shared::values::encode;

const ADDRESS_WAIT: &str = "15m";
const TEMPLATE_SUFFIX: &str = "template";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    vcenter_host_url: Option<String>,
    vcenter_datacenter: Option<String>,
    vcenter_datastore: Option<String>,
    vcenter_network: Option<String>,
    vcenter_resource_pool: Option<String>,
    vcenter_workload_folder: Option<String>,
    ova: Option<String>,
    template: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    vm_count: Option<u32>,
    custom_user_data: Option<UserData>,
    cluster: Option<cluster::Config>,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        given.exactly_one("ova", "template");
    }
}

#[derive(Serialize, Deserialize)]
pub struct Outputs {
    names: Vec<String>,
    addresses: Vec<String>,
}

#[derive(Default)]
pub struct VsphereVm;

impl Create for VsphereVm {
    type Config = Checked<Config>;
    /// The names of the machines that are about to exist.
    type Memo = Vec<String>;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Vec<String>>,
        context: &Context,
    ) -> Result<Outputs> {
        let govc = govc(&config, context)?;
        // This also fails, before anything is owed, on a bad address or password.
        let existing = our_machines(&govc, context)?;
        ensure!(existing.is_empty(), "{} already exists", existing.join(", "));
        let scratch = Scratch::new(context)?;
        let cluster =
            config.cluster.as_ref().map(|it| Cluster::connect(it, context)).transpose()?;
        let invitation = cluster.as_ref().map(Cluster::invitation).transpose()?;
        let settings = invitation.as_ref().map(|invitation| invitation.settings.clone());
        let user_data = bottlerocket::user_data(settings, config.custom_user_data.as_ref())?;
        let user_data =
            user_data.map(|text| scratch.write("user-data", encode(text))).transpose()?;
        let count = config.vm_count.unwrap_or(2);
        let names = Vec::from_iter((1..=count).map(|number| format!("{}-{number}", context.id())));

        memo.save(&names)?;
        let template = match &config.ova {
            Some(ova) => import(&govc, ova, &config, &scratch, context)?,
            None => config.template.clone().unwrap_or_default(),
        };
        if let Some((cluster, invitation)) = cluster.zip(invitation) {
            cluster.accept(&invitation)?;
        }
        for name in &names {
            announce(context, format!("Cloning {name} from {template}"));
            govc.run(&["vm.clone", &format!("-vm={template}"), "-on=false", name])?;
            if let Some(file) = &user_data {
                // From a file, since it holds a token that others could read in a command line.
                let (machine, data) =
                    (format!("-vm={name}"), format!("-f=guestinfo.userdata={file}"));
                govc.run(&["vm.change", &machine, &data, "-e=guestinfo.userdata.encoding=base64"])?;
            }
            govc.run(&["vm.power", "-on", name])?;
        }
        let addresses =
            names.iter().map(|name| address(&govc, name, context)).collect::<Result<_>>()?;
        Ok(Outputs { names, addresses })
    }
}

impl Destroy for VsphereVm {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        _: Option<Vec<String>>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let govc = govc(&config, context)?;
        let _removes_what_create_left = Scratch::new(context)?;
        // One machine that resists must not spare the others.
        let mut outcome = Ok(());
        for path in our_machines(&govc, context)? {
            announce(context, format!("Destroying {path}"));
            outcome = outcome.and(govc.run(&["vm.destroy", &path]));
        }
        outcome?;
        let remaining = our_machines(&govc, context)?;
        ensure!(remaining.is_empty(), "{} still exists", remaining.join(", "));
        config
            .cluster
            .map_or(Ok(()), |cluster| Cluster::connect(&cluster, context)?.forget_machines())
    }
}

impl Diagnose for VsphereVm {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        _: Option<Vec<String>>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let govc = govc(&config, context)?;
        let mut findings = Findings::new(context);
        let paths =
            findings.tried("the machines", our_machines(&govc, context)).unwrap_or_default();
        for path in paths.iter().filter(|path| !path.ends_with(TEMPLATE_SUFFIX)) {
            let name = path.rsplit('/').next().unwrap_or(path);
            findings.show(&format!("{name}.txt"), govc.capture(&["vm.info", path]));
            let picture = context.results_dir().join(format!("{name}.png"));
            let captured =
                govc.capture(&["vm.console", &format!("-capture={}", picture.display()), path]);
            findings.tried(&format!("the console of {name}"), captured);
        }
        if let Some(cluster) = &config.cluster {
            survey::cluster(&Cluster::connect(cluster, context)?.kube, &mut findings);
        }
        findings.conclude()
    }
}

/// What the manifest leaves out comes from govc's own variables, or its defaults.
fn govc<'a>(config: &Config, context: &'a Context) -> Result<Tool<'a>> {
    let mut govc = Tool::find(&["govc"], context)?.env("GOVC_PERSIST_SESSION", "false");
    ensure!(
        config.vcenter_host_url.is_some() || env::var_os("GOVC_URL").is_some(),
        "give `vcenterHostUrl`, or set GOVC_URL"
    );
    let given = [
        ("GOVC_URL", &config.vcenter_host_url),
        ("GOVC_DATACENTER", &config.vcenter_datacenter),
        ("GOVC_DATASTORE", &config.vcenter_datastore),
        ("GOVC_NETWORK", &config.vcenter_network),
        ("GOVC_RESOURCE_POOL", &config.vcenter_resource_pool),
        ("GOVC_FOLDER", &config.vcenter_workload_folder),
    ];
    govc = govc.envs(
        given.into_iter().filter(|it| it.1.is_some()).map(|(name, value)| (name, value.clone())),
    );
    if let Some(secret) = context.secret("vsphereCredentials") {
        govc = govc.env("GOVC_USERNAME", secret.get("username")?);
        govc = govc.env("GOVC_PASSWORD", secret.get("password")?);
    }
    Ok(govc)
}

/// The inventory paths of the machines and the template that are named after `TESTRIG_ID`.
fn our_machines(govc: &Tool, context: &Context) -> Result<Vec<String>> {
    let prefix = format!("{}-", context.id());
    let found = govc.capture(&["find", "-type=m", &format!("-name={prefix}*"), "/"])?;
    let is_ours = |path: &&str| {
        let suffix = path.rsplit('/').next().and_then(|name| name.strip_prefix(&prefix));
        suffix.is_some_and(|suffix| suffix == TEMPLATE_SUFFIX || suffix.parse::<u32>().is_ok())
    };
    Ok(found.lines().filter(is_ours).map(str::to_owned).collect())
}

/// Imports the OVA once, as a template, and gives its name.
fn import(
    govc: &Tool,
    ova: &str,
    config: &Config,
    scratch: &Scratch,
    context: &Context,
) -> Result<String> {
    let name = format!("{}-{TEMPLATE_SUFFIX}", context.id());
    announce(context, format!("Importing {ova}"));
    let options = govc.capture(&["import.spec", "--", ova])?;
    let mut options: Value =
        serde_json::from_str(&options).context("`govc import.spec` gave no JSON")?;
    if let Some(network) = config.vcenter_network.clone().or_else(|| env::var("GOVC_NETWORK").ok())
    {
        let mappings = options.get_mut("NetworkMapping").and_then(Value::as_array_mut);
        for mapping in mappings.into_iter().flatten().filter_map(Value::as_object_mut) {
            mapping.insert("Network".into(), network.clone().into());
        }
    }
    let options = format!("-options={}", scratch.write("import.json", options.to_string())?);
    govc.run(&["import.ova", &options, &format!("-name={name}"), "--", ova])?;
    govc.run(&["vm.markastemplate", &name])?;
    Ok(name)
}

fn address(govc: &Tool, name: &str, context: &Context) -> Result<String> {
    context.progress(format!("Waiting for the address of {name}"));
    let address = govc.capture(&["vm.ip", &format!("-wait={ADDRESS_WAIT}"), name])?;
    // When the wait runs out, govc prints nothing and exits 0.
    ensure!(!address.trim().is_empty(), "{name} got no IP address within {ADDRESS_WAIT}");
    Ok(address.trim().to_owned())
}
