"""An argument that is first used on a batch is still refused at construction."""

import pytest

from kerasish import layers, losses, metrics


@pytest.mark.parametrize(
    "cls, args, name",
    [
        (losses.Dice, (), "axis"),
        (losses.Tversky, (), "axis"),
        (losses.CosineSimilarity, (), "axis"),
        (metrics.PearsonCorrelation, (), "axis"),
        (losses.SparseCategoricalCrossentropy, (), "ignore_class"),
        (metrics.SparseCategoricalCrossentropy, (), "ignore_class"),
        (metrics.MeanIoU, (3,), "ignore_class"),
        (layers.Dropout, (0.5,), "noise_shape"),
    ],
)
def test_a_string_is_refused_by_name(cls, args, name):
    with pytest.raises(ValueError, match=f"{cls.__name__}.*got {name}='1'"):
        cls(*args, **{name: "1"})
