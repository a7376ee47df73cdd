import numpy as np
import pytest

from kerasish import hub, optimizers
from kerasish.base.errors import FileError
from tests.hub.samples import TASKS, TEXTS, task


@pytest.mark.parametrize("name", TASKS)
def test_only_adapters_and_a_new_head_train_and_they_load_on_a_fresh_preset(
    presets, tmp_path, name
):
    model, data = task(presets, name)
    model.fit(*data, verbose=0)  # So that LoRA comes after a first walk and a first update.
    model.module.load_state_dict(task(presets, name)[0].module.state_dict())
    before = model.predict(data[0], verbose=0)
    model.backbone.enable_lora(rank=2)
    np.testing.assert_array_equal(model.predict(data[0], verbose=0), before)
    assert {w.path for w in model.trainable_weights if "lora_" not in w.path} == {
        w.path for w in model.weights if "module.classifier" in w.path
    }
    frozen = [w.numpy().copy() for w in model.non_trainable_weights]
    model.compile(optimizers.Adam(1e-2))
    model.fit(*data, epochs=2, verbose=0)
    assert all(map(np.array_equal, frozen, model.non_trainable_weights))
    assert all(w.numpy().any() for w in model.trainable_weights if "lora_B" in w.path)
    model.save_lora_weights(path := tmp_path / "tuned.lora.h5")
    for is_enabled in False, True:
        fresh, _ = task(presets, name)
        if is_enabled:
            fresh.enable_lora(2)
        fresh.load_lora_weights(path)
        np.testing.assert_array_equal(*(x.predict(data[0], verbose=0) for x in (fresh, model)))


def test_a_file_that_does_not_fit_changes_nothing(presets, tmp_path):
    model, _ = task(presets, "bert")
    with pytest.raises(ValueError, match="enable_lora first"):
        model.save_lora_weights(tmp_path / "a.lora.h5")
    model.enable_lora(2)
    with pytest.raises(ValueError, match="ends in '.lora.h5'"):
        model.save_lora_weights(tmp_path / "a.h5")
    model.save_lora_weights(path := tmp_path / "a.lora.h5")
    (other_rank := task(presets, "bert")[0]).enable_lora(3)
    other_head = hub.TextClassifier.from_preset(presets / "bert", num_classes=3)
    for other in other_rank, other_head, task(presets, "gpt2")[0]:
        before, count = other.predict(TEXTS, verbose=0), len(other.trainable_weights)
        with pytest.raises(FileError, match="does not fit"):
            other.load_lora_weights(path)
        np.testing.assert_array_equal(other.predict(TEXTS, verbose=0), before)
        assert len(other.trainable_weights) == count
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FileError):
        model.load_lora_weights(path)


def test_targets_by_name(presets):
    model, _ = task(presets, "gpt2")
    for wrong in ["lm_head"], ["c_atn"], "c_attn", []:  # The head is tied to the embedding.
        with pytest.raises(ValueError, match="a list out of.*c_fc"):
            model.enable_lora(2, wrong)
    model.enable_lora(2, ["mlp.c_proj"])
    assert [w.shape for w in model.trainable_weights] == [(2, 64), (16, 2)]
    with pytest.raises(ValueError, match="only once"):
        model.enable_lora(2)
