"""Runs the real aws command for the `aws` stand-in, without paying for its start each time.

A request is the number of arguments, the arguments, the folder for the answer and the environment,
each ended by NUL, and then an empty one. The answer is the exit code.
"""

import gc
import os
import socketserver
import sys

import awscli.clidriver
import botocore.loaders

MODELS = botocore.loaders.Loader(extra_search_paths=[os.path.join(awscli.__path__[0], "data")])
SERVICES = ["cloudformation", "ec2", "ecs", "eks", "elb", "elbv2", "iam", "sts"]


def run(arguments: list[str]) -> int:
    driver = awscli.clidriver.create_clidriver()
    driver.session.register_component("data_loader", MODELS)
    return driver.main(arguments) or 0


class Call(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        request = b""
        while not request.endswith(b"\0\0") and (more := self.request.recv(1 << 16)):
            request += more
        count, *words = request.decode().split("\0")[:-2]
        folder, *variables = words[int(count) :]
        os.environ.clear()
        os.environ.update(variable.partition("=")[::2] for variable in variables)
        with open(f"{folder}/stdout", "w") as sys.stdout, open(f"{folder}/stderr", "w") as sys.stderr:
            code = run(words[: int(count)])
        self.request.sendall(b"%d\n" % code)


def warm_up() -> None:
    """Loads what a call would, short of making one."""
    with open(os.devnull, "w") as sys.stdout:
        for service in SERVICES:
            driver = awscli.clidriver.create_clidriver()
            driver.session.register_component("data_loader", MODELS)
            client = driver.session.create_client(
                service, "us-east-1", aws_access_key_id="none", aws_secret_access_key="none"
            )
            client.can_paginate(next(iter(client.meta.method_to_api_mapping)))
        run(["sts", "get-caller-identity", "--generate-cli-skeleton"])
    sys.stdout = sys.__stdout__
    gc.freeze()
    gc.disable()


warm_up()
with socketserver.ForkingTCPServer(("127.0.0.1", 0), Call) as server:
    print(f"Running on {server.server_address[1]}", file=sys.stderr, flush=True)
    server.serve_forever()
