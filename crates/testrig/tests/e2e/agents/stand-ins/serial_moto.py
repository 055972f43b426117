"""Serves moto one request at a time, since its backends are not safe for threads."""

import threading
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple

MOTO = DomainDispatcherApplication(create_backend_app)
TURN = threading.Lock()


def serve(environment: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
    with TURN:
        return list(MOTO(environment, respond))


run_simple("127.0.0.1", 0, serve, threaded=True)
