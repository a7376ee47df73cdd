"""Runs under the real torchrun. The scripts are in `several/`."""

import json
import random
import re

import numpy as np
import pytest
import torch
from filelock import FileLock

from kerasish import processes
from kerasish.backend.torch import devices
from kerasish.base import nest, ranks
from tests.training.several import scenarios, watched
from tests.training.several.launch import torchrun, without_torchrun


def results_in(folder, count=2):
    return [json.loads((folder / f"results-{rank}.json").read_text()) for rank in range(count)]


@pytest.fixture(scope="module")
def launched(tmp_path_factory, request):
    """The folder in which two ranks ran all scenarios: once, under pytest-xdist too."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / "two-ranks"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            folder.mkdir()
            (folder / "errors").write_text(torchrun(folder, "scenarios", "abandon").stderr)
    assert (folder / "results-1.json").exists(), (folder / "errors").read_text()
    return folder


@pytest.fixture(scope="module")
def two(launched):
    """Gives a scenario's results on both ranks."""
    both = results_in(launched)

    def results(name, part="value"):
        for rank in both:
            assert "error" not in rank[name], rank[name]["error"]
        return [rank[name][part] for rank in both]

    return results


def assert_like_one_process(name, values):
    assert all(json.dumps(value) == json.dumps(values[0]) for value in values)
    expected = scenarios.run(scenarios.LIKE_ONE_PROCESS[name])["value"]
    assert nest.paths(values[0]) == nest.paths(expected)
    np.testing.assert_allclose(nest.flatten(values[0]), nest.flatten(expected), 1e-5, 1e-5, False)


@pytest.mark.parametrize("name", scenarios.LIKE_ONE_PROCESS)
def test_two_processes_give_the_numbers_of_one(two, name):
    assert_like_one_process(name, two(name))
    first, second = two(name, "warned")
    # Without the warning, the batches were really divided.
    assert any("whole batches" in message for message in first) == name.startswith("undivided")
    is_unlike = name.startswith(("different", "samplers"))
    assert any("different batches" in message for message in first) == is_unlike
    assert not second


def test_three_do_too_and_the_others_end_with_an_error_when_one_dies(tmp_path):
    """Without torchrun, which would end them itself, as it cannot on another machine."""
    names = "single_batches", "custom_step_with_two_optimizers", "unseeded", "several_buckets"
    *left, _ = without_torchrun(tmp_path, "scenarios", "die", *names, count=3)
    for rank, (status, errors) in enumerate(left):
        assert status == 1 and f"Rank {rank} lost another process" in errors, errors
    for name in names:
        assert_like_one_process(name, [rank[name]["value"] for rank in results_in(tmp_path, 3)])


def test_each_rank_computes_its_own_rows(two):
    first, second = two("rows_of_each_rank")
    assert first == [[0, 1, 2, 3, 4, 5], [11]]
    assert second == [[6, 7, 8, 9, 10], [11]]  # Without rows, it repeats rank 0's for nothing.


def test_a_small_variance_survives_a_large_mean(two):
    np.testing.assert_allclose(two("batch_normalization_far_from_zero"), 1, atol=1e-5)


def test_random_draws_differ_between_ranks_and_steps(two):
    for first, second in zip(*two("dropout_masks"), strict=True):
        assert len({json.dumps(outputs) for outputs in first + second}) == 4


@pytest.mark.parametrize("name", watched.NOISY)
def test_noise_for_each_row_keeps_a_step_divided(two, name):
    first, second = two(name)
    assert first["w"] == second["w"] and (first["rows"], second["rows"]) == ([5] * 4, [3] * 4)
    assert two(name, "warned") == [[], []]


def test_rows_that_an_earlier_step_kept_out_of_sight_are_refused(two):
    assert all("an earlier step made from one process's rows" in x for x in two("hidden_rows"))


