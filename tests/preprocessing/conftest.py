import pytest


@pytest.fixture(scope="session")
def legacy(keras):
    """Keras 2's preprocessing, as Keras 3 still has it."""
    from keras.src.legacy import preprocessing
    from keras.src.legacy.preprocessing import image, sequence, text  # noqa: F401

    return preprocessing
