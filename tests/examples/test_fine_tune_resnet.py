import importlib.util

import pytest

from tests.support import shared_file


@pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="timm is not installed")
def test_unfreezing_the_backbone_beats_training_the_head_alone(capsys):
    from huggingface_hub import hf_hub_download

    from examples import fine_tune_resnet

    path = shared_file("data", "mnist_5k.csv.gz")
    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the pretrained weights cannot be had: {error}")
    accuracy = fine_tune_resnet.main(path, rows=600)
    assert accuracy["unfrozen"] > accuracy["frozen"] > 0.6
    assert accuracy["unfrozen"] > 0.8
    assert "backbone (ResNet)" in capsys.readouterr().out
