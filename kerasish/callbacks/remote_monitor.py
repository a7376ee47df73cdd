"""RemoteMonitor."""

import json
from collections.abc import Mapping

from kerasish.base import checks, paths, ranks
from kerasish.base.errors import warn
from kerasish.base.types import Logs
from kerasish.callbacks.callback import Callback
from kerasish.tensors.convert import as_array

_TIMEOUT_SECONDS = 10


class RemoteMonitor(Callback, built_in=True):
    """Posts each epoch's number and logs to `root + path`. If that fails, it warns and goes on.

    A server that is silent for 10 seconds counts as failed.

    Args:
        root: The server's address, which starts with "http://" or "https://".
        path: What follows `root` in the URL.
        field: The form field that holds the JSON.
        headers: A dict of more HTTP headers. They do not follow a redirect.
        send_as_json: Whether the JSON is the whole body instead.

    >>> monitor = kerasish.callbacks.RemoteMonitor("https://example.com", "/runs/7")
    >>> monitor.root + monitor.path  # Where `fit(..., callbacks=[monitor])` would post.
    'https://example.com/runs/7'
    """

    def __init__(
        self,
        root: str = "http://localhost:9000",
        path: str = "/publish/epoch/end/",
        field: str = "data",
        headers: Mapping[str, str] | None = None,
        send_as_json: bool = False,
    ) -> None:
        if not str(root).lower().startswith(("http://", "https://")):
            raise checks.refuse(self, "root", root, "an http:// or https:// address")
        self.root, self.path, self.field = root, path, field
        self.headers, self.send_as_json = headers, send_as_json

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        from http.client import HTTPException  # These are slow to import.
        from urllib import parse, request

        if not ranks.is_first():
            return
        figures = {"epoch": epoch, **(logs or {})}
        body, kind = json.dumps(figures, default=lambda x: as_array(x).tolist()), "json"
        if not self.send_as_json:
            body, kind = parse.urlencode({self.field: body}), "x-www-form-urlencoded"
        post = request.Request(self.root + self.path, body.encode())
        for name, value in {"Content-Type": f"application/{kind}", **(self.headers or {})}.items():
            post.add_unredirected_header(name, value)  # One may hold a token.
        try:
            request.urlopen(post, timeout=_TIMEOUT_SECONDS).close()
        except (OSError, HTTPException) as error:
            warn(f"Could not reach RemoteMonitor's server at {paths.shown(self.root)}: {error}")
