"""`made` has files that TensorFlow wrote: the few kept here, or all of `in_tensorflow.py`."""

import os
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT

HERE = Path(__file__).parent


class Made:
    def __init__(self, folder):
        self.folder, self.answers = folder, pickle.loads((folder / "answers.pickle").read_bytes())

    def __call__(self, name):
        """The path of one model's files, and TensorFlow's answers for it."""
        model = name.partition("/")[0].removesuffix("_weights").removesuffix("_run")
        if not (self.folder / name.partition("/")[0]).exists():
            pytest.skip("needs KERASISH_LONG_TESTS=1, and TensorFlow: run `make tensorflow`")
        return str(self.folder / name), self.answers[model]


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    if folder := os.environ.get("KERASISH_TF_FILES"):  # Of an earlier run of the script.
        return Made(Path(folder))
    folder = tmp_path_factory.mktemp("tensorflow")
    python = Path(os.environ.get("KERASISH_TF_VENV", ROOT / ".venv-tf"), "bin", "python")
    if os.environ.get("KERASISH_LONG_TESTS") and python.exists():
        subprocess.run([python, HERE / "in_tensorflow.py", folder], check=True)
    else:
        shutil.unpack_archive(HERE / "written.tar.xz", folder, filter="data")
    return Made(folder)
