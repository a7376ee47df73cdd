"""TensorFlow's way to name weights: by a prefix, with the latest noted in the file "checkpoint"."""

import codecs
import os
import re
from typing import Any

from kerasish.base import paths
from kerasish.base.atomic import is_path, write_bytes
from kerasish.formats.tensorflow import bundle

OURS, THEIRS = ".weights.h5", ".index"
EXPORTED, UNZIPPED, *_GRAPHS = _FOLDERS = (
    "saved_model.json", "model.weights.h5", "saved_model.pb", "saved_model.pbtxt",
)  # fmt: skip
_NOTE, _LATEST = "checkpoint", b"model_checkpoint_path:"


def newest_in(folder: Any) -> str | None:
    """Which of `_FOLDERS` a folder has. Saves of several kinds may have gone to it."""
    if not (is_path(folder) and paths.is_dir(folder)):
        return None
    found = [name for name in _FOLDERS if name in paths.list_dir(folder)]
    if found[1:] and not paths.is_url(folder):
        found.sort(key=lambda name: -os.lstat(paths.join(folder, name)).st_mtime_ns)
    return next(iter(found), None)


def saved_model_folder(source: Any) -> str | None:
    """Of a SavedModel of TensorFlow's, given it or its graph's file."""
    if is_path(source) and paths.split(source)[1] in _GRAPHS:
        return paths.split(source)[0] or "."
    return paths.resolve(source) if newest_in(source) in _GRAPHS else None


def is_taken(path: Any) -> bool:
    """Whether it names a file, and so is no prefix. The note may share a prefix's name."""
    return paths.is_file(path) and paths.split(path)[1] != _NOTE


def file_of(source: Any) -> str | None:
    """The file that a prefix stands for. One that ends in `THEIRS` is TensorFlow's index."""
    if not is_path(source):
        return None
    path = paths.resolve(source)
    if is_taken(path):
        prefix = re.sub(r"\.(index|data-\d{5}-of-\d{5})$", "", path)
        return prefix + THEIRS if prefix != path and paths.is_file(prefix + THEIRS) else None
    found = [path + suffix for suffix in (OURS, THEIRS) if paths.is_file(path + suffix)]
    if found:
        return found[0] if paths.is_url(path) else max(found, key=os.path.getmtime)
    folder = saved_model_folder(path)
    return folder and bundle.inside(folder, "variables", f"variables{THEIRS}")


def note_as_latest(prefix: str) -> None:
    folder, name = paths.split(prefix)
    note = paths.join(folder, _NOTE)
    if not paths.exists(note) or noted(folder) is not None:  # Any other file is the user's.
        escaped = re.sub(rb'[^ -~]|["\\]', lambda x: b"\\%03o" % x[0][0], os.fsencode(name))
        write_bytes(note, b'%b "%b"\n' % (_LATEST, escaped))


def noted(folder: Any) -> str | None:
    """The latest prefix. The note may be from another machine, so only its last part counts."""
    if not paths.is_file(paths.join(folder, _NOTE)):
        return None
    text = paths.read_bytes(bundle.inside(paths.resolve(folder), _NOTE), 1 << 16)
    found = re.match(rb'\s*%b\s*"(.*)"' % _LATEST, text)
    if found is None:
        return None
    name = os.fsdecode(codecs.escape_decode(found[1])[0])
    return paths.join(folder, re.split(r"[/\\]", name)[-1])
