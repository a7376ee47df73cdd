import hashlib

import pytest

from kerasish.applications import published
from tests.utils.loopback import serving


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for the host of the published files, in every test, so that none reaches it."""

    def publish(path, content):
        server.files[path], name = content, path.rpartition("/")[2]
        if name in published.CHECKSUMS:
            monkeypatch.setitem(published.CHECKSUMS, name, hashlib.md5(content).hexdigest())

    with serving(monkeypatch, tmp_path / "home") as server:
        monkeypatch.setattr(published, "ADDRESS", server.address)
        server.publish = publish
        yield server
