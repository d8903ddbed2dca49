"""Stands between PostgreSQL and its clients on loopback, and counts their round trips."""

import contextlib
import select
import socket
import socketserver
import threading

from psycopg.conninfo import conninfo_to_dict, make_conninfo


class Relay(socketserver.ThreadingTCPServer):
    """A round trip is the server's first answer after a client has spoken."""

    daemon_threads = True

    def __init__(self, conninfo):
        super().__init__(("127.0.0.1", 0), None)
        self._upstream = "127.0.0.1", int(conninfo_to_dict(conninfo)["port"])
        self._trips = 0
        self.conninfo = make_conninfo(conninfo, port=self.server_address[1])
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, client, address):
        with socket.create_connection(self._upstream) as server, contextlib.suppress(OSError):
            is_waiting = False
            while True:
                speaker = select.select([client, server], [], [])[0][0]
                if not (data := speaker.recv(1 << 16)):
                    return
                self._trips += is_waiting and speaker is server
                is_waiting = speaker is client
                (server if is_waiting else client).sendall(data)

    def trips_of(self, work):
        before = self._trips
        work()
        return self._trips - before

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()
