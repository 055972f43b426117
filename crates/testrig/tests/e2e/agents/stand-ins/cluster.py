"""Does in the API server at $API what kubelets, EKS Anywhere and Karpenter would."""

import base64
import http.client
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

STAND_INS = os.environ["STAND_INS"]
Object = dict[str, Any]

ANYWHERE = "anywhere.eks.amazonaws.com/v1alpha1"
KINDS = {
    "Cluster": (ANYWHERE, "default"),
    "Bundles": (ANYWHERE, "eksa-system"),
    "VSphereDatacenterConfig": (ANYWHERE, "default"),
    "VSphereMachineConfig": (ANYWHERE, "default"),
    "TinkerbellDatacenterConfig": (ANYWHERE, "default"),
    "TinkerbellMachineConfig": (ANYWHERE, "default"),
    "MachineDeployment": ("cluster.x-k8s.io/v1beta2", "eksa-system"),
    "VSphereVM": ("infrastructure.cluster.x-k8s.io/v1beta1", "eksa-system"),
    "NodePool": ("karpenter.sh/v1", None),
    "NodeClaim": ("karpenter.sh/v1", None),
    "EC2NodeClass": ("karpenter.k8s.aws/v1", None),
    "Node": ("v1", None),
    "Secret": ("v1", "eksa-system"),
    "ConfigMap": ("v1", "kube-system"),
    "Deployment": ("apps/v1", "kube-system"),
}
BUILT_IN = ("v1", "apps/v1")


def request(method: str, path: str, body: Object | None = None) -> Object:
    connection = http.client.HTTPConnection(os.environ["API"])
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
    answer = connection.getresponse()
    text = answer.read()
    assert answer.status < 300 or answer.status == 409 or method != "POST", text
    return json.loads(text) if answer.status < 300 else {}


def plural(kind: str) -> str:
    return {"Bundles": "bundles", "EC2NodeClass": "ec2nodeclasses"}.get(kind, kind.lower() + "s")


def path_of(kind: str) -> str:
    version, namespace = KINDS[kind]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return root + (f"/namespaces/{namespace}/" if namespace else "/") + plural(kind)


def every(kind: str) -> list[Object]:
    return list(request("GET", path_of(kind)).get("items", []))


