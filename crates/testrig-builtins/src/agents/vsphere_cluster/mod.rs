//! `vsphere-cluster`: an EKS Anywhere cluster with no workers, which `vsphere-vm` can join.

mod config;

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use testrig_agent::{Context, Create, Destroy, Diagnose, MEMO_KEY, Memo};

use self::config::{Config, Surroundings, WORKERS};
use super::shared::anywhere::{self, Management};
use super::shared::aws::CreationPolicy;
use super::shared::config::Checked;
use super::shared::findings::Findings;
use super::shared::kubernetes::{Kube, NODES, name_of};
use super::shared::scratch::Scratch;
use super::shared::tool::log;
use super::shared::values::encode;
use super::shared::vcenter::{self, Vcenter};
use super::shared::{items, survey, text_of};

const CONTROL_PLANE_LABEL: &str = "node-role.kubernetes.io/control-plane";

#[derive(Serialize, Deserialize)]
pub struct Note {
    vcenter: String,
    /// The management cluster's server.
    management: String,
    /// Noted by a destroy, since the management cluster forgets them.
    machines: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outputs {
    cluster_name: String,
    endpoint: String,
    encoded_kubeconfig: String,
}

#[derive(Default)]
pub struct VsphereCluster;

impl Create for VsphereCluster {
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
        anywhere::warn_of_manifest_url(config.eks_a_release_manifest_url.as_deref());
        let scratch = Scratch::new(context)?;
        let existing = existing(&config, &scratch, context)?;
        let what = format!("the cluster {}", config.name);
        config
            .creation_policy
            .unwrap_or(CreationPolicy::Create)
            .should_create(&what, existing.is_some())?;
        let kubeconfig = match existing {
            Some(kubeconfig) => {
                log(format!("Using {what}, which was already there and will stay"));
                kubeconfig
            }
            None => create(&config, memo, &scratch, context)?,
        };
        anywhere::ready_nodes(&kubeconfig, CONTROL_PLANE_LABEL, context)?;
        Ok(Outputs {
            cluster_name: config.name,
            endpoint: config.control_plane_endpoint_ip,
            encoded_kubeconfig: encode(kubeconfig),
        })
    }
}

impl Destroy for VsphereCluster {
    fn destroy(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        outputs: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let scratch = Scratch::new(context)?;
        if note.is_none()
            && (outputs.is_some() || config.creation_policy == Some(CreationPolicy::Never))
        {
            // The create used a cluster that was already there.
            return Ok(());
        }
        let management = management(&config, &scratch, context)?;
        management.kube.ensure_is_at(note.as_ref().map(|it| it.management.as_str()))?;
        let vcenter =
            Vcenter::back_at(note.as_ref().map(|it| it.vcenter.as_str()), &config.site, context)?;
        let mut note = note.unwrap_or_else(|| Note::at(&vcenter, &management));
        let mut around = Surroundings::default();
        if management.has_our_cluster()? {
            note.machines.extend(machines(&management, &config.name)?);
            context.set_output(MEMO_KEY, &note)?;
            around = surroundings(&vcenter, &management)?;
        }
        management.delete(&config.for_eksctl(&around))?;
        vcenter.destroy(|| {
            Ok([paths(&vcenter, &config.name, &note.machines)?, vcenter.find_template()?].concat())
        })
    }
}

impl Diagnose for VsphereCluster {
    fn diagnose(
        &self,
        Checked(config): Checked<Config>,
        note: Option<Note>,
        _: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        let (scratch, mut findings) = (Scratch::new(context)?, Findings::new(context));
        if let (None, Some(kubeconfig)) = (&note, &config.kubeconfig_base64) {
            survey::cluster(&Kube::new(&kubeconfig.0, "kubeconfigBase64", None)?, &mut findings);
            return findings.conclude();
        }
        let management = management(&config, &scratch, context)?;
        management.diagnose(&config.name, &mut findings);
        if let Some(note) = note {
            let vcenter = Vcenter::back_at(Some(&note.vcenter), &config.site, context)?;
            let machines = machines(&management, &config.name);
            vcenter.diagnose(
                machines.and_then(|it| paths(&vcenter, &config.name, &it)),
                &mut findings,
            );
        }
        findings.conclude()
    }
}

impl Note {
    fn at(vcenter: &Vcenter, management: &Management) -> Self {
        Self {
            vcenter: vcenter.host.clone(),
            management: management.kube.server(),
            machines: BTreeSet::new(),
        }
    }
}

fn management<'a>(
    config: &Config,
    scratch: &'a Scratch,
    context: &'a Context,
) -> Result<Management<'a>> {
    let kubeconfig = config
        .mgmt_cluster_kubeconfig_base64
        .as_ref()
        .context("give `mgmtClusterKubeconfigBase64`")?;
    let mut management = Management::new(kubeconfig, scratch, context)?;
    let names = ["EKSA_VSPHERE_USERNAME", "EKSA_VSPHERE_PASSWORD"];
    management.eksctl = vcenter::with_credentials(management.eksctl, names, context)?;
    Ok(management)
}

