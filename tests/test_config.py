import copy
import logging

import numpy as np
import pytest

import kerasish
from kerasish import backend, config, dtype_policies, layers, ops, utils
from kerasish.backend.selection import kernels
from kerasish.base import printing, settings


@pytest.fixture(autouse=True)
def _restored(monkeypatch):
    monkeypatch.setattr(settings, "_limits", {})
    monkeypatch.setattr(settings, "_flash_attention", True)
    monkeypatch.setattr(printing, "_is_interactive", True)


def compiled(*stack):
    model = kerasish.Sequential([kerasish.Input((1,)), *stack, layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


X = np.ones((10, 1), "float32")


@pytest.mark.parametrize(
    "data", [(X, X, 2), (kerasish.data.Dataset.from_tensors((X, X)).repeat(5),)]
)
def test_limits_cut_a_run_short(data, monkeypatch):
    monkeypatch.setenv("KERAS_MAX_EPOCHS", "2")
    config.set_max_steps_per_epoch(3)
    model = compiled()
    with pytest.warns(UserWarning, match="Limiting"):
        history = model.fit(*data, epochs=9, verbose=0)
    assert (history.epoch, int(model.optimizer.iterations)) == ([0, 1], 6)


def test_messages_go_to_the_log_on_request(capsys, caplog):
    config.disable_interactive_logging()
    with caplog.at_level(logging.INFO, "kerasish"):
        (model := compiled()).fit(X, X)
        model.summary()
    assert not capsys.readouterr().out
    assert "Epoch 1/1" in caplog.text and "Dense" in caplog.text


def test_flash_attention_can_be_turned_off(monkeypatch):
    x, calls = ops.ones((1, 2, 1, 4)), []
    monkeypatch.setattr(kernels, "fused_attention", lambda *args: calls.append(1))
    for switch, count in (config.disable_flash_attention, 0), (config.enable_flash_attention, 2):
        switch()
        ops.dot_product_attention(x, x, x)
        layers.MultiHeadAttention(1, 4)(x[0], x[0])
        assert min(len(calls), 2) == count


@pytest.mark.parametrize("first", ["bool", "uint8", "int8", "int64", "float16", "float64"])
@pytest.mark.parametrize("second", ["int32", "float32", int, float])
def test_the_result_type_is_that_of_a_sum(first, second):
    other = ops.ones(1, second) if isinstance(second, str) else second(1)
    assert backend.result_type(first, second) == ops.dtype(ops.add(ops.ones(1, first), other))


def test_a_policy_map_gives_each_layer_its_policy_also_after_saving(keras, tmp_path):
    policies = dtype_policies.DTypePolicyMap(policy_map={".*half": "mixed_float16"})
    model = compiled(*(layers.Dense(2, dtype=policies, name=x) for x in ("half", "full")))
    model.save(path := tmp_path / "model.keras")
    for made in model, kerasish.saving.load_model(path), keras.saving.load_model(path):
        assert [x.compute_dtype for x in made.layers[:2]] == ["float16", "float32"]
    theirs = keras.dtype_policies.deserialize(dtype_policies.serialize(policies))
    assert theirs["a/half"].name == "mixed_float16"


def test_a_config_object_can_be_frozen():
    values = utils.Config(rate=0.1)
    values.epochs = 3
    values.freeze()
    assert dict(copy.deepcopy(values)) == {"rate": 0.1, "epochs": 3}
    with pytest.raises(ValueError, match="frozen"):
        values["rate"] = 1
    with pytest.raises(AttributeError, match="Did you mean 'epochs'"):
        values.epoch  # noqa: B018


def test_keras_2_s_configs_go_both_ways(keras):
    ours, theirs = utils.legacy, keras.utils.legacy
    written = ours.serialize_keras_object(kerasish.regularizers.L2(0.5))
    assert written == theirs.serialize_keras_object(keras.regularizers.L2(0.5))
    assert ours.deserialize_keras_object(written).l2 == 0.5
    with pytest.raises(ValueError, match="Unknown thing 'absent'"):
        ours.deserialize_keras_object("absent", {}, printable_module_name="thing")


def test_listed_devices_can_be_used():
    from kerasish import distribution

    with kerasish.device(distribution.list_devices("CPU")[0]):
        assert ops.ones(1).tolist() == [1]
    assert distribution.get_device_count("gpu") == kernels.gpu_count()


def test_a_long_loop_reports_to_a_log_now_and_then(capsys):
    for interval, lines in (1e6, 1), (0, 3):
        bar = utils.Progbar(3, interval=interval)
        for _ in range(3):
            bar.add(1)
        assert len(capsys.readouterr().out.splitlines()) == lines
