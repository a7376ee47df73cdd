import importlib
import importlib.util
import sys
from unittest.mock import MagicMock

import pytest
import torch

from tests.support import shared_file

_IMPORTED_BY_TIMM = ("", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional")


@pytest.fixture
def timm(monkeypatch):
    """timm imports torchvision, which a ResNet never uses, and which needs its own build of torch.

    Where it is missing, a stand-in takes its place.
    """
    if not importlib.util.find_spec("timm"):
        pytest.skip("timm is not installed")
    if not importlib.util.find_spec("torchvision"):
        stand_in = MagicMock(FrozenBatchNorm2d=type("FrozenBatchNorm2d", (torch.nn.Module,), {}))
        for name in _IMPORTED_BY_TIMM:
            monkeypatch.setitem(sys.modules, f"torchvision{name}", stand_in)
    return importlib.import_module("timm")


def test_unfreezing_the_backbone_beats_training_the_head_alone(timm, capsys):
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
