"""A relay on loopback that records every byte between a browser and a server."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import h11


class Sent(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    body: bytes


class Wiretap(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url, self.upstream = f"http://127.0.0.1:{self.server_address[1]}", ("127.0.0.1", urlsplit(url).port)
        self.uploads, self.downloads = [], []  # the bytes of each connection

    def list_requests(self):
        """Returns the requests. Every byte that was uploaded must belong to one."""
        requests = []
        for rest in map(bytes, self.uploads):
            while rest:
                (parser := h11.Connection(h11.SERVER)).receive_data(rest)
                head, body = parser.next_event(), b""
                while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                    body += event.data
                headers = {name.decode(): value.decode() for name, value in head.headers}
                requests.append(Sent(head.method.decode(), head.target.decode(), headers, body))
                rest = parser.trailing_data[0]
        return requests


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.uploads.append(upload := bytearray())
        self.server.downloads.append(download := bytearray())
        with socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=_copy, args=(self.request, upstream, upload), daemon=True).start()
            _copy(upstream, self.request, download)


def _copy(source, sink, record):
    with suppress(OSError):
        while data := source.recv(1 << 20):
            record += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def tapping(url):
    with Wiretap(url) as tap:
        threading.Thread(target=tap.serve_forever, daemon=True).start()
        try:
            yield tap
        finally:
            tap.shutdown()