/// The cluster's kubeconfig, if the given one works or the management cluster has the cluster.
fn existing(config: &Config, scratch: &Scratch, context: &Context) -> Result<Option<Vec<u8>>> {
    if let Some(given) = &config.kubeconfig_base64 {
        match Kube::new(&given.0, "kubeconfigBase64", None)?.list(NODES, CONTROL_PLANE_LABEL) {
            Ok(_) => return Ok(Some(given.0.clone())),
            Err(error) if config.mgmt_cluster_kubeconfig_base64.is_none() => return Err(error),
            Err(error) => log(format!("`kubeconfigBase64` reaches no cluster: {error:#}")),
        }
    }
    let management = management(config, scratch, context)?;
    management
        .has_cluster(&config.name)?
        .then(|| management.required_kubeconfig(&config.name))
        .transpose()
}

/// Gives the new cluster's kubeconfig.
fn create(
    config: &Config,
    memo: &Memo<Note>,
    scratch: &Scratch,
    context: &Context,
) -> Result<Vec<u8>> {
    let (management, vcenter) =
        (management(config, scratch, context)?, Vcenter::new(&config.site, context)?);
    // This also fails, before anything is owed, on a bad address or password.
    let mut around = surroundings(&vcenter, &management)?;
    let releases = distro_releases(&management, &config.version())?;
    let ova = config.ova.obtain(scratch, context)?.context("give `ovaName` or `ova`")?;

    memo.save(&Note::at(&vcenter, &management))?;
    vcenter.import(&ova, scratch)?;
    around.template =
        vcenter.find_template()?.pop().context("the imported template is not listed")?;
    tag(&vcenter, &around.template, "os", "bottlerocket")?;
    releases
        .iter()
        .try_for_each(|release| tag(&vcenter, &around.template, "eksdRelease", release))?;
    let kubeconfig = management.create(&config.for_eksctl(&around), &[])?;

    let groups = management.derived("cluster.x-k8s.io", "machinedeployments")?;
    let workers = format!("{}-{WORKERS}", config.name);
    let exists = management.kube.patch(&groups, &workers, &json!({"spec": {"replicas": 0}}))?;
    ensure!(exists, "the management cluster has no MachineDeployment {workers} to scale to 0");
    Ok(kubeconfig)
}

fn surroundings(vcenter: &Vcenter, management: &Management) -> Result<Surroundings> {
    let manages_itself = |it: &&Value| {
        ["", name_of(it)].contains(&text_of(&it["spec"]["managementCluster"]["name"]))
    };
    let clusters = management.list("clusters", "")?;
    let own = clusters.iter().find(manages_itself);
    let own =
        own.context("mgmtClusterKubeconfigBase64 is not for a management cluster of EKS Anywhere")?;
    let template = vcenter.find_template()?.pop().unwrap_or_else(|| vcenter.template_name());
    // The search above has checked the certificate, as far as govc's variables ask for that.
    let certificate = vcenter.govc.capture(&["about.cert", "-thumbprint", "-k"])?;
    let thumbprint =
        certificate.split_whitespace().nth(1).context("`govc about.cert` gave no thumbprint")?;
    Ok(Surroundings {
        management_name: name_of(own).into(),
        server: vcenter.host.clone(),
        thumbprint: thumbprint.into(),
        template,
    })
}

/// The releases of EKS Distro that the management cluster has for a version of Kubernetes. eksctl
/// takes a template only if it is tagged with the one that it is about to use.
fn distro_releases(management: &Management, version: &str) -> Result<BTreeSet<String>> {
    let bundles = management.list("bundles", "")?;
    let all = bundles.iter().flat_map(|it| items(&it["spec"]["versionsBundles"]));
    let names = all
        .filter(|it| it["kubeVersion"] == version)
        .map(|it| text_of(&it["eksD"]["name"]).to_owned());
    let names = BTreeSet::from_iter(names);
    ensure!(!names.is_empty(), "the management cluster has no bundle for Kubernetes {version}");
    Ok(names)
}

fn tag(vcenter: &Vcenter, path: &str, category: &str, value: &str) -> Result<()> {
    let (govc, name) = (&vcenter.govc, format!("{category}:{value}"));
    // Each fails if what it makes is there already. If it is not, attaching says so.
    govc.output(&["tags.category.create", "-m", "-t=VirtualMachine", category])?;
    govc.output(&["tags.create", &format!("-c={category}"), &name])?;
    govc.run(&["tags.attach", &name, path])
}

/// By name alone, they could not be told from those of a cluster whose name starts the same.
fn machines(management: &Management, cluster: &str) -> Result<BTreeSet<String>> {
    let all = management.derived("infrastructure.cluster.x-k8s.io", "vspherevms")?;
    let found = management.kube.list(&all, &format!("cluster.x-k8s.io/cluster-name={cluster}"))?;
    Ok(found.iter().map(|it| name_of(it).to_owned()).collect())
}

fn paths(vcenter: &Vcenter, cluster: &str, machines: &BTreeSet<String>) -> Result<Vec<String>> {
    vcenter.find(cluster, |rest| machines.contains(&format!("{cluster}{rest}")))
}
