//! `vsphere-vm`: virtual machines cloned from an OVA or a template, which may join a cluster.

mod cluster;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use testrig_agent::{Context, Create, Destroy, Diagnose, Memo};

use self::cluster::Cluster;
use super::shared::aws::{Access, Aws, Place};
use super::shared::bottlerocket::{self, UserData};
use super::shared::config::{Checked, Fields, Given};
use super::shared::findings::Findings;
use super::shared::scratch::Scratch;
use super::shared::ssm::{self, Activation};
use super::shared::survey;
use super::shared::tool::{Tool, announce};
use super::shared::values::encode;
use super::shared::vcenter::{Ova, Site, Vcenter};

const ADDRESS_WAIT: &str = "15m";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(flatten)]
    site: Site,
    #[serde(flatten)]
    ova: Ova,
    template: Option<String>,
    #[schemars(range(min = 1, max = 1000))]
    vm_count: Option<u32>,
    custom_user_data: Option<UserData>,
    cluster: Option<cluster::Config>,
    #[serde(flatten)]
    access: Access,
}

impl Fields for Config {
    fn rules(given: &mut Given) {
        given.exactly_one(if given.has("ovaName") { "ovaName" } else { "ova" }, "template");
        Ova::rules(given);
    }
}

impl Config {
    /// Machines register with Systems Manager through their settings, unless those are replaced.
    fn registers(&self, context: &Context) -> bool {
        self.access.is_asked_for(context)
            && !self.custom_user_data.as_ref().is_some_and(|it| it.replaces)
    }