def test_weights_that_a_step_makes_or_assigns_end_up_identical(two):
    first, second = two("assigned_on_one_rank_and_built_by_numpy")
    assert first == second and first[1] == 0.5


def test_always_divide_skips_the_check(two):
    first, second = two("always_divided")
    assert first == second and first["rows"] == 3
    assert two("always_divided", "warned") == [[], []]


def test_all_stop_when_one_does(two):
    assert two("stop_on_last_rank") == [[2, 6], [2, 6]]


def test_a_nan_on_one_rank_is_undone_on_all(two):
    first, second = two("nan_in_last_rows")
    assert first == second
    for result in first:
        assert result["steps"] == 1 and result["before"] == result["after"]
        assert result["error"].startswith("NonFiniteError")
        assert np.isfinite(nest.flatten(result["after"])).all()


def test_an_error_on_one_rank_is_raised_on_all(two):
    first, second = two("errors_on_last_rank")
    assert second["label"].startswith("ValueError") and "9" in second["label"]
    assert first["label"] == f"RuntimeError: Rank 1 failed with {second['label']}"
    assert second["ZeroDivisionError"] == "ZeroDivisionError: in a callback"
    assert first["ZeroDivisionError"].endswith("1 failed with ZeroDivisionError: in a callback")
    assert first["KeyboardInterrupt"] == second["KeyboardInterrupt"]
    assert first["KeyboardInterrupt"].startswith("KeyboardInterrupt")
    assert second["saving"] == f"RuntimeError: Rank 0 failed with {first['saving']}"
    for kind in "batches", "models", "calls":
        assert first[kind] == second[kind] and "gone different ways" in first[kind]
    assert "rank 0 is at the start of fit; rank 1 is at the start of evaluate" in first["calls"]
    assert first["afterwards"] == second["afterwards"]


def test_only_rank_0_prints_and_writes(two):
    assert two("printing_and_writing") == [
        ["1.keras", "2.keras", "backup", "events", "log.csv"],
        [],
    ]
    first, second = two("printing_and_writing", "printed")
    for part in "params", "Epoch 2/2", "saved", "from a callback", "Evaluate", "Predict":
        assert part in first
    assert second == ""


def test_every_rank_can_load_what_was_just_saved(two):
    first, second = two("saving_and_loading")
    assert first["files"] >= 9 and second["files"] == 0
    assert first["weights"] == second["weights"]
    assert all(copy == saved for saved, *copies in first["weights"] for copy in copies)
    assert "does not exist" in first["error"] and "Rank 0 could not write" in second["error"]


def test_one_rank_can_save_predict_and_evaluate_alone(two):
    for result in two("calls_on_one_rank"):
        assert result["files"] == ["each0.keras", "each1.keras", "only0.keras", "only1.keras"]
        assert result["loss"] == pytest.approx(result["expected"], rel=1e-5)


def test_a_callback_saves_on_another_rank_than_0(two):
    expected = ["on_epoch_end", "on_train_batch_begin"]
    assert two("saving_in_callbacks_of_the_last_rank") == [expected] * 2


def test_buckets_leave_during_the_backward_pass_with_each_gradient_once(two):
    for result in two("order_of_buckets_and_gradients")[0]:
        events = result["events"]
        assert events.index("first") >= 3
        events.remove("first")
        assert 0 < sum(events) - result["weights"] <= 10  # The notes of two processes.


def test_a_steady_step_exchanges_nothing_but_its_gradients(two):
    for counts in two("exchanges_of_a_step"):
        assert counts["stream"] == counts["samples"] == {"all_reduce": 1, "loss_slope": 1}
        assert counts["weighted"] == {"all_reduce": 1}
        assert counts["masked"] == {"all_reduce": 2}
        assert counts["normalized"] == {"all_reduce": 4, "loss_slope": 1}
        assert counts["observed"] == {"all_reduce": 1, "all_gather": 2, "loss_slope": 1}
        assert counts["evaluated"] == {"all_gather": 1}


