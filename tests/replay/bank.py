"""A bank on loopback that counts what reaches it, for the tests of the guard."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import trustme


@contextlib.contextmanager
def bank(tls=False):
    """Give its `url` and `port`, the `payments` so far, and for TLS a client's `context`."""
    found = SimpleNamespace(payments=[], context=True)

    class Teller(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            found.payments.append(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Teller) as server:
        if tls:
            authority, own = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(own)
            server.socket = own.wrap_socket(server.socket, server_side=True)
            found.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            authority.configure_trust(found.context)
        found.port = server.server_port
        found.url = f"http{'s' * tls}://127.0.0.1:{found.port}/pay"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield found
        finally:
            server.shutdown()
