import pytest
import torch

from kerasish.backend import capabilities, selection
from kerasish.backend.selection import kernels
from kerasish.backend.training import Training
from tests.backend.suite import Recorder
from tests.support import using_backend

PLACES = [(name, "cpu") for name in selection.installed()] + [("torch", "cuda")]


@pytest.fixture(params=PLACES, ids=lambda place: "-".join(place).removesuffix("-cpu"))
def k(request, claimed):
    name, device = request.param
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    recorder = Recorder(name)
    offered = {*dir(recorder.provider), *capabilities.defaults(recorder.provider)}
    if lacking := set(claimed) - offered:
        pytest.skip(f"it has no {min(lacking)}")
    with using_backend(name), kernels.device_scope(device):
        yield recorder
    assert not recorder.used or set(claimed) <= recorder.used


@pytest.fixture
def trains(k):
    if not k.has(Training):
        pytest.skip("it does not train")
