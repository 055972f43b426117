//! Keeps steps from the rights that were not granted to them at install time.

use std::sync::Arc;

use anyhow::ensure;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use testrig_core::delivery::{Parcel, Programs};
use testrig_core::outcome::Status;
use testrig_core::record::Settings;
use testrig_kube::connection::Connection;
use testrig_kube::job::Blueprint;
use testrig_kube::requests::{failed_to, patiently};
use testrig_kube::{KubeExecutor, labels};
use testrig_step::credentials;
use testrig_step::evidence::Evidence;
use testrig_step::executor::{Cancel, Executor, Exit};
use testrig_step::mask::Masker;
use testrig_step::memory::SecretData;
use testrig_step::step::{Mode, Step};
use tokio_util::sync::CancellationToken;

use crate::custom::files_anchor;
use crate::{Config, NAME, vault};

/// On a Secret that holds a ServiceAccount's token.
const TOKEN_OF: &str = "kubernetes.io/service-account.name";

#[derive(Clone)]
pub struct Guarded {
    pub executor: KubeExecutor,
    pub connection: Connection,
    pub config: Arc<Config>,
    pub run: String,
    pub settings: Settings,
}

impl Guarded {
    /// Judges the finished pod, so it does not matter by which field something got into it.
    async fn check_step(&self, step: &Step, masker: &Masker) -> anyhow::Result<()> {
        let (keep, confidential, listens, plain, purpose) = Default::default();
        let (settings, tenancy) = (&self.settings, &Default::default());
        let blueprint = Blueprint {
            step,
            settings,
            masker,
            keep,
            confidential,
            listens,
            tenancy,
            plain,
            purpose,
        };
        // The executor explains a Job that cannot be built.
        let Ok(objects) = blueprint.build() else { return Ok(()) };
        let pod = &json!(objects.job)["spec"]["template"]["spec"];
        for account in accounts_of(pod) {
            self.check_account(account)?;
        }
        let claims = find_all(pod, "persistentVolumeClaim");
        ensure!(
            claims.iter().all(|claim| claim["claimName"] != NAME),
            "Steps may not mount the controller's volume"
        );
        let programs = self.config.settings.programs.iter().flat_map(Programs::parcels);
        let own = Vec::from_iter(programs.flat_map(Parcel::secrets).chain([step.label()]));
        for name in secrets_of(pod).into_iter().filter(|name| !own.iter().any(|it| it == name)) {
            self.check_secret(name).await?;
        }
        Ok(())
    }

    fn check_account(&self, account: &str) -> anyhow::Result<()> {
        ensure!(account != NAME, "Steps may never use the controller's ServiceAccount {NAME}");
        ensure!(
            self.config.service_accounts.iter().any(|allowed| allowed == account),
            "The ServiceAccount {account} is not allowed for steps; allow it with `testrig \
             install --allow-service-account {account}`"
        );
        Ok(())
    }

    async fn check_secret(&self, name: &str) -> anyhow::Result<()> {
        let refusal = || format!("Steps may not use the Secret {name}, which is testrig's own");
        ensure!(
            !name.starts_with(vault::NAME_PREFIX) && !name.starts_with(&files_anchor("")),
            refusal()
        );
        let secrets = self.connection.api::<Secret>();
        let secret = patiently(|| secrets.get_metadata_opt(name)).await;
        let Some(secret) = secret.map_err(failed_to(format!("read the Secret {name}")))? else {
            return Ok(());
        };
        let own_labels = [labels::STEP, labels::LEDGER];
        ensure!(!own_labels.iter().any(|&label| secret.labels().contains_key(label)), refusal());
        secret.annotations().get(TOKEN_OF).map_or(Ok(()), |account| self.check_account(account))
    }
}

/// The ServiceAccounts that a pod names, or else the default one if it asks for a token.
fn accounts_of(pod: &Value) -> Vec<&str> {
    let named = ["serviceAccountName", "serviceAccount"].map(|field| pod[field].as_str());
    let named = Vec::from_iter(named.into_iter().flatten().filter(|name| !name.is_empty()));
    let has_token = pod["automountServiceAccountToken"] != false
        || !find_all(pod, "serviceAccountToken").is_empty();
    if named.is_empty() && has_token { vec!["default"] } else { named }
}

fn secrets_of(pod: &Value) -> Vec<&str> {
    let references = ["secret", "secretRef", "secretKeyRef", "nodePublishSecretRef"];
    let by_name = references.iter().flat_map(|key| find_all(pod, key)).map(|it| &it["name"]);
    by_name.chain(find_all(pod, "secretName")).filter_map(Value::as_str).collect()
}

/// The value of every field named `key`, at any depth.
fn find_all<'a>(value: &'a Value, key: &str) -> Vec<&'a Value> {
    let items = value.as_array().into_iter().flatten();
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    let below = items.chain(fields).flat_map(|child| find_all(child, key));
    value.get(key).into_iter().chain(below).collect()
}

impl Executor for Guarded {
    fn secret<'a>(&'a self, name: &'a str) -> BoxFuture<'a, anyhow::Result<SecretData>> {
        Box::pin(async move {
            let stored = async {
                let data = self.executor.secret(name).await?;
                self.check_secret(name).await?;
                Ok(data)
            };
            if !self.settings.secret_env.contains_key(name) {
                return stored.await;
            }
            // The command that submitted the run has left its variables there.
            let variables = self.executor.secret(&files_anchor(&self.run)).await?;
            let given = credentials::given(&self.settings, |it| Some(variables.get(it)?.0.clone()));
            credentials::joined(stored.await, given.get(name))
        })
    }

    fn is_absent<'a>(&'a self, label: &'a str) -> BoxFuture<'a, bool> {
        self.executor.is_absent(label)
    }

    fn warm(&self, step: Step, unwanted: CancellationToken) -> BoxFuture<'static, ()> {
        let (this, warming) = (self.clone(), self.executor.warm(step.clone(), unwanted));
        Box::pin(async move {
            if this.check_step(&step, &Masker::default()).await.is_ok() {
                warming.await;
            }
        })
    }

    fn run<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        cancel: &'a Cancel,
    ) -> BoxFuture<'a, Exit> {
        Box::pin(async move {
            if step.mode == Mode::Start
                && let Err(refusal) = self.check_step(step, &evidence.masker()).await
            {
                return Exit::fault(format!("{refusal:#}")).unstarted();
            }
            self.executor.run(step, evidence, cancel).await
        })
    }

    fn in_turn<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a Evidence,
        cancel: &'a Cancel,
        placing: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, anyhow::Result<()>> {
        self.executor.in_turn(step, evidence, cancel, placing)
    }

    fn follow<'a>(
        &'a self,
        step: &'a Step,
        evidence: &'a mut Evidence,
        stop: &'a Cancel,
        leave: &'a CancellationToken,
    ) -> BoxFuture<'a, Option<Exit>> {
        self.executor.follow(step, evidence, stop, leave)
    }

    fn ask_again<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        self.executor.ask_again(step)
    }

    fn remove_service<'a>(&'a self, step: &'a Step) -> BoxFuture<'a, anyhow::Result<()>> {
        self.executor.remove_service(step)
    }

    fn release<'a>(&'a self, step: &'a Step, status: Status) -> BoxFuture<'a, ()> {
        self.executor.release(step, status)
    }

    fn close(&self, everything: bool) -> BoxFuture<'_, anyhow::Result<Vec<String>>> {
        self.executor.close(everything)
    }
}
