#!/usr/bin/env bash
# Answers one admission review, as HTTP on stdin and stdout. The name of a pod's Test says what
# happens to it; of a validator's pod, its RuntimeClass does. A Job that names a queue is suspended,
# as by Kueue.
set -euo pipefail

length=0
while read -r header value && [[ $header != $'\r' ]]; do
    [[ ${header,,} != content-length: ]] || length=${value%$'\r'}
done
printf 'HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n'
head -c "$length" | jq -c '
    def patch(change): {allowed: true, patchType: "JSONPatch", patch: ([change] | tojson | @base64)};
    # Times that have been moved already stay where they are.
    def move(seconds): walk((strings | try fromdate | select(. - now | fabs < 900) + seconds | todate) // .);
    def skew(seconds): patch({op: "replace", path: "/status", value: (.object.status | move(seconds))});
    .request
    | (.object.metadata.labels["testrig.dev/name"] // "" | split("-")[0]) as $scenario
    | {uid} + (
        if .kind.kind == "Job" then
            if .object.metadata.labels["kueue.x-k8s.io/queue-name"]
            then patch({op: "add", path: "/spec/suspend", value: true}) else {allowed: true} end
        elif $scenario == "refused" then {allowed: false, status: {message: "not on a Friday"}}
        elif $scenario == "meshed" and .operation == "CREATE" then
            patch({op: "add", path: "/spec/containers/0", value: {
                name: "proxy", command: ["sleep", "1000"],
                image: (.object.spec.containers[] | select(.name == "agent").image)}})
        elif .object.metadata.labels["testrig.dev/probe"] and .operation == "CREATE" then
            .object.spec | if .runtimeClassName == "host-processes" then
                patch({op: "add", path: "/spec/hostPID", value: true})
            elif .runtimeClassName == "host-network" then
                patch({op: "add", path: "/spec/hostNetwork", value: true},
                    {op: "add", path: "/spec/volumes", value: [{name: "folder", emptyDir: {}}]},
                    {op: "add", path: "/spec/containers/0/volumeMounts", value: [
                        {name: "folder", mountPath: "/var/lib/kubelet"}]})
            else
                patch({op: "add", path: "/spec/volumes", value: (
                        .volumes + [{name: "device", hostPath: {path: "/dev/null"}}])},
                    {op: "add", path: "/spec/containers/-", value: {
                        name: "helper", command: ["true"], image: .containers[0].image,
                        securityContext: {privileged: true}}})
            end
        elif $scenario == "ahead" and .subResource == "status" then skew(1800)
        elif $scenario == "behind" and .subResource == "status" then skew(-1800)
        else {allowed: true} end)
    | {apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview", response: .}'