def test_a_rank_that_sends_no_more_buckets_is_an_error_on_all(two):
    first, second = two("failures_between_buckets")
    assert second["backward"] == "ZeroDivisionError: in a backward pass"
    assert first["backward"] == f"RuntimeError: Rank 1 failed with {second['backward']}"
    assert first["steps"] == second["steps"] == 1
    assert first["batches"] == second["batches"] and "gone different ways" in first["batches"]
    assert first["rows"] == second["rows"] and "batches of [8, 9] rows" in first["rows"]
    assert first["afterwards"] == second["afterwards"]


def test_a_bar_on_rank_0_shows_the_logs_of_all_rows(two):
    first, second = two("progress_bar")
    assert first == second
    alone = scenarios.run(scenarios.OTHERS["progress_bar"])["printed"]
    shown, expected = (
        set(re.findall(r"loss: \S+, mae: [\d.]+", printed))
        for printed in (two("progress_bar", "printed")[0], alone)
    )
    assert len(shown) >= 4 and shown <= expected


def test_a_stop_travels_with_the_gradients(two):
    assert two("stop_without_a_callback") == [3, 3]


@pytest.mark.parametrize("source", ["arrays", "mapped", "pipeline", "samples", "loader", "workers"])
def test_each_row_is_loaded_by_one_rank(two, source):
    first, second = (rank[source] for rank in two("rows_that_each_rank_loads"))
    if source in ("samples", "loader", "workers"):  # One for the seed and 16 to compare, twice.
        assert first[:34] == second[:34] and len(set(first[:34])) == 16
        first, second = first[34:], second[34:]
    assert (len(first), len(second)) == (10, 9) and sorted(first + second) == list(range(19))


def test_a_run_that_loads_its_own_rows_resumes_bit_for_bit(two):
    first, second = two("resumed_with_own_rows")
    assert first == second and all(resumed == unbroken for resumed, unbroken in first)


def test_a_data_set_draws_differently_for_each_row(two):
    first, second = two("draws_of_a_data_set")
    assert len({*first, *second}) == 2 * 19
    assert two("draws_of_a_data_set", "warned") == [[], []]


def test_torchs_dropout_differs_in_each_step_of_micro_batches(two):
    assert len(set(two("torchs_draws_in_micro_batches")[1])) == 8


def test_a_restart_resumes_bit_for_bit(tmp_path):
    step = random.Random(0).randint(3, 8)
    run = torchrun(tmp_path, "dying", "1", str(step), "9", options=["--max-restarts=1"])
    assert run.returncode == 0, run.stderr
    first, second = results_in(tmp_path)
    assert first == second and first["resumed"] == first["unbroken"]
    # Rank 0 may have been stopped before its last backup was complete.
    assert first["steps"] in (8 - step + 1, 8 - step + 2)


def test_sigterm_to_one_rank_makes_all_back_up_and_exit(tmp_path):
    run = torchrun(tmp_path, "dying", "1", "6", "15", options=["--max-restarts=1"])
    assert run.returncode == 0, run.stderr
    first, second = results_in(tmp_path)
    assert first == second and first["resumed"] == first["unbroken"] and first["steps"] == 2
    assert not (tmp_path / "backup").exists()


def test_evaluate_on_one_rank_says_what_it_waits_for_and_fails(launched):
    assert "for the others to call evaluate" in (launched / "said").read_text()
    errors = (launched / "errors").read_text()
    assert "lost another process at the start of evaluate" in errors
    assert "processes.alone()" in errors


def test_one_process_connects_to_nothing():
    scenarios.trained(scenarios.compiled())
    assert (processes.rank(), processes.count()) == (0, 1)
    assert not torch.distributed.is_initialized()


def test_each_local_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(ranks, "_COUNT", 4)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [devices._parse(name, "x").index for name in ("cuda", "cuda:0")] == [1, 0]
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(ValueError, match="a GPU of its own"):
        devices._parse("cuda", "x")
