"""A mock of OpenAI's chat completions API, on a free port of this machine.

The mock runs in a process of its own, as a real model does. Importing this package only reserves
the port, so that a client can be given `URL` before the mock runs. `start` starts the process,
which ends when this one does.
"""

import http.client
import json
import socket
import subprocess
import sys
from pathlib import Path

_socket = socket.socket()
_socket.bind(("127.0.0.1", 0))
_process = None

PORT = _socket.getsockname()[1]
URL = f"http://127.0.0.1:{PORT}/v1"


def start():
    """Start the mock, unless it has been started already."""
    global _process
    if _process is not None:
        return
    _socket.listen()  # From now on a request waits until the new process is ready for it.
    _process = subprocess.Popen(
        [sys.executable, "-m", "examples.reference.mock_model.server", str(_socket.fileno())],
        cwd=Path(__file__).parents[3],
        pass_fds=[_socket.fileno()],
        stdin=subprocess.PIPE,  # The mock exits when this pipe closes.
        stdout=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is meant for this process only.
    )
    _socket.close()


def usage():
    """Return the mock's own count of `calls`, `input_tokens` and `output_tokens` so far."""
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    try:
        connection.request("GET", "/usage")
        return json.load(connection.getresponse())
    finally:
        connection.close()
