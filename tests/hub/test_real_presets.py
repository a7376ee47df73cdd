"""Models from the Hugging Face Hub, which these tests download."""

import os

import pytest

from kerasish import hub, optimizers
from kerasish.tracking.layer_utils import count_params
from tests.hub.samples import IMAGES, LABELS, TEXTS, assert_same_as_transformers, reference_texts

pytestmark = pytest.mark.skipif(not os.environ.get("KERASISH_LONG_TESTS"), reason="they download")
MINI_LM, GPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"


@pytest.mark.parametrize(
    ("cls", "preset", "classes", "inputs"),
    [
        (hub.TextClassifier, MINI_LM, 2, TEXTS[:3]),
        (hub.ImageClassifier, "microsoft/resnet-50", None, IMAGES[:2]),
        (hub.ImageClassifier, "google/vit-base-patch16-224", None, IMAGES[:1]),
        (hub.CausalLM, GPT2, None, TEXTS[:3]),
    ],
)
def test_it_equals_transformers_before_and_after_lora(
    transformers, tmp_path, cls, preset, classes, inputs
):
    def check(source):
        assert_same_as_transformers(transformers, source, model, inputs, 3e-4)
        if cls is hub.CausalLM:
            assert model.generate(inputs, 8) == reference_texts(transformers, source, inputs, 8)

    model = cls.from_preset(preset, num_classes=classes)
    if classes is None:  # A new head is random.
        check(preset)
    model.enable_lora(4)
    assert 0 < count_params(model.trainable_weights) < model.count_params() / 100
    model.compile(optimizers.Adam(1e-3))
    model.fit(inputs, None if cls is hub.CausalLM else LABELS[: len(inputs)], verbose=0)
    model.save_to_preset(tmp_path)
    check(tmp_path)


def test_backbones(transformers):
    assert_same_as_transformers(transformers, MINI_LM, hub.Backbone.from_preset(MINI_LM), TEXTS)
    assert hub.Backbone.from_preset("google-t5/t5-small")(TEXTS).shape[::2] == (6, 512)
