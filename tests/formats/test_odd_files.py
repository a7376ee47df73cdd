"""Files on NFS, behind pipes and URLs, and open elsewhere."""

import errno
import fcntl
import io
import os
import threading
from unittest import mock

import h5py
import numpy as np
import pytest

import kerasish
from kerasish import Checkpoint, CheckpointManager, Variable
from kerasish.base import atomic, paths
from kerasish.formats import hdf5
from kerasish.formats.checkpoint import document
from tests.stores import Flat

NAMES = ["m.keras", "m.h5", "m.weights.h5"]


def make(value=0.0):
    model = kerasish.Sequential([kerasish.Input((1,)), kerasish.layers.Dense(1, use_bias=False)])
    model.set_weights([np.full((1, 1), value)])
    return model


def save(path, value=3.0):
    (make(value).save_weights if "weights" in str(path) else make(value).save)(path)
    return path


def loaded(path):
    (model := make()).load_weights(path)
    return model.get_weights()[0].item()


def failing(name, code):
    return mock.patch(name, side_effect=OSError(code, os.strerror(code)))


@pytest.mark.parametrize("name", NAMES)
def test_saving_needs_no_lock_chmod_or_fsync_but_reports_a_full_disk(name, tmp_path):
    path = save(tmp_path / name, 1.0)
    with failing("fcntl.flock", errno.ENOLCK), failing("os.chmod", errno.EPERM):
        with failing("os.fsync", errno.EINVAL):
            assert loaded(save(path, 2.0)) == 2
        with failing("os.fsync", errno.ENOSPC), pytest.raises(OSError, match="No space left"):
            save(path, 3.0)
    assert loaded(path) == 2 and os.listdir(tmp_path) == [name]


def test_without_locks_only_an_old_leftover_is_removed(tmp_path):
    old, new = (tmp_path / f".a.{x}.kerasish-tmp" for x in "12")
    old.write_text("x"), new.write_text("x"), os.utime(old, (0, 0))
    with failing("fcntl.flock", errno.ENOLCK):
        atomic.write_bytes(tmp_path / "a", b"1")
    assert sorted(os.listdir(tmp_path)) == [new.name, "a"]


def test_a_private_file_is_private_while_it_is_written(tmp_path):
    (tmp_path / "a").touch(0o600)
    with failing("os.chmod", errno.EPERM), atomic.atomic_write(tmp_path / "a") as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", NAMES)
def test_a_model_goes_through_a_pipe(name, tmp_path):
    os.mkfifo(pipe := tmp_path / name)
    writer = threading.Thread(target=save, args=(pipe,), daemon=True)
    writer.start()
    assert loaded(pipe) == 3
    writer.join()
    assert pipe.is_fifo() and os.listdir(tmp_path) == [name]


def test_a_terminal_and_a_redirected_descriptor_are_written_to(tmp_path):
    ours, terminal = os.openpty()
    (link := tmp_path / "link").symlink_to(os.ttyname(terminal))
    atomic.write_bytes(link, b"hello")
    assert os.read(ours, 5) == b"hello" and link.is_char_device()
    os.close(ours), os.close(terminal)
    with open(tmp_path / "out", "wb", buffering=0) as out:
        out.write(b"before ")
        atomic.write_bytes(f"/dev/fd/{out.fileno()}", b"ours")
        out.write(b" after")
    assert (tmp_path / "out").read_bytes() == b"before ours after"


@pytest.mark.parametrize("options", [{}, {"locking": False}, {"mode": "r+"}, {"swmr": True}])
def test_a_file_that_h5py_has_open_loads_and_stays_open(options, tmp_path):
    path = save(tmp_path / "m.h5")
    with h5py.File(path, **options) as file:
        assert loaded(path) == 3
        assert "model_weights" in file


