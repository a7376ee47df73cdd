import pytest

from kerasish import mixed_precision


@pytest.fixture(autouse=True)
def _default_policy():
    yield
    mixed_precision.set_global_policy(None)


@pytest.fixture(params=["mixed_bfloat16", "mixed_float16"])
def mixed(request):
    """Sets each mixed policy, and gives its compute dtype."""
    mixed_precision.set_global_policy(request.param)
    return request.param.removeprefix("mixed_")


@pytest.fixture
def keras(keras):
    yield keras
    keras.mixed_precision.set_global_policy("float32")
