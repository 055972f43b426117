#!/usr/bin/env bash
# Allows one admission review, as HTTP on stdin and stdout. If the object's name has the content of
# the file `part` in it, that waits for the file `release`.
set -euo pipefail

length=0
while read -r header value && [[ $header != $'\r' ]]; do
    [[ ${header,,} != content-length: ]] || length=${value%$'\r'}
done
review=$(head -c "$length" | jq -c '{apiVersion, kind, name: .request.name, response: {uid: .request.uid, allowed: true}}')
touch asked
if [[ $(jq -r .name <<<"$review") == *"$(cat part)"* ]]; then
    touch stalled
    until [[ -e release || ! -e part ]]; do sleep 0.2; done
fi
printf 'HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n'
jq -c 'del(.name)' <<<"$review"
