"""A real S3 server, and a proxy in front of it that injects faults."""

import math
import os
import re
import threading
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import EnvProvider
from s3fs import S3FileSystem

from fairrec.warehouse import Warehouse
from infra.processes import HOST, Services
from infra.services import BUCKET, start_store

ERRORS = {
    400: "ExpiredToken",
    403: "AccessDenied",
    500: "InternalError",
    501: "NotImplemented",
    503: "ServiceUnavailable",
}


@contextmanager
def aws_variables(variables):
    """Makes these the only AWS_* variables of this process, so that no client reaches any other store."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with patch.dict(os.environ, others | variables, clear=True):
        S3FileSystem.clear_instance_cache()
        try:
            yield
        finally:
            S3FileSystem.clear_instance_cache()


@cache
def shared_store(pytestconfig):
    """The variables that reach one server for all tests, as a new one needs over 15 s to start."""
    stack = ExitStack()
    pytestconfig.add_cleanup(stack.close)
    return start_store(stack.enter_context(Services()))


@contextmanager
def through_proxy(variables):
    """Sends every client through a Proxy. s3fs tries once, and patiently; Arrow and delta-rs retry for seconds."""
    with (
        Proxy(variables["AWS_ENDPOINT_URL"]) as proxy,
        patch.multiple(S3FileSystem, retries=1, connect_timeout=300, read_timeout=300),
        aws_variables(variables | {"AWS_ENDPOINT_URL": proxy.endpoint, "AWS_MAX_ATTEMPTS": "1"}),
    ):
        yield proxy


def new_location():
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


def new_warehouse():
    warehouse = Warehouse(new_location())
    warehouse.create()
    return warehouse


@dataclass
class Fault:
    """What becomes of the requests that match `pattern`, such as "GET /bucket/key?query"."""

    pattern: str
    kind: int | str  # a status of ERRORS, or "drop", "cut short", "keep keys", "an hour later" or "ignore HEADER"
    times: float = math.inf
    stored: bool = False  # the store carries the request out, and only its answer is lost
    after: int = 0  # so many of them pass first
    hits: int = 0


class Proxy(ThreadingHTTPServer):
    """Stands on loopback in front of one S3 server, and passes on whatever no fault matches."""

    request_queue_size = 64

    def __init__(self, endpoint):
        super().__init__((HOST, 0), Relay)
        self.store = urlsplit(endpoint).netloc
        self.endpoint = f"http://{HOST}:{self.server_port}"
        self.faults = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def injecting(self, *arguments, **options):
        fault = Fault(*arguments, **options)
        self.faults.append(fault)
        try:
            yield fault
        finally:
            self.faults.remove(fault)
        assert fault.hits, f"no request matched {fault.pattern}"

    def failing_in_turn(self, action, kind):
        """What `action` returns or raises when its first request alone fails, then its second, up to its last."""
        for passed in count():
            self.faults.append(fault := Fault("", kind, times=1, after=passed))
            try:
                outcome = action()
            except Exception as error:
                outcome = error
            self.faults.remove(fault)
            if not fault.hits:
                return
            yield outcome

    def fault_for(self, request):
        for fault in list(self.faults):
            if fault.hits < fault.times and re.search(fault.pattern, request):
                if not fault.after:
                    fault.hits += 1
                    return fault
                fault.after -= 1
        return Fault("", "none")


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that meets one fault gives up its other requests
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault_for(f"{self.command} {unquote(self.path)}")
        if fault.stored:
            self.forward(body)
        if fault.kind in ERRORS:
            error = f"<Error><Code>{ERRORS[fault.kind]}</Code><Message>An injected fault</Message></Error>"
            self.answer(fault.kind, {}, error.encode())
        elif fault.kind == "drop":
            self.close_connection = True
        elif fault.kind == "cut short":
            status, headers, content = self.forward(body)
            self.answer(status, headers, content[: len(content) // 2])
            self.close_connection = True
        elif fault.kind == "keep keys":
            error = b"<Error>%s<Code>InternalError</Code><Message>An injected fault</Message></Error>"
            errors = b"".join(error % key for key in re.findall(rb"<Key>.*?</Key>", body))
            self.answer(200, {}, b"<DeleteResult>%s</DeleteResult>" % errors)
        elif fault.kind == "an hour later":
            status, headers, content = self.forward(body)
            self.answer(status, headers | {"Date": formatdate(time.time() + 3600, usegmt=True)}, content)
        elif fault.kind.startswith("ignore "):
            self.leave_out(fault.kind.removeprefix("ignore "), body)
            self.answer(*self.forward(body))
        else:
            self.answer(*self.forward(body))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def leave_out(self, header, body):
        """The client has signed the header, so the request is signed again with the test's keys."""
        del self.headers[header]
        request = AWSRequest(self.command, self.server.endpoint + self.path, dict(self.headers), body)
        S3SigV4Auth(EnvProvider().load(), "s3", os.environ["AWS_REGION"]).add_auth(request)
        self.headers = request.headers

    def forward(self, body):
        """The client's Host header goes along, as its signature covers that."""
        with closing(HTTPConnection(self.server.store)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            reply = store.getresponse()
            headers = {name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
            return reply.status, headers, reply.read()

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