    /// The user data, with the parts that have settings of their own.
    fn user_data(&self, parts: [Option<&Value>; 2]) -> Result<Option<String>> {
        let parts = parts.into_iter().flatten().filter_map(Value::as_object);
        let settings = Some(Map::from_iter(parts.flat_map(Map::clone))).filter(|it| !it.is_empty());
        bottlerocket::user_data(settings.map(Value::from), self.custom_user_data.as_ref())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Note {
    /// Release 0.1.1 kept only the machines' names.
    Names(Vec<String>),
    Places {
        vcenter: String,
        aws: Option<Place>,
    },
}

impl Note {
    fn vcenter(&self) -> Option<&str> {
        match self {
            Self::Names(_) => None,
            Self::Places { vcenter, .. } => Some(vcenter),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    names: Vec<String>,
    addresses: Vec<String>,
    #[serde(default)]
    instance_ids: Vec<String>,
}

#[derive(Default)]
pub struct VsphereVm;

impl Create for VsphereVm {
    type Config = Checked<Config>;
    type Memo = Note;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = true;

    fn create(
        &self,
        Checked(config): Checked<Config>,
        memo: &Memo<Note>,
        context: &Context,
    ) -> Result<Outputs> {
        let vcenter = Vcenter::new(&config.site, context)?;
        // This also fails, before anything is owed, on a bad address or password.
        let existing = machines_and_template(&vcenter, context)?;
        ensure!(existing.is_empty(), "{} already exists", existing.join(", "));
        let scratch = Scratch::new(context)?;
        let cluster =
            config.cluster.as_ref().map(|it| Cluster::connect(it, context)).transpose()?;
        let invitation = cluster.as_ref().map(Cluster::invitation).transpose()?;
        let joining = invitation.as_ref().map(|invitation| &invitation.settings);
        // Bad user data, too, is refused while nothing is owed.
        config.user_data([joining, None])?;
        let aws =
            config.registers(context).then(|| Aws::new(&config.access, context)).transpose()?;
        let place = aws.as_ref().map(Aws::place).transpose()?;
        let ova = config.ova.obtain(&scratch, context)?;
        let count = config.vm_count.unwrap_or(2);
        let names = Vec::from_iter((1..=count).map(|number| format!("{}-{number}", context.id())));

        memo.save(&Note::Places { vcenter: vcenter.host.clone(), aws: place })?;
        ova.iter().try_for_each(|ova| vcenter.import(ova, &scratch))?;
        let template = config.template.clone().unwrap_or_else(|| vcenter.template_name());
        let activation =
            aws.as_ref().map(|aws| Activation::create(aws, names.len())).transpose()?;
        let user_data = config.user_data([joining, activation.as_ref().map(|it| &it.settings)])?;
        let user_data =
            user_data.map(|text| scratch.write("user-data", encode(text))).transpose()?;
        if let Some((cluster, invitation)) = cluster.as_ref().zip(invitation.as_ref()) {
            cluster.accept(invitation)?;
        }
        for name in &names {
            announce(context, format!("Cloning {name} from {template}"));
            start(&vcenter, name, &template, user_data.as_deref())?;
        }
        let addresses = names.iter().map(|name| address(&vcenter.govc, name, context));
        let addresses = addresses.collect::<Result<Vec<_>>>()?;
        cluster.iter().try_for_each(|cluster| cluster.wait_until_joined(&names, &addresses))?;
        let instance_ids = activation.map(|it| it.managed_ids(&addresses)).transpose()?;
        Ok(Outputs { names, addresses, instance_ids: instance_ids.unwrap_or_default() })
    }
}

impl Destroy for VsphereVm {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let vcenter =
            Vcenter::back_at(note.as_ref().and_then(Note::vcenter), &config.site, context)?;
        let _removes_what_create_left = Scratch::new(context)?;
        vcenter.destroy(|| machines_and_template(&vcenter, context))?;
        let deregister = |place| ssm::remove(&Aws::back_at(place, &config.access, context)?);
        let deregistered = match &note {
            Some(Note::Places { aws: Some(place), .. }) => deregister(Some(place)),
            None if config.registers(context) => deregister(None),
            _ => Ok(()),
        };
        let forget = |cluster| Cluster::connect(cluster, context)?.forget_machines();
        deregistered.and(config.cluster.as_ref().map_or(Ok(()), forget))
    }
}

impl Diagnose for VsphereVm {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let vcenter =
            Vcenter::back_at(note.as_ref().and_then(Note::vcenter), &config.site, context)?;
        let mut findings = Findings::new(context);
        vcenter.diagnose(vcenter.find(&format!("{}-", context.id()), is_number), &mut findings);
        if let Some(cluster) = &config.cluster {
            survey::cluster(&Cluster::connect(cluster, context)?.kube, &mut findings);
        }
        findings.conclude()
    }
}

fn machines_and_template(vcenter: &Vcenter, context: &Context) -> Result<Vec<String>> {
    let prefix = format!("{}-", context.id());
    vcenter.find(&prefix, |rest| {
        is_number(rest) || format!("{prefix}{rest}") == vcenter.template_name()
    })
}

fn is_number(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}

/// Clones a machine, gives it the user data in a file, and powers it on.
fn start(vcenter: &Vcenter, name: &str, template: &str, user_data: Option<&str>) -> Result<()> {
    let govc = &vcenter.govc;
    let mut args = vec!["vm.clone".into(), format!("-vm={template}"), "-on=false".into()];
    args.push(format!("-annotation={}", vcenter.annotation()));
    // Unlike the other commands, this one disregards GOVC_NETWORK.
    args.extend(vcenter.network.as_ref().map(|network| format!("-net={network}")));
    args.push(name.into());
    govc.run(&args)?;
    if let Some(file) = user_data {
        // From a file, since it holds a token that others could read in a command line.
        let (machine, data) = (format!("-vm={name}"), format!("-f=guestinfo.userdata={file}"));
        govc.run(&["vm.change", &machine, &data, "-e=guestinfo.userdata.encoding=base64"])?;
    }
    govc.run(&["vm.power", "-on", name])
}

fn address(govc: &Tool, name: &str, context: &Context) -> Result<String> {
    context.progress(format!("Waiting for the address of {name}"));
    let address = govc.capture(&["vm.ip", &format!("-wait={ADDRESS_WAIT}"), name])?;
    // When the wait runs out, govc prints nothing and exits 0.
    ensure!(!address.trim().is_empty(), "{name} got no IP address within {ADDRESS_WAIT}");
    Ok(address.trim().to_owned())
}
