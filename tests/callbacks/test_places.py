"""Callbacks that write to URLs, pipes and paths that are filled in."""

import csv
import errno
import os
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import kerasish
from kerasish import callbacks
from kerasish.base import atomic, paths
from tests.callbacks.test_callbacks import appended, fit, make, scripted
from tests.callbacks.test_tensorboard import curve
from tests.stores import Flat


@pytest.fixture(params=["memory", "flat", "pathlib"])
def place(request, url):
    return lambda name: (
        Path(url, name)
        if request.param == "pathlib"
        else f"{url}/{name}".replace("memory", request.param)
    )


def test_a_run_is_written_to_a_url(place):
    model = make()
    chosen = [
        callbacks.ModelCheckpoint(place("{epoch}/m.weights.h5"), save_weights_only=True),
        callbacks.CSVLogger(place("log.csv"), append=True),
        callbacks.TensorBoard(place("board"), update_freq=1),
    ]
    losses = (
        fit(model, *chosen, epochs=2)["loss"]
        + fit(model, *chosen, epochs=3, initial_epoch=2)["loss"]
    )
    (fresh := make()).load_weights(place("3/m.weights.h5"))
    assert all(map(np.array_equal, fresh.get_weights(), model.get_weights()))
    rows = csv.DictReader(paths.read_bytes(place("log.csv")).decode().splitlines())
    assert [float(row["loss"]) for row in rows] == losses
    with paths.local_copy(place("board/train")) as copy:
        assert np.allclose(curve(copy, "epoch_loss"), list(enumerate(losses)))
    assert paths.list_dir(place("")) == ["1", "2", "3", "board", "log.csv"]


def test_tensorboard_takes_back_what_a_url_got_after_the_backup(url):
    def started():
        board = callbacks.TensorBoard(url, write_graph=False)
        board.set_model(make())
        board.on_train_begin()
        return board

    (first := started()).on_epoch_end(0, {"loss": 3})
    state = first.state_dict()
    first.on_epoch_end(1, {"loss": 2})
    (second := started()).load_state_dict(state)
    second.on_epoch_end(1, {"loss": 1})
    with paths.local_copy(f"{url}/train") as copy:
        assert curve(copy, "epoch_loss") == [(0, 3), (1, 1)]


@pytest.mark.parametrize("kind", ["ModelCheckpoint", "CSVLogger", "TensorBoard"])
@pytest.mark.parametrize("scheme, message", [("flat", "No access"), ("nonesuch", "no driver")])
def test_a_url_that_cannot_be_written_fails_before_training(
    kind, scheme, message, url, monkeypatch
):
    def refuse(*_):
        raise PermissionError("No access")

    monkeypatch.setattr(Flat, "put_file", refuse)
    model = make()
    with pytest.raises((PermissionError, ValueError), match=message):
        fit(model, getattr(callbacks, kind)(f"{scheme}://b/{{epoch}}.keras"))
    assert int(model.optimizer.iterations) == 0


def test_no_value_leads_out_of_the_folder_of_a_template(rng):
    pieces = ["..", ".", "/", "\\", "", "gs:", ":", "a", "\0", "%2e"]
    for template in "{a}/{b}/m", "top/.{a}/m", "{a}{b}/m", "top/{a!s:>1}{b}", "file:///top/{a}/m":
        for _ in range(300):
            a, b = (
                "".join(pieces[i] for i in rng.integers(10, size=rng.integers(3))) for _ in "ab"
            )
            names = paths.resolve(paths.fill(template, {"a": a, "b": b})).lstrip("/").split("/")
            assert len(names) == template.replace("file:///", "").count("/") + 1
            assert not {"", ".", ".."} & set(names)
    fields = {"loss": 0.5, "n": 3, "f1": [1, 2], "tag": ""}
    template = "../{{x}}/{loss:.{n}f}{tag}-{f1[1]:02d}.keras"
    assert paths.fill(template, fields) == template.format(**fields)


def test_a_logged_name_stays_in_the_checkpoints_folder(tmp_path):
    saver = callbacks.ModelCheckpoint(tmp_path / "run/{score}/m.keras")
    fit(make(), scripted(kerasish, ["..", "../../up", "fine"]), saver)
    assert sorted(os.listdir(tmp_path / "run")) == [".._.._up", "_", "fine"]
    assert os.listdir(tmp_path) == ["run"]


def test_a_log_goes_down_a_pipe_in_one_piece(tmp_path):
    os.mkfifo(pipe := tmp_path / "log.csv")
    read = []
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    losses = fit(make(), callbacks.CSVLogger(pipe, append=True))["loss"]
    reader.join()
    assert read[0].split() == ["epoch,loss", *(f"{i},{x}" for i, x in enumerate(losses))]
    assert pipe.is_fifo()


@pytest.mark.parametrize("padding", [b"", b"\0\0\0"])
def test_a_log_that_was_cut_anywhere_keeps_just_its_whole_rows(tmp_path, padding):
    lines = [b"epoch,loss,val_loss", b'10,"[0.25, 0.5]",0.125', b'11,"[0.75, 0.5]",0.375']
    text = b"\r\n".join(lines) + b"\r\n"
    for length in range(len(text) + 1):
        with warnings.catch_warnings(action="ignore"):
            found = appended(tmp_path / "log.csv", text[:length] + padding)
        assert found == [*lines[: max(text[:length].count(b"\r"), 1)], b"1,0.5,0.25"]


def test_an_editors_last_row_needs_no_line_end_but_a_quote_must_close(tmp_path):
    lines = [b"epoch,loss,val_loss", b"0,1,2"]
    assert appended(tmp_path / "log.csv", b"\n".join(lines))[:2] == lines
    with pytest.raises(ValueError, match="unclosed or stray quote"):
        appended(tmp_path / "log.csv", b'epoch,loss\n0,"1\n1,2\n')


def test_a_full_disk_leaves_no_half_row(tmp_path, monkeypatch):
    def fill_up(file, content):
        file.write(content[:4])
        raise OSError(errno.ENOSPC, "Full")

    (logger := callbacks.CSVLogger(tmp_path / "log.csv")).on_train_begin()
    logger.on_epoch_end(0, {"loss": 0.5})
    monkeypatch.setattr(atomic, "write_all", fill_up)
    with pytest.raises(OSError, match="Full"):
        logger.on_epoch_end(1, {"loss": 0.25})
    assert (tmp_path / "log.csv").read_bytes() == b"epoch,loss\r\n0,0.5\r\n"
