"""Damaged and hostile files of TensorFlow's: a FileError, soon, with no other file touched."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.proto import meta_graph_pb2

import kerasish
from kerasish import ops, saved_model
from kerasish.base.errors import FileError
from kerasish.formats.tensorflow import protos
from kerasish.models import load_model
from tests.formats.tensorflow import models
from tests.support import ROOT, assert_close, assert_identical, run_python

X = np.ones((2, 3), "float32")


@pytest.fixture
def copy(made, tmp_path):
    return lambda name: Path(shutil.copytree(made(name)[0], tmp_path / name))


def edit(folder, change):
    """`change` gets the graph's message and its nodes by name."""
    model = protos.parse("SavedModel", (folder / "saved_model.pb").read_bytes())
    meta = meta_graph_pb2.MetaGraphDef.FromString(model.meta_graphs[0])
    change(meta, {node.name: node for node in meta.graph_def.node})
    model.meta_graphs[0] = meta.SerializeToString()
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


@pytest.mark.parametrize("op", ["Mystery", "PyFunc", "ReadFile", "WriteFile", "SaveV2"])
def test_an_unknown_operation_is_named_at_load(copy, op):
    folder = edit(copy("session"), lambda meta, nodes: setattr(nodes["y"], "op", op))
    with pytest.raises(FileError, match=f"does not run: {op}"):
        load_model(folder)
    assert_close(load_model(folder, {op: ops.zeros_like})(X), np.zeros((2, 2)))


def test_a_custom_gradient_is_not_replaced_by_the_plain_one(copy):
    def mark(meta, nodes):
        nodes["y"].op, nodes["y"].attr["_gradient_op_type"].s = "IdentityN", b"CustomGradient-1"

    model = load_model(edit(copy("session"), mark))
    assert_close(model(X), X @ model.weights[0].numpy() + model.weights[1].numpy())
    model.compile("sgd", "mse")
    with pytest.raises(NotImplementedError, match="custom_gradient"):
        model.train_on_batch(X, np.ones((2, 2)))


def test_loading_runs_only_what_restores(copy):
    folder = edit(
        copy("session"), lambda meta, nodes: setattr(nodes["save/RestoreV2"], "op", "Tile")
    )
    with pytest.raises(FileError, match="Tile to be loaded"):
        load_model(folder)


def test_a_constant_is_measured_before_it_is_made(copy):
    def swell(meta, nodes):
        nodes["save/RestoreV2/tensor_names"].attr["value"].tensor.tensor_shape.dim[0].size = 2**40

    with pytest.raises(FileError, match="the limit for a file of its size"):
        load_model(edit(copy("session"), swell))


def test_a_cycle_is_refused(copy):
    folder = edit(copy("session"), lambda meta, nodes: nodes["matmul"].input.append("^y"))
    with pytest.raises(FileError, match="needs its own result"):
        load_model(folder)


@pytest.mark.parametrize("how", ["../../secret.txt", "absolute", "link"])
def test_an_asset_is_in_the_folder(copy, tmp_path, how):
    folder, secret = copy("module"), tmp_path / "secret.txt"
    secret.write_text("no\nyes\n")
    if how == "link":
        (folder / "assets/words.txt").unlink()
        (folder / "assets/words.txt").symlink_to(secret)
    else:
        name = str(secret) if how == "absolute" else how
        edit(folder, lambda meta, nodes: setattr(meta.asset_file_def[0], "filename", name))
    with pytest.raises(FileError, match="leads out of it"):
        saved_model.load(folder)


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "keras_metadata.pb", "variables", "variables/variables.index"]
)
def test_no_link_leads_out(copy, tmp_path, name):
    folder = copy("tiny")
    (folder / name).rename(tmp_path / "elsewhere")
    (folder / name).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FileError, match="leads out of it"):
        load_model(folder)


def test_what_is_missing_is_named(copy):
    shard = (folder := copy("tiny")) / "variables/variables.data-00000-of-00001"
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FileError, match="git lfs pull"):
        load_model(folder)
    shard.unlink()
    with pytest.raises(FileError, match="data-00000-of-00001.*missing"):
        load_model(folder)
    shutil.rmtree(folder / "variables")
    for load in load_model, saved_model.load:
        with pytest.raises(FileError, match="lacks variables"):
            load(folder)
    with pytest.raises(FileError, match="load_weights"):
        load_model(copy("tiny_weights") / "ckpt")


def test_any_changed_byte_of_a_shard_changes_no_weight(copy):
    shard = (folder := copy("tiny_weights")) / "ckpt.data-00000-of-00001"
    sound, model = shard.read_bytes(), models.tiny(kerasish)
    before = (model(X), model.get_weights())[1]
    for at in range(0, len(sound), 29):
        shard.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        with pytest.raises(FileError, match="damaged"):
            model.load_weights(folder / "ckpt")
    assert_identical(model.get_weights(), before)


FUZZ = """
    import random, resource, signal, sys, warnings
    from pathlib import Path
    import kerasish
    from kerasish.base import crc32c
    from kerasish.base.errors import FileError

    class AnySum(int):  # So that damage gets past the checksums.
        __ne__ = lambda self, other: False

    root, rounds, rng = Path(sys.argv[1]), int(sys.argv[2]), random.Random(0)
    warnings.simplefilter("ignore")
    kerasish.models.load_model(root / "tiny")
    crc32c.masked = lambda *chunks: AnySum()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
    files = sorted(x for x in root.rglob("*") if x.is_file())
    refused = 0
    for _ in range(rounds):
        file = rng.choice(files)
        data = bytearray(sound := file.read_bytes())
        for _ in range(rng.choice([1, 2, 8])):
            at = rng.randrange(len(data))
            data[at] = rng.choice([0, 1, 127, 128, 255, data[at] ^ 1 << rng.randrange(8)])
        file.write_bytes(data if rng.random() < 0.95 else data[:at])
        signal.setitimer(signal.ITIMER_PROF, 10)  # Of CPU time. It ends the process.
        try:
            kerasish.models.load_model(root / file.relative_to(root).parts[0])
        except FileError:
            refused += 1
        file.write_bytes(sound)
    assert refused > rounds / 10
"""


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
def test_fuzzing_under_a_cap_on_time_and_memory(copy, tmp_path):
    for name in "tiny", "module", "session", "loop":
        copy(name)
    run_python(FUZZ, tmp_path, 5000 if os.environ.get("KERASISH_LONG_TESTS") else 200, cwd=ROOT)
