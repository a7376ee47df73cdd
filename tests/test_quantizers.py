import numpy as np
import pytest

import kerasish
from kerasish import ops, quantizers
from tests.support import assert_close, floats


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("abs_max_quantize", (0,)),
        ("abs_max_quantize", ((0, 1), (-8, 7))),
        ("abs_max_quantize_grouped_with_zero_point", (3,)),
        ("fake_quant_with_min_max_vars", (-0.7, 1.1, 4)),
        ("fake_quant_with_min_max_vars", (0.2, 1.0, 3, True)),
        (
            "fake_quant_with_min_max_vars",
            (-np.arange(1.0, 6.0, dtype="f"), np.full(5, 0.9, "f"), 4, False, -1),
        ),
    ],
)
def test_numbers_are_keras_s(name, arguments, keras, backend, rng):
    x = floats(rng, 7, 5)
    assert_close(
        *(getattr(module, name)(x, *arguments) for module in (quantizers, keras.quantizers))
    )


@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_packing_is_keras_s_and_can_be_undone(bits, dtype, axis, keras, rng):
    x = (rng.integers(0, 2**bits, (5, 4, 3)) - 2 ** (bits - 1) * (dtype == "int8")).astype(dtype)
    pack, unpack = (getattr(quantizers, f"{verb}_int{bits}") for verb in ("pack", "unpack"))
    packed, _, length = result = pack(x, axis, dtype)
    assert_close(result, getattr(keras.quantizers, f"pack_int{bits}")(x, axis, dtype))
    assert_close(unpack(packed, length, axis, dtype), x)
    with pytest.raises(ValueError, match="got 99"):
        pack(np.full(3, 99, dtype), 0, dtype)


def test_the_gradient_goes_straight_through_or_to_a_bound():
    sources = [kerasish.Variable(x) for x in ([-2.0, 0.3, 2.0, 3.0], -1.0, 1.0)]
    with kerasish.GradientTape() as tape:
        total = ops.sum(quantizers.fake_quant_with_min_max_vars(*sources))
    assert [x.tolist() for x in tape.gradient(total, sources)] == [[0, 1, 0, 0], 1, 2]


def test_a_quantizer_s_config_goes_both_ways(keras, rng):
    ours, x = quantizers.get("abs_max_quantizer", axis=0, value_range=(-8, 7)), floats(rng, 3, 4)
    theirs = keras.quantizers.deserialize(quantizers.serialize(ours))
    again = quantizers.deserialize(keras.quantizers.serialize(theirs))
    assert_close((ours(x), again(x)), (theirs(x), theirs(x)))


def test_other_formats_are_refused():
    with pytest.raises(NotImplementedError, match="GPTQConfig: kerasish does not offer GPTQ"):
        quantizers.GPTQConfig(dataset=None)
