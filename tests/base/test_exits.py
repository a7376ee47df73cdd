import platform
import subprocess
import sys
from pathlib import Path

import pytest

START = """
import os, signal, sys, threading
from kerasish.base import exits
folder = sys.argv[1]
def main(status=None):
    exits.delete_at_clean_exit(lambda: [os.path.join(folder, "a b'.h5"), folder])
    return status
def on_thread(function):
    (thread := threading.Thread(target=function)).start()
    thread.join()
"""
KNOWS_STATUS = platform.libc_ver()[0] == "glibc"


@pytest.mark.parametrize(
    ("ending", "status", "is_deleted"),
    [
        ("main()", 0, True),
        ("on_thread(main)", 0, True),
        ("main()\ntry: sys.exit(1)\nexcept SystemExit: pass", 0, True),
        ("sys.last_value = OSError(); main()", 0, True),
        ("sys.exit(main(0))", 0, KNOWS_STATUS),
        ("main(); raise SystemExit", 0, KNOWS_STATUS),
        ("sys.exit(main(3))", 3, False),
        ("main(); raise SystemExit('no disk')", 1, False),
        ("main(); sys.excepthook = print; 1 / 0", 1, False),
        ("main(); on_thread(lambda: 1 / 0)", 0, False),
        ("main(); os._exit(0)", 0, False),
        ("main(); signal.raise_signal(signal.SIGTERM)", -15, False),
        ("main()\nif os.fork(): os.wait(); sys.exit(2)", 2, False),
    ],
)
def test_only_a_clean_end_deletes(ending, status, is_deleted, tmp_path):
    (folder := tmp_path / "backup").mkdir()
    (folder / "a b'.h5").touch()
    command = [sys.executable, "-c", START + ending, folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert (done.returncode, not folder.exists()) == (status, is_deleted), done.stderr