def test_a_file_that_is_being_written_is_not_called_damaged(tmp_path):
    whole = save(tmp_path / "m.weights.h5").read_bytes()
    with h5py.File(tmp_path / "m.weights.h5", "r+") as file:
        del file.attrs[hdf5.VERSION]  # As Keras's own, which has no checksums.
    for content in b"", whole[:500], (tmp_path / "m.weights.h5").read_bytes():
        with open(path := tmp_path / "new.weights.h5", "wb", buffering=0) as writer:
            fcntl.flock(writer, fcntl.LOCK_EX)
            writer.write(content)
            with pytest.raises(ValueError, match="open for writing"):
                loaded(path)
    assert loaded(path) == 3


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO, errno.ESTALE])
@pytest.mark.parametrize("name", NAMES)
def test_the_systems_failure_is_not_called_damage(name, code, tmp_path):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            raise OSError(code, os.strerror(code))

    with pytest.raises(OSError) as error:
        loaded(Failing(save(tmp_path / name).read_bytes()))
    assert error.value.errno == code


def test_a_short_download_is_not_called_damage(url, monkeypatch):
    save("flat://b/m.weights.h5")
    monkeypatch.setattr(Flat, "get_file", lambda _, __, target: open(target, "wb").close())
    with pytest.raises(ConnectionError, match="Only 0 of"):
        loaded("flat://b/m.weights.h5")


def test_an_unknown_compression_is_named(tmp_path):
    with h5py.File(path := tmp_path / "m.weights.h5", "w") as file:
        array = file.create_dataset(
            "layers/dense/vars/0", (1, 1), "f", compression=32015, allow_unknown_filter=True
        )
        array.id.write_direct_chunk((0, 0), b"1234")
    with pytest.raises(ValueError, match="filter 32015.*hdf5plugin"):
        loaded(path)


@pytest.mark.parametrize("scheme", ["memory", "flat"])
def test_checkpoints_are_kept_at_a_url(scheme, url):
    folder, run = url.replace("memory", scheme), Checkpoint(step=Variable(0))
    assert CheckpointManager(run, folder).latest_checkpoint is None
    for step in range(11):
        run.step.assign(step)
        CheckpointManager(run, folder, max_to_keep=2).save()
    manager = CheckpointManager(run, folder)
    assert paths.list_dir(folder) == ["ckpt-10.h5", "ckpt-11.h5"]
    run.restore(manager.checkpoints[0]).assert_consumed()
    assert int(run.step) == 9 and run.save(f"{folder}/") == f"{folder}/ckpt-12.h5"


def test_a_manager_follows_no_link_out_of_its_folder(tmp_path):
    run = Checkpoint(step=Variable(0))
    (manager := CheckpointManager(run, tmp_path / "run")).save()
    (tmp_path / "run/ckpt-2.h5").symlink_to(run.save(tmp_path / "other.h5"))
    for act in lambda: manager.latest_checkpoint, lambda: manager.save(2):
        with pytest.raises(ValueError, match="ckpt-2.h5' is a link that leads out"):
            act()
    (tmp_path / "link").symlink_to(tmp_path / "run")
    (tmp_path / "run/ckpt-2.h5").unlink()
    assert CheckpointManager(run, tmp_path / "link").latest_checkpoint.endswith("link/ckpt-1.h5")


def test_nesting_has_a_limit_and_what_is_within_it_loads(tmp_path):
    path, state = tmp_path / "a.h5", {1: '[{"\\' * 500}
    for _ in range(document.MOST_DEPTH - 1):
        state = {1: state}
    document.write(path, state)
    assert document.read(path) == state
    with pytest.raises(ValueError, match="limit of 100 levels"):
        document.write(path, {1: state})
    (tree := hdf5.Tree()).add("kerasish_checkpoint", np.frombuffer(b"[" * 10**5, "uint8"))
    hdf5.write(path, tree)
    with pytest.raises(ValueError, match="limit of 100 levels"):
        document.read(path)
    with h5py.File(path, "w") as file:
        file.create_group("a/" * 3000)
    with pytest.raises(ValueError, match="limit of 256 levels"):
        loaded(path)
