//! Credentials that expire or are revoked during a run, and a proxy on the way.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use serde_json::json;
use testrig_testkit::{Backend, CommandExt, Rig, wait_until};

use super::access::{cluster_of, kubeconfig, one_test};
use super::relay::Relay;
use super::suite::{Form, Suite};
use super::{assert_other, set_quota};

/// Prints a credential that the cluster's authority, in the folder `$1`, has signed for 15 seconds.
const PLUGIN: &str = r#"#!/bin/sh -e
cd "$(mktemp -d)"
touch index
printf '[ca]\ndefault_ca=a\n[a]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\npolicy=p\n[p]\nO=supplied\nCN=supplied\n[e]\nextendedKeyUsage=clientAuth\n' > config
openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /O=system:masters/CN=brief \
    -keyout key -out request 2> log
end=@$(($(date +%s) + 15))
openssl ca -batch -notext -config config -extensions e -md sha256 -cert "$1/ca.crt" -keyfile "$1/ca.key" \
    -enddate "$(date -ud "$end" +%y%m%d%H%M%SZ)" -in request -out certificate 2> log
jq -n --rawfile key key --rawfile certificate certificate --arg until "$(date -ud "$end" +%FT%TZ)" \
    '{apiVersion: "client.authentication.k8s.io/v1", kind: "ExecCredential",
      status: {clientKeyData: $key, clientCertificateData: $certificate, expirationTimestamp: $until}}'
"#;

/// Serves the file `answer` on the port `$1`, with a certificate from the authority in `$0`.
const ISSUER: &str = r#"
openssl req -x509 -CA "$0/ca.crt" -CAkey "$0/ca.key" -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
    -subj /CN=issuer -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false \
    -keyout key.pem -out cert.pem
exec socat "OPENSSL-LISTEN:$1,bind=127.0.0.1,fork,reuseaddr,verify=0,cert=cert.pem,key=key.pem" \
    'SYSTEM:read -r request; cat answer; cat > /dev/null'
"#;

/// Makes the ServiceAccount `default` the namespace's admin, and gives its token.
fn token_of_admin(rig: &Rig) -> String {
    let account = format!("--serviceaccount={}:default", rig.namespace().name());
    rig.namespace().kubectl(&["create", "rolebinding", "admin", "--clusterrole=admin", &account]);
    rig.namespace().kubectl(&["create", "token", "default"]).trim().to_owned()
}

#[test]
#[ignore = "needs node"]
fn a_run_outlives_its_certificate() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": rig.write_executable("plugin", PLUGIN),
        "args": [rig.namespace().cluster().authority()],
        "interactiveMode": "Never",
    });
    let file = rig.write("brief.kubeconfig", kubeconfig(cluster_of(&rig), json!({"exec": exec})));
    suite.resource("slow", Form::Script, "sleep 16");
    rig.run(&suite.to_string()).arg("--kubeconfig").arg(file).finish().assert_code(0);
    rig.assert_nothing_left();
}

#[test]
#[ignore = "needs node"]
fn an_expired_oidc_token_is_refreshed() {
    let rig = Rig::on(Backend::Kubernetes);
    let authority = rig.namespace().cluster().authority();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let issuer = format!("https://{address}");
    // One document serves both for discovery and as the new token.
    let body = json!({"token_endpoint": issuer, "id_token": token_of_admin(&rig)}).to_string();
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", body.len());
    rig.write("answer", format!("{head}\r\n\r\n{body}"));
    let mut server = rig.command("sh");
    server.args(["-ec", ISSUER]).arg(&authority).arg(address.port().to_string());
    let mut server = server.stderr(Stdio::null()).spawn().unwrap();
    wait_until("the issuer", || TcpStream::connect(address).is_ok());

    let config = json!({
        // Its claims are {"exp":1}.
        "id-token": "e30.eyJleHAiOjF9.c2ln",
        "idp-issuer-url": issuer,
        "client-id": "testrig",
        "client-secret": "none",
        "refresh-token": "again",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": config}});
    let file = rig.write("oidc.kubeconfig", kubeconfig(cluster_of(&rig), user));
    let run = rig.run(&one_test()).env("SSL_CERT_FILE", authority.join("ca.crt"));
    let run = run.arg("--kubeconfig").arg(file).finish();
    server.kill().and_then(|()| server.wait()).unwrap();
    run.assert_code(0);
}

#[test]
#[ignore = "needs cluster"]
fn a_watch_that_keeps_failing_is_named_also_through_a_socks_proxy() {
    let (rig, mut suite) = (Rig::on(Backend::Kubernetes), Suite::default());
    let (namespace, mut cluster) = (rig.namespace(), cluster_of(&rig));
    let relay = Relay::start(&mut cluster);
    let user = json!({"token": token_of_admin(&rig)});
    let file = rig.write("proxied.kubeconfig", kubeconfig(cluster, user));
    let blind = ["create", "role", "blind", "--verb=create,get,patch,delete,deletecollection"];
    namespace.command().args(blind).arg("--resource=jobs,pods,secrets").read().unwrap();
    let account = format!("--serviceaccount={}:default", namespace.name());
    namespace.kubectl(&["create", "rolebinding", "blind", "--role=blind", &account]);
    set_quota(&rig, &json!({"pods": "0"}));
    suite.script("unseen", "true");

    let run = rig.run(&suite.to_string()).args(["--start-timeout=5s", "--kubeconfig"]);
    let mut run = run.arg(file).spawn();
    run.wait_for_stderr("exceeded quota");
    namespace.kubectl(&["delete", "rolebinding", "admin"]);
    wait_until("the right to be gone", || {
        let who = format!("--as=system:serviceaccount:{}:default", namespace.name());
        namespace.command().args(["auth", "can-i", "watch", "pods", &who]).read().is_err()
    });
    assert!(relay.cut() > 0, "the proxy was not used");
    run.wait_for_stderr("cannot watch pods");
    run.wait_for_stderr("Pod not seen to start");
    token_of_admin(&rig);
    let parts = ["Pod not seen to start within 5s", "cannot watch pods", "is forbidden"];
    assert_other(&run.finish().assert_code(3).ctrf(), "unseen", &parts);
    rig.assert_nothing_left();
}
