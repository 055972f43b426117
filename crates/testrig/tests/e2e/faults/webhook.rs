//! An admission webhook for the pods of one namespace, served on the node's loopback.

use serde_json::{Value, json};
use testrig_testkit::{CommandExt, DEFAULT_IMAGE, Rig, wait_until};

use super::owned_by_namespace;

/// Makes a certificate in the folder `$1`, serves on the port `$2`, and prints the certificate.
const SERVE: &str = r#"
cd "$1"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=webhook \
    -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem
socat "OPENSSL-LISTEN:$2,bind=127.0.0.1,fork,backlog=64,verify=0,cert=cert.pem,key=key.pem" \
    'EXEC:bash webhook.sh' > socat.log 2>&1 &
echo $! > pid
base64 -w0 cert.pem
"#;

/// `webhook.sh` says what it does. Dropping it ends the server.
pub struct Webhook<'a>(&'a Rig);

impl<'a> Webhook<'a> {
    /// Holds up each write of these `resources` to an object whose name has `part` in it, as
    /// `stall.sh` says.
    pub fn stalling(rig: &'a Rig, resources: &str, part: &str) -> Self {
        rig.write("webhook/part", part);
        let rule = |resources| json!({"apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resources], "operations": ["CREATE", "UPDATE"]});
        let webhook = Self::serve(
            rig,
            include_str!("stall.sh"),
            json!([rule(resources), rule("configmaps")]),
            json!({}),
        );
        wait_until("the webhook to be asked", || {
            let _ = rig
                .namespace()
                .command()
                .args(["create", "configmap", "probe", "--dry-run=server"])
                .read();
            rig.path("webhook/asked").exists()
        });
        webhook
    }

    fn serve(rig: &'a Rig, script: &str, rules: Value, selector: Value) -> Self {
        let namespace = rig.namespace();
        let folder = rig.write("webhook/webhook.sh", script).with_file_name("");
        let port = fastrand::u16(20_000..30_000).to_string();
        let certificate =
            namespace.node().exec(&["sh", "-ec", SERVE, "sh", folder.to_str().unwrap(), &port]);
        let webhook = Self(rig);
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": owned_by_namespace(rig),
            "webhooks": [{
                "name": "policy.testrig.test",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": certificate},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name()}},
                "objectSelector": selector,
                "rules": rules,
            }],
        });
        namespace.apply(&configuration.to_string());
        webhook
    }

    pub fn start(rig: &'a Rig) -> Self {
        let rules = json!([
            {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"], "operations": ["CREATE"]},
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]},
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/status"], "operations": ["UPDATE"]},
        ]);
        let named =
            json!({"matchExpressions": [{"key": "testrig.dev/name", "operator": "Exists"}]});
        let (namespace, webhook) =
            (rig.namespace(), Self::serve(rig, include_str!("webhook.sh"), rules, named));
        wait_until("the webhook to refuse a pod", || {
            let mut probe = namespace.command();
            probe.args(["run", "probe", "--dry-run=server", "--labels=testrig.dev/name=refused"]);
            let answer = probe.args(["--image", DEFAULT_IMAGE]).read();
            answer.is_err_and(|error| format!("{error:#}").contains("denied the request"))
        });
        webhook
    }

    /// From now on it sees the pods that validators make, in place of those of steps.
    pub fn break_isolation_of_probes(&self) {
        let (namespace, label) = (self.0.namespace(), "testrig.dev/probe");
        let path = "/webhooks/0/objectSelector/matchExpressions/0/key";
        let patch = json!([{"op": "replace", "path": path, "value": label}]).to_string();
        namespace.kubectl(&[
            "patch",
            "mutatingwebhookconfiguration",
            namespace.name(),
            "--type=json",
            "-p",
            &patch,
        ]);
        wait_until("the webhook to change a pod", || {
            let labels = format!("--labels={label}=a");
            let probe =
                ["run", "probe", "--dry-run=server", "-o=json", &labels, "--image", DEFAULT_IMAGE];
            namespace.kubectl(&probe).contains("hostPath")
        });
    }
}

impl Drop for Webhook<'_> {
    fn drop(&mut self) {
        let namespace = self.0.namespace();
        namespace.kubectl(&[
            "delete",
            "--ignore-not-found",
            "mutatingwebhookconfiguration",
            namespace.name(),
        ]);
        namespace.node().exec(&["kill", self.0.read("webhook/pid").trim()]);
    }
}
