import json
import os
import subprocess
import sys
import time

import pytest

from kerasish.base import leases, paths
from kerasish.base.leases import Lease, TakenError


@pytest.fixture(params=["local", "memory", "flat"])
def folder(request, tmp_path, url, monkeypatch):
    for lease in list(leases._held):
        lease.release()
    monkeypatch.setattr(leases, "BEAT_SECONDS", 0.01)
    yield {"local": str(tmp_path), "memory": url, "flat": "flat://bucket/run"}[request.param]
    for lease in list(leases._held):
        lease.release()


@pytest.mark.parametrize("is_same_machine", [True, False])
def test_a_live_owner_keeps_the_folder_until_it_lets_go(is_same_machine, folder, monkeypatch):
    if not is_same_machine:
        monkeypatch.setattr(leases, "_machine", lambda: os.urandom(8).hex())
    first, second = Lease(folder), Lease(folder)
    first.hold()
    with pytest.raises(TakenError, match="process"):
        second.hold()
    first.release()
    second.hold()
    assert paths.list_dir(folder) == [paths.split(second.path)[1]]


def test_an_owner_elsewhere_that_stands_still_loses_the_folder_and_learns_so(folder, monkeypatch):
    monkeypatch.setattr(leases, "_machine", lambda: os.urandom(8).hex())
    first, second = Lease(folder), Lease(folder)
    first._beat = lambda: None
    first.hold()
    with monkeypatch.context() as patch:
        patch.setattr(leases, "PATIENCE_SECONDS", 0.05)
        second.hold()
    with pytest.raises(TakenError):
        first.hold()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_dead_owner_on_this_machine_is_not_waited_for(tmp_path, monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        owner = json.loads(Lease(str(tmp_path))._content())
        owner |= {"pid": child.pid, "start": leases._start_of(child.pid)}
        (tmp_path / f".job-{0:012}.lock").write_text(json.dumps(owner))
        with pytest.raises(TakenError, match=f"process {child.pid} on"):
            Lease(str(tmp_path)).hold()
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # Nobody has reaped it yet.
        monkeypatch.setattr(time, "sleep", pytest.fail)
        (lease := Lease(str(tmp_path))).hold()
        lease.release()
    assert not os.listdir(tmp_path)
