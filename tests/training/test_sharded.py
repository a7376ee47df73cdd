"""`FullySharded` in real processes, whose script is `several/sharded.py`, and its namespace."""

import json
import os
import pickle
import shutil

import h5py
import numpy as np
import pytest
from filelock import FileLock

import kerasish as ks
from kerasish import distribution
from kerasish.base import nest
from kerasish.base.errors import FileError
from kerasish.formats import hdf5
from kerasish.formats.checkpoint import stored_shards
from tests.training.several import sharded
from tests.training.several.launch import without_torchrun

ON_THREE = "resumed", "shared_and_frozen_layers", "held_values"


def launch(folder, count, *names):
    """Gives a scenario's results on all ranks. It runs once, under pytest-xdist too."""
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            folder.mkdir()
            ends = without_torchrun(folder, "sharded", *names, count=count)
            assert not any(status for status, _ in ends), ends
    ranks = [json.loads((folder / f"results-{rank}.json").read_text()) for rank in range(count)]

    def results(name, part="value"):
        for rank in ranks:
            assert "error" not in rank[name], rank[name]["error"]
        return [rank[name][part] for rank in ranks]

    return results


@pytest.fixture(scope="module")
def base(tmp_path_factory, request):
    base = tmp_path_factory.getbasetemp()
    (base := (base.parent if hasattr(request.config, "workerinput") else base) / "sharded").mkdir(
        exist_ok=True
    )
    return base


@pytest.fixture(scope="module")
def two(base):
    return launch(base / "first", 2)


@pytest.fixture(scope="module")
def three(base, two):
    return launch(base / "second", 3, *ON_THREE)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_close(found, expected):
    assert nest.paths(found) == nest.paths(expected)
    np.testing.assert_allclose(nest.flatten(found), nest.flatten(expected), 1e-5, 1e-5, False)


def assert_like_one_process(function, values):
    assert all(json.dumps(value) == json.dumps(values[0]) for value in values)
    assert_close(values[0], json.loads(json.dumps(sharded.run(function)["value"])))


@pytest.mark.parametrize("name", sharded.LIKE_ONE_PROCESS)
def test_two_shards_give_the_numbers_of_one_process(two, name):
    assert_like_one_process(sharded.LIKE_ONE_PROCESS[name], two(name))
    said = [message for message in two(name, "warned")[0] if "whole batches" in message]
    assert bool(said) == name.startswith("undivided"), said


def test_three_do_too(three):
    assert_like_one_process(sharded.shared_and_frozen_layers, three("shared_and_frozen_layers"))


def test_all_start_from_the_first_ones_weights_and_train_in_sixteen_bits(two):
    found, again = two("in_sixteen_bits_without_a_seed")
    expected = sharded.run(sharded.in_sixteen_bits_without_a_seed)["value"]
    assert found == again and found[0] == expected[0]
    np.testing.assert_allclose(nest.flatten(found), nest.flatten(expected), atol=2e-3)


