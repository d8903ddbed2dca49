"""Real servers, each on free loopback ports. One that is missing fails the test."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import httpx

from tests.otel.receivers import serving
from tests.support import ROOT, environment, free_port, spans_of


def program(name):
    assert "E2E_SERVERS" in os.environ, "Run these tests with `make e2e`."
    return Path(os.environ["E2E_SERVERS"]) / name


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def address():
    return f"127.0.0.1:{free_port()}"


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self, folder, command, ready_at, variables=None, **options):
        self._log = Path(folder) / f"{type(self).__name__}.log"
        self._command, self._ready_at = list(map(str, command)), ready_at
        self._options = {"env": environment(**variables or {}), "cwd": ROOT} | options

    def start(self):
        with open(self._log, "a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        try:
            eventually(self._is_up, 180)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def _is_up(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(OSError):
            for place in self._ready_at:
                host, port = place.split(":")
                socket.create_connection((host, port)).close()
            return True
        return False

    def stop(self, how=None):
        self._process.send_signal(how or self.stop_signal)
        self._process.wait(60)

    def restart(self, how=None, **variables):
        self.stop(how)
        self._options["env"] |= variables
        self.start()

    __enter__ = start

    def __exit__(self, *exc_info):
        self.stop()


class Jaeger(Server):
    """Jaeger with our configuration. It keeps its traces in `folder`, also through a restart."""

    def __init__(self, folder, **variables):
        otlp, query = address(), address()
        self.otlp_url, self.url = f"http://{otlp}", f"http://{query}"
        variables |= {
            "JAEGER_DATA_DIR": Path(folder) / "badger",
            "JAEGER_OTLP_LISTEN": otlp,
            "JAEGER_UI_LISTEN": query,
            "JAEGER_QUERY_GRPC_LISTEN": address(),
        }
        super().__init__(
            folder, [program("jaeger"), "--config", "jaeger/config.yaml"], [otlp, query], variables
        )

    def trace(self, trace_id):
        answer = httpx.get(f"{self.url}/api/v3/traces/{trace_id}")
        return (
            []
            if answer.status_code == 404
            else spans_of(answer.raise_for_status().json()["result"])
        )

    def search(self, service, **tags):
        """Trace ids. In 2.12 only this API, which the UI uses, searches by tag."""
        query = {
            "service": service,
            "limit": 1000,
            "tag": [f"{key}:{value}" for key, value in tags.items()],
        }
        return {
            trace["traceID"].zfill(32)
            for trace in httpx.get(f"{self.url}/api/traces", params=query)
            .raise_for_status()
            .json()["data"]
        }


class CountingProxy:
    """Stands in front of a Jaeger's API, and records what each request brought back.

    Pass its `url` as `--jaeger`. After a command, `take()` returns what that command fetched.
    """

    def __init__(self, jaeger):
        self._jaeger_url = jaeger.url
        self._counts = self._no_counts()
        self._cleanup = contextlib.ExitStack()

    @staticmethod
    def _no_counts():
        return SimpleNamespace(requests=0, bytes=0, searched=[], looked_up=[])

    def take(self):
        """Return the counts since the last call.

        `searched` has a trace's id for each time that a search returned it. `looked_up` has those
        that were fetched by id, which is how a command learns that its oldest trace still exists.
        """
        counts, self._counts = self._counts, self._no_counts()
        return counts

    def _forward(self, client, path):
        answer = client.get(self._jaeger_url + path)
        counts = self._counts
        counts.requests += 1
        counts.bytes += len(answer.content)
        if answer.is_success and path.startswith("/api/v3/traces"):
            trace_ids = {span["traceId"] for span in spans_of(answer.json()["result"])}
            if path.startswith("/api/v3/traces/"):
                counts.looked_up += trace_ids
            else:
                counts.searched += trace_ids
        return answer

    def __enter__(self):
        client = self._cleanup.enter_context(httpx.Client(timeout=60))
        forward = self._forward

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                answer = forward(client, self.path)
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

            def log_message(self, *arguments):
                pass

        self.url = f"http://127.0.0.1:{self._cleanup.enter_context(serving(Handler))}"
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()


class Collector(Server):
    """A Collector in front of `jaeger`. With None it writes to `folder / "traces"` instead."""

    def __init__(self, folder, jaeger, *more_arguments, **variables):
        self._endpoints = {"grpc": address(), "http/protobuf": address()}
        variables |= {
            "COLLECTOR_GRPC_ENDPOINT": self._endpoints["grpc"],
            "COLLECTOR_HTTP_ENDPOINT": self._endpoints["http/protobuf"],
            "COLLECTOR_QUEUE_DIR": Path(folder) / "queue",
            "COLLECTOR_METRICS_LEVEL": "none",
        }
        if jaeger is None:
            config = "collector-files-config.yaml"
            variables["COLLECTOR_TRACES_DIR"] = Path(folder) / "traces"
        else:
            config = "collector-config.yaml"
            variables["JAEGER_OTLP_ENDPOINT"] = jaeger.otlp_url
        command = [program("otelcol"), "--config", config, *more_arguments]
        super().__init__(folder, command, self._endpoints.values(), variables)

    def variables(self, protocol="grpc"):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self._endpoints[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }


class JaegerUI(Server):
    def __init__(self, folder):
        page = address()
        self.url = f"http://{page}"
        listeners = [
            "admin.http",
            "collector.grpc-server",
            "collector.http-server",
            "http-server",
            "query.grpc-server",
        ]
        flags = [f"--{name}.host-port={address()}" for name in listeners]
        flags += [
            f"--processor.{name}.server-host-port={address()}"
            for name in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
        ]
        flags += [f"--query.http-server.host-port={page}", "--query.ui-config=jaeger/ui.json"]
        super().__init__(
            folder,
            [program("conda/bin/jaeger-all-in-one"), *flags],
            [page],
            {"JAEGER_DISABLED": "true"},
        )


class Phoenix(Server):
    # Its gRPC port cannot be kept to loopback, so that server is never started.
    _WITHOUT_GRPC = """