def add(kind: str, name: str, metadata: Object | None = None, **fields: Object) -> None:
    head = {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": {"name": name} | (metadata or {})}
    request("POST", path_of(kind), head | fields)


def remove(kind: str, name: str) -> None:
    request("PATCH", f"{path_of(kind)}/{name}", {"metadata": {"finalizers": None}})
    request("DELETE", f"{path_of(kind)}/{name}")


def aws(*arguments: str) -> Object:
    answer: Object = json.loads(subprocess.check_output([os.environ["REAL_AWS"], *arguments]) or "{}")
    return answer


def add_node(name: str, address: str, metadata: Object, provider: str = "") -> None:
    is_ready = str(not os.path.exists(f"{STAND_INS}/not-ready-{name}"))
    status = {
        "addresses": [{"type": "InternalIP", "address": address}],
        "conditions": [{"type": "Ready", "status": is_ready}],
    }
    add("Node", name, metadata, spec={"providerID": provider}, status=status)


def define(kind: str) -> None:
    group, version = KINDS[kind][0].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "names": {"kind": kind, "plural": plural(kind)},
        "scope": "Namespaced" if KINDS[kind][1] else "Cluster",
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    # Groups under k8s.io must say this.
    annotations = {"api-approved.kubernetes.io": "unapproved"}
    metadata = {"name": f"{plural(kind)}.{group}", "annotations": annotations}
    request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": metadata, "spec": spec})


def reset() -> None:
    """Leaves a management cluster with nothing in it."""
    for name in ("default", "kube-system", "eksa-system"):
        request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    for kind in KINDS:
        if KINDS[kind][0] not in BUILT_IN:
            define(kind)
    for kind in KINDS:
        while not request("GET", path_of(kind)):
            time.sleep(0.05)
        for it in every(kind):
            if kind != "ConfigMap" or it["metadata"]["name"] == "aws-auth":
                remove(kind, it["metadata"]["name"])
    request("DELETE", "/api/v1/namespaces/kube-system/secrets")
    dns = {"name": "kube-dns", "labels": {"k8s-app": "kube-dns"}}
    if not request("GET", "/api/v1/namespaces/kube-system/services/kube-dns"):
        spec = {"clusterIP": "10.96.0.10", "ports": [{"port": 53}]}
        request("POST", "/api/v1/namespaces/kube-system/services", {"metadata": dns, "spec": spec})
    add("Cluster", "management", spec={"managementCluster": {"name": "management"}})
    releases = [{"kubeVersion": f"1.{it}", "eksD": {"name": f"kubernetes-1-{it}-eks-7"}} for it in (30, 31)]
    add("Bundles", "bundles-1", spec={"versionsBundles": releases})
    add("ConfigMap", "aws-auth", data={"mapRoles": ""})


def holdings() -> None:
    for kind in KINDS.keys() - {"ConfigMap"}:
        for it in every(kind):
            print(kind, it["metadata"]["name"])
    for it in request("GET", "/api/v1/namespaces/kube-system/secrets")["items"]:
        print("Secret", it["metadata"]["name"])
    print("mapped", request("GET", path_of("ConfigMap") + "/aws-auth")["data"]["mapRoles"])


def join(name: str, address: str, owner: str, token: str) -> None:
    token_id, secret = token.split(".")
    known = request("GET", f"/api/v1/namespaces/kube-system/secrets/bootstrap-token-{token_id}")
    assert base64.b64decode(known["data"]["token-secret"]).decode() == secret
    add_node(name, address, {"labels": {"testrig.dev/id": owner}})


def read_config(file: str) -> tuple[list[Object], str]:
    objects = [json.loads(text) for text in Path(file).read_text().split("\n---\n")]
    return objects, next(it["metadata"]["name"] for it in objects if it["kind"] == "Cluster")


def create_cluster(file: str) -> None:
    objects, name = read_config(file)
    is_virtual = False
    for it in objects:
        if it["kind"] == "VSphereMachineConfig":
            is_virtual = True
            tags = Path(STAND_INS, "govc", Path(it["spec"]["template"]).name, "tags").read_text()
            assert tags.split() == ["os:bottlerocket", "eksdRelease:kubernetes-1-30-eks-7"], tags
            assert os.environ["EKSA_VSPHERE_PASSWORD"] == "vsphere-password"
        request("POST", path_of(it["kind"]), it)
    if is_virtual:
        os.makedirs(f"{STAND_INS}/govc/{name}-x7k2p")
        add("VSphereVM", f"{name}-x7k2p", {"labels": {"cluster.x-k8s.io/cluster-name": name}})
    if os.path.exists(f"{STAND_INS}/no-control-plane"):
        print("❌ Validation failed: the control plane never came up")
        sys.exit("Error: failed to create cluster")
    add("MachineDeployment", f"{name}-md-0", spec={"replicas": 1})
    kubeconfig = base64.b64encode(Path(STAND_INS, "kubeconfig").read_bytes()).decode()
    add("Secret", f"{name}-kubeconfig", data={"value": kubeconfig})
    add_node(f"{name}-control", "127.0.0.5", {"labels": {"node-role.kubernetes.io/control-plane": ""}})
    os.mkdir(name)
    open(f"{name}/eks-a-id_rsa", "w").close()


def delete_cluster(file: str) -> None:
    """Like eksctl, it leaves the other objects of the configuration."""
    name = read_config(file)[1]
    shutil.rmtree(f"{STAND_INS}/govc/{name}-x7k2p", ignore_errors=True)
    ends = {"VSphereVM": "-x7k2p", "MachineDeployment": "-md-0", "Secret": "-kubeconfig", "Node": "-control", "Cluster": ""}
    for kind, end in ends.items():
        remove(kind, name + end)


def map_role(arn: str) -> None:
    request("PATCH", path_of("ConfigMap") + "/aws-auth", {"data": {"mapRoles": arn}})


def install_karpenter() -> None:
    labels = {"app.kubernetes.io/name": "karpenter"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "controller", "image": "karpenter"}]}}
    add("Deployment", "karpenter", {"labels": labels}, spec={"selector": {"matchLabels": labels}, "template": pod})
    ready = 0 if os.path.exists(f"{STAND_INS}/karpenter-crashes") else 1
    request("PATCH", path_of("Deployment") + "/karpenter/status", {"status": {"replicas": 1, "readyReplicas": ready}})


def reconcile() -> None:
    """Karpenter launches a node for waiting pods and, unless it has crashed since, cleans up."""
    deployments = {it["metadata"]["name"]: it for it in every("Deployment")}
    if not (own := deployments.pop("karpenter", None)):
        return
    pools, claims = every("NodePool"), every("NodeClaim")
    if pools and deployments and not claims:
        [pool], [node_class] = pools, every("EC2NodeClass")
        launch(pool["metadata"]["name"], node_class["spec"])
    elif not pools and own["status"].get("readyReplicas"):
        for claim in claims:
            aws("ec2", "terminate-instances", "--instance-ids", claim["spec"]["instance"])
            remove("Node", "launched")
            remove("NodeClaim", "launched")
            open(f"{STAND_INS}/karpenter-cleaned-up", "w").close()


def launch(pool: str, spec: Object) -> None:
    tags = [{"Key": key, "Value": value} for key, value in spec["tags"].items()]
    is_astray = os.path.exists(f"{STAND_INS}/other-ami")
    image = "ami-87654321" if is_astray else spec["amiSelectorTerms"][0]["id"]
    profile = f"--instance-profile-name={pool}"
    aws("iam", "create-instance-profile", profile)
    aws("iam", "add-role-to-instance-profile", profile, f"--role-name={spec['role']}")
    tagged = "--tag-specifications=" + json.dumps([{"ResourceType": "launch-template", "Tags": tags}])
    aws("ec2", "create-launch-template", f"--launch-template-name={pool}", f"--launch-template-data=ImageId={image}", tagged)
    reply = aws("ec2", "run-instances", f"--image-id={image}", tagged.replace("launch-template", "instance"))
    instance = reply["Instances"][0]["InstanceId"]
    metadata = {"labels": {"karpenter.sh/nodepool": pool}, "finalizers": ["karpenter.sh/termination"]}
    add("NodeClaim", "launched", metadata, spec={"instance": instance})
    add_node("launched", "127.0.0.6", metadata, f"aws:///zone/{instance}")


def get(path: str) -> None:
    print(json.dumps(request("GET", path_of(path) if path in KINDS else path)["items"]))


globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
