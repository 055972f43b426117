"""Stands in for Systems Manager, whose activations and commands moto lacks.

A machine or an activation is a file under $STAND_INS/ssm. A machine's `fault` says how it misbehaves.
"""

import base64
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

FOLDER = os.environ["STAND_INS"] + "/ssm"
Record = dict[str, Any]


def load(prefix: str) -> list[Record]:
    names = sorted(name for name in os.listdir(FOLDER) if name.startswith(prefix))
    return [json.load(open(f"{FOLDER}/{name}")) for name in names]


def save(name: str, record: Record) -> Record:
    # Renamed into place, since machines are migrated at the same time.
    with open(f"{FOLDER}/.{name}", "w") as file:
        json.dump(record, file)
    os.rename(f"{FOLDER}/.{name}", f"{FOLDER}/{name}")
    return record


def refuse(code: str) -> None:
    sys.exit(f"An error occurred ({code}) when calling the operation")


def execute(machine: Record, command: str) -> Record:
    """Does what apiclient would, and gives the invocation."""
    words, fault, output = shlex.split(command), machine.get("fault"), ""
    if words[:2] == ["apiclient", "set"]:
        machine["settings"] = dict(word.split("=", 1) for word in words[2:])
    elif command == "apiclient update apply --check" and fault != "no-update":
        machine["staged"] = machine["settings"]["updates.version-lock"].lstrip("v")
    elif command == "apiclient reboot":
        machine["version"] = machine["version" if fault == "rollback" else "staged"]
        machine["PingStatus"] = "ConnectionLost" if fault == "never-returns" else "Online"
        return {"Status": "InProgress"}
    elif command == "apiclient -u /os":
        output = "" if fault == "silent" else json.dumps({"version_id": machine["version"]})
    else:
        return {"Status": "Failed", "StandardErrorContent": "No update available"}
    return {"Status": "Success", "StandardOutputContent": output}


def call(operation: str, given: Record) -> Record:
    if operation == "create-activation":
        name = f"activation-{os.getpid()}"
        return save(name, given | {"ActivationId": name, "ActivationCode": "code-of-the-activation"})
    if operation == "describe-activations":
        return {"ActivationList": load("activation-")}
    if operation in ("delete-activation", "deregister-managed-instance"):
        os.remove(f"{FOLDER}/{given.get('ActivationId') or given['InstanceId']}")
        return {}
    if operation == "describe-instance-information":
        [chosen] = given["Filters"]
        machines = [it for it in load("mi-") if it.get(chosen["Key"][:-1]) in chosen["Values"]]
        return {"InstanceInformationList": machines}
    if operation == "send-command":
        assert given["DocumentName"] == "AWS-RunShellScript" and given["TimeoutSeconds"] >= 30
        [name], [command] = given["InstanceIds"], given["Parameters"]["commands"]
        [machine] = load(name)
        if machine["PingStatus"] != "Online":
            refuse("InvalidInstanceId")
        machine["invocation"] = execute(machine, command)
        save(name, machine)
        return {"Command": {"CommandId": command}}
    assert operation == "get-command-invocation", operation
    [machine] = load(given["InstanceId"])
    # A command is not known at once.
    if not machine.get("was-asked"):
        save(given["InstanceId"], machine | {"was-asked": True})
        refuse("InvocationDoesNotExist")
    return dict(machine["invocation"])


def register(address: str, user_data: str) -> None:
    """Does what the control container would, given its `user-data`."""
    given = json.loads(base64.b64decode(user_data))["ssm"]
    [activation] = load(given["activation-id"])
    assert given["activation-code"] == activation["ActivationCode"]
    assert given["region"] == os.environ["AWS_DEFAULT_REGION"]
    name = "mi-" + address.split(".")[-1]
    save(name, {"InstanceId": name, "IPAddress": address, "ActivationId": given["activation-id"]})


os.makedirs(FOLDER, exist_ok=True)
if sys.argv[1] == "register":
    register(*sys.argv[2:])
else:
    print(json.dumps(call(sys.argv[1], json.loads(Path(sys.argv[2]).read_text()))))
