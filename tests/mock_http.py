"""A loopback HTTP server with scripted responses, and a kubeconfig that points to it."""

import http.server
import json
import socket
import struct
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field

import yaml

# Instead of a response: close the connection with RST, close it with FIN, or keep it open and send nothing.
RESET = "reset"
EOF = "eof"
HANG = "hang"


@dataclass
class Response:
    status: int = 200
    body: object = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


def build_status(code, message):
    return Response(code, {"kind": "Status", "apiVersion": "v1", "message": message, "code": code})


def respond_in_order(*responses):
    """Return a handler that gives `responses` in order and then repeats the last."""
    remaining = list(responses)
    return lambda request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


@contextmanager
def serve_http(handle_request, tls_context=None):
    """Yield a server with its `url` and the `requests` that it has received."""
    stop_requested = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(self)
            response = handle_request(self)
            if response == RESET:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()
            elif response == HANG:
                stop_requested.wait()
            elif response != EOF:
                body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
                self.send_response(response.status)
                for name, value in (response.headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_GET
        do_PATCH = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{server.server_port}"
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            stop_requested.set()
            server.shutdown()


def write_kubeconfig(directory, url, user=None, cluster=None):
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "mock",
        "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
        "clusters": [{"name": "mock", "cluster": {"server": url, **(cluster or {})}}],
        "users": [{"name": "mock", "user": user or {"token": "static"}}],
    }
    path = directory / "kubeconfig"
    path.write_text(yaml.safe_dump(document))
    return path
