"""A web server on this machine, for the tests that download."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from kerasish.utils import transfer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:].partition("?")[0]
        self.server.requests.append(name)
        self.server.asked.append(self.headers)
        if self.server.replies:
            return self.wfile.write(self.server.replies.pop(0))
        if name not in self.server.files:
            return self.send_error(404)
        content = self.server.files[name]
        self.send_response(200)
        if self.server.states_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.stops_after])

    def log_message(self, *args):
        pass


@contextmanager
def serving(monkeypatch, home):
    """Serves `server.files` at `server.address`, with Keras's folder at `home`.

    `server.replies` are sent first, as they are. Nobody waits between tries.
    """
    monkeypatch.setenv("KERAS_HOME", str(home))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests = {}, []
        server.replies, server.asked, server.pauses = [], [], []
        monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=server.pauses.append))
        server.states_length, server.stops_after = True, None
        server.address = f"http://127.0.0.1:{server.server_port}/"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