from unittest.mock import AsyncMock
from phoenix.server.grpc_server import GrpcServer
GrpcServer.__aenter__ = AsyncMock()
from phoenix.server.main import main
main()
"""

    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        variables = {
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": port,
            "PHOENIX_WORKING_DIR": folder,
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
            "PHOENIX_ENABLE_MCP_SERVER": "false",
            "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
        }
        command = [program("phoenix/bin/python"), "-c", self._WITHOUT_GRPC, "serve"]
        super().__init__(folder, command, [f"127.0.0.1:{port}"], variables, cwd=folder)

    def ask(self, query):
        """The answer to a GraphQL query, which is how its pages read."""
        answer = httpx.post(f"{self.url}/graphql", json={"query": query}, timeout=60).json()
        assert "errors" not in answer, answer
        return answer["data"]


class Postgres(Server):
    stop_signal = signal.SIGINT

    def __init__(self, folder):
        port, data = free_port(), Path(folder) / "data"
        self.conninfo = f"host=127.0.0.1 port={port} user=burr dbname=postgres"
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(folder, "nobody")
        initdb = [
            program("conda/bin/initdb"),
            "--pgdata",
            data,
            "--username",
            "burr",
            "--auth",
            "trust",
            "--encoding",
            "UTF8",
            "--no-locale",
        ]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **user)
        command = [
            program("conda/bin/postgres"),
            "-D",
            data,
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
        ]
        super().__init__(folder, command, [f"127.0.0.1:{port}"], cwd=folder, **user)

    def _is_up(self):
        check = [program("conda/bin/pg_isready"), "--quiet", "--dbname", self.conninfo]
        return super()._is_up() and subprocess.run(check).returncode == 0


class PgBouncer(Server):
    """A pooler in transaction mode, whose clients all share one connection to the server."""

    stop_signal = signal.SIGINT

    def __init__(self, folder, postgres):
        port, settings = free_port(), Path(folder) / "pgbouncer.ini"
        self.conninfo = f"host=127.0.0.1 port={port} user=burr dbname=postgres"
        settings.write_text(
            f"[databases]\npostgres = {postgres.conninfo}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        super().__init__(folder, [command, *user, settings], [f"127.0.0.1:{port}"])