def test_each_holds_its_share_of_large_weights_and_their_slots(two, three):
    for count, results in (2, two), (3, three):
        for sizes in results("held_values"):
            assert sum(whole >= sharded.LEAST for whole, _ in sizes) == 6
            for whole, held in sizes:
                assert held == (whole if whole < sharded.LEAST else -(-whole // count))


def test_a_step_has_one_whole_weight_at_a_time(two):
    # The first layer's input needs no gradient, so its kernel is not gathered again.
    assert two("whole_weights_at_once") == [[1, 11]] * 2


def test_the_parts_of_dropped_models_are_freed(two):
    assert all(first == second for first, second in two("dropped_models_are_freed"))


def test_one_process_may_predict_or_save_alone(two, base):
    for expected, *others in two("one_process_reads_alone"):
        assert_close(others, [expected, expected])
    for rank in 0, 1:
        (model := sharded.network()).load_weights(base / f"first/own-{rank}.weights.h5")
        assert not model.get_weights()[0].any()
    assert ks.models.load_model(base / "first/last.keras").get_weights()[0].all()


def test_keras_reads_the_file_of_a_sharded_model(two, base):
    keras = pytest.importorskip("keras")
    theirs = keras.models.load_model(base / "first/alone.keras")
    found = theirs.predict(sharded.data()[0], verbose=0)
    assert_close(found.tolist(), two("one_process_reads_alone")[0][0])


def test_an_overflow_in_one_part_is_undone_in_all(two):
    for (squared, updated), is_unchanged in two("faults_in_one_part"):
        assert squared.startswith("NonFiniteError") and "its square" in squared
        assert updated.startswith("NonFiniteError") and "would make" in updated
        assert is_unchanged


@pytest.mark.parametrize(
    ("case", "message"),
    {
        "early": "made before set_distribution",
        "torch": "cannot update sharded weights",
        "step": "cannot update sharded weights",
        "export": "cannot be traced",
        "stateless": "no other tensor can stand in",
        "thread": "only the thread that made it",
        "view": "that change is lost",
        "stale": "has changed since it was used",
    }.items(),
)
def test_refusals(two, case, message):
    assert all(message in found[case] for found in two("refusals")), two("refusals")[0][case]


def test_a_pretrained_model(tmp_path, monkeypatch):
    if not os.environ.get("KERASISH_LONG_TESTS"):
        pytest.skip("long")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    library = pytest.importorskip("transformers")
    sizes = dict(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    quiet = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    library.GPT2LMHeadModel(library.GPT2Config(**sizes, **quiet)).save_pretrained("preset")
    found = launch(tmp_path / "two", 2, "pretrained")("pretrained")
    os.chdir("two")
    assert_like_one_process(sharded.pretrained, found)


# --- Backups.


def in_one_process(folder):
    return sharded.run(lambda: sharded.backed_up(folder))["value"]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return in_one_process(tmp_path_factory.mktemp("backups"))[1]


@pytest.fixture
def shards(two, base, tmp_path):
    """The folder of shards of the latest backup, in a copy of the backups."""
    assert all(two("interrupted"))
    shutil.copytree(base / "first/sharded", "backups")
    return tmp_path / "backups" / stored_shards_of("backups/backup.h5")["folder"]


def stored_shards_of(path):
    with h5py.File(path) as file:
        return json.loads(file["kerasish_shards"][()].tobytes())


def test_a_backup_has_a_file_for_each_process_and_no_whole_weight(shards):
    assert sorted(os.listdir(shards)) == [".metadata", "__0_0.distcp", "__1_0.distcp"]
    assert len(list(shards.parent.glob("shards-*"))) == 2  # The latest and the one before.
    with hdf5.reading("backups/backup.h5") as reader:
        assert (5, 7) not in [array.shape for array in reader.tree.arrays.values()]


def test_a_run_resumes_on_three_processes_sharded_or_not(three, uninterrupted):
    for rank, results in enumerate(three("resumed")):
        for place, state in results:
            assert rank or place == ["epoch 3, after step 1"]
            assert_close(state, uninterrupted)


@pytest.mark.parametrize("name", ["sharded", "replicated"])
def test_and_on_one(two, base, uninterrupted, name):
    shutil.copytree(base / "first" / name, "backups")
    place, state = in_one_process("backups")
    assert place == ["epoch 3, after step 1"]
    assert not [x for x in os.listdir("backups") if x.startswith("shards")]
    assert_close(state, uninterrupted)


@pytest.mark.parametrize("damage", [os.remove, lambda path: path.write_bytes(b"x" * 99)])
def test_damaged_shards_give_way_to_the_backup_before(shards, uninterrupted, damage):
    damage(shards / "__1_0.distcp")
    result = sharded.run(lambda: sharded.backed_up("backups"))
    assert "is missing, or fails its checksum" in result["warned"][0]
    assert result["value"][0] == ["epoch 2, after step 3"]
    assert_close(result["value"][1], uninterrupted)


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def with_code(index):
    return MakesFolder()


def with_a_pickled_value(index):
    from torch.distributed.checkpoint import BytesStorageMetadata

    index.state_dict_metadata = dict.fromkeys(index.state_dict_metadata, BytesStorageMetadata())
    return index


def with_another_file(index):
    next(iter(index.storage_data.values())).relative_path = "../backup.h5"
    return index


@pytest.mark.parametrize("change", [with_code, with_a_pickled_value, with_another_file])
def test_an_index_that_would_run_code_or_read_elsewhere_is_refused(shards, change):
    """Its checksum is right, as it would be in a file that was made to do so."""
    index = shards / ".metadata"
    index.write_bytes(pickle.dumps(change(pickle.loads(index.read_bytes()))))
    record = stored_shards_of("backups/backup.h5")
    record["files"][".metadata"] = stored_shards._checksum(index)
    with pytest.raises(FileError, match="runs no code|names the file"):
        stored_shards.Shards("backups/backup.h5", record)
    assert not os.path.exists("made")


# --- The namespace, in one process.


def test_a_scope_sets_the_distribution_and_one_process_shards_nothing():
    mesh = distribution.DeviceMesh((1, 1), ["rows", "model"], distribution.list_devices("cpu"))
    with (chosen := distribution.FullySharded(mesh, min_size=2)).scope():
        assert distribution.distribution() is chosen and chosen.batch_dim_name == "rows"
        assert not any(weight.is_sharded for weight in sharded.network().weights)
    assert distribution.distribution() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distribution.set_distribution("fsdp"), "FullySharded"),
        (lambda: distribution.DataParallel(devices=["cpu:0", "cpu:1"]), "nproc-per-node 2"),
        (lambda: distribution.DataParallel(auto_shard_dataset=False), "whole data"),
        (lambda: distribution.DataParallel(distribution.DeviceMesh((1, 2), "ab")), "axis_names"),
        (
            lambda: distribution.DataParallel(distribution.DeviceMesh((1, 2), [*"ab"], [*"xy"])),
            "first axis",
        ),
        (lambda: distribution.DeviceMesh((4,), ["batch"]), "nproc-per-node 4"),
        (lambda: distribution.FullySharded(min_size=0), "min_size"),
        (lambda: distribution.initialize(num_processes=2), "nproc-per-node 2"),
        (lambda: distribution.initialize(process_id=1), "rank, 0"),
        (lambda: distribution.initialize("host:1"), "master-addr"),
        (lambda: distribution.ModelParallel(layout_map=None), "but FullySharded"),
    ],
)
def test_bad_choices(call, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        call()


def test_an_error_is_not_hidden_by_putting_weights_back(two):
    for error, is_back in two("a_failure_while_averages_are_swapped_in"):
        assert "ZeroDivisionError" in error and is_back


def test_gathers_leave_nothing_in_the_store(two):
    assert two("keys_that_predicting_leaves")[0] < 100  # Of 200 gathers. A slow one leaves a note.
