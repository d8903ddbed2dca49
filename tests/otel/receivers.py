"""OTLP receivers on loopback, with gRPC's usual limit on a request."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service


class Received(service.TraceServiceServicer):
    def __init__(self):
        self.spans, self.resources, self.paths, self.variables = [], [], [], {}
        self.before_each = lambda: 200
        """Called for each HTTP request. It returns the status, and may take its time."""

    def Export(self, request, context=None):
        for resource in request.resource_spans:
            self.resources.append(
                {pair.key: pair.value.string_value for pair in resource.resource.attributes}
            )
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return messages.ExportTraceServiceResponse()


@contextlib.contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def receiver(protocol):
    received = Received()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.paths.append(self.path)
            status = received.before_each()
            if status == 200 and self.path.endswith("/v1/traces"):
                received.Export(messages.ExportTraceServiceRequest.FromString(body))
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with contextlib.ExitStack() as stack:
        if protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(2))
            service.add_TraceServiceServicer_to_server(received, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            stack.callback(lambda: server.stop(None).wait())
        else:
            port = stack.enter_context(serving(Handler))
        received.variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }
        yield received
