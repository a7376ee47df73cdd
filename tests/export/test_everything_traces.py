"""Built-in layers and ops with free sizes. KERASISH_EVERY_TRACE=1 runs all, and not a sample."""

import os
from operator import attrgetter

import numpy as np
import pytest

import kerasish
from kerasish import TensorSpec, layers, ops
from kerasish.base import nest
from tests.layers.cases import MAKERS
from tests.layers.test_every_layer import Subject
from tests.ops.cases import CASES
from tests.support import assert_close

EVERYTHING = bool(os.environ.get("KERASISH_EVERY_TRACE"))
# These compute something from their sizes, or on the host.
OPS = """arange bincount ctc_decode ctc_loss diag flip image.affine_transform image.extract_patches
image.resize linalg.solve nonzero pad quantile repeat reshape roll scatter_update segment_sum
slice_update sort stft sparse_categorical_crossentropy top_k"""
LAYERS = """AdaptiveMaxPooling1D Add Attention Bidirectional CategoryEncoding Conv1DTranspose
Discretization Dot GRU Hashing IntegerLookup Masking MaxPooling1D RNN RandomFlip Reshape Resizing
Softmax SpatialDropout1D TimeDistributed UpSampling2D"""
# Their weights or states have the shape of a sample, or a size belongs to the arguments.
ONLY_BATCH = ("ConvLSTM", "EinsumDense", "Normalization", "PReLU", "Reshape", "Dot", "Pipeline")


def resized(x, axes, size):
    for axis in axes:
        x = np.take(x, np.arange(size(x.shape[axis])) % max(x.shape[axis], 1), axis)
    return x


def compare(make, arguments, free_axes):
    """`make()` gives a function of `arguments`, whose arrays are tried at several sizes."""
    leaves = nest.flatten(arguments)
    arrays = [x for x in leaves if isinstance(x, np.ndarray)]

    def taking_arrays(f):
        def call(*given):
            rest = iter(given)
            return f(
                *nest.pack(arguments, [next(rest) if type(x) is np.ndarray else x for x in leaves])
            )

        return kerasish.function(call)

    specs = [
        TensorSpec(
            [None if i in free_axes(x) and n else n for i, n in enumerate(x.shape)],
            "string" if x.dtype.kind in "OU" else ops.dtype(ops.convert_to_tensor(x)),
        )
        for x in arrays
    ]
    concrete, eager = taking_arrays(make()).get_concrete_function(*specs), taking_arrays(make())
    assert concrete._kerasish_interpreter.refused_operator() is None
    for i, size in enumerate(
        [lambda n: n, lambda n: 0, lambda n: min(n, 1), lambda n: n and n + 3]
    ):
        data = [resized(x, free_axes(x), size) for x in arrays]
        kerasish.utils.set_random_seed(i)
        try:
            expected = nest.flatten(eager(*data))
        except (ValueError, RuntimeError, IndexError):
            assert i  # Only other sizes may be refused.
            continue
        kerasish.utils.set_random_seed(i)
        found = nest.flatten(concrete(*data))
        assert_close(found, expected, 1e-4)
        assert [x.dtype for x in found] == [x.dtype for x in expected]


@pytest.mark.parametrize("name", CASES if EVERYTHING else OPS.split())
def test_ops_leave_their_first_axis_free(name):
    for case in CASES[name][: None if EVERYTHING else 1]:
        if name in ("squeeze", "cov", "corrcoef") and not case.kwargs and len(case.args) == 1:
            continue  # Its rank would depend on the free size.
        arrays = [x for x in nest.flatten((case.args, case.kwargs)) if isinstance(x, np.ndarray)]
        if any(x.dtype.kind == "c" for x in arrays):
            continue  # A traced function takes no complex arrays.

        def free_axes(x, arrays=arrays):
            is_batch = x is arrays[0] or ("conv" not in name and x.shape[:1] == arrays[0].shape[:1])
            return [0] if x.ndim and is_batch else []

        function = attrgetter(name)(ops)
        compare(lambda f=function: lambda a, k: f(*a, **k), [case.args, case.kwargs], free_axes)


@pytest.mark.parametrize("mix", range(4) if EVERYTHING else [1])
@pytest.mark.parametrize("name", sorted(MAKERS) if EVERYTHING else LAYERS.split())
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_layers_leave_batch_steps_and_image_sizes_free(name, mix):
    subject = Subject(name, mix)
    call = subject.case.call(kerasish) if callable(subject.case.call) else subject.case.call
    first = getattr(subject.layer, "data_format", None) == "channels_first"

    def make():
        layer = Subject(name, mix).randomized().layer
        return lambda x, keywords: layer(x, **{"training": mix % 2 == 1} | keywords)

    def free_axes(x):
        is_fixed = any(part in name for part in ONLY_BATCH)
        return [0] if is_fixed else [0, *range(1 + first, x.ndim - 1 + first)]

    compare(make, [subject.case.inputs, call], free_axes)


def test_masks_travel_through_a_trace_with_free_steps(rng):
    ids = kerasish.Input((None,), dtype="int32")
    x = layers.Embedding(5, 4, mask_zero=True)(ids)
    x = layers.add([x, layers.MultiHeadAttention(2, 2)(x, x)])
    x, *states = layers.LSTM(4, return_sequences=True, return_state=True)(x)
    x = layers.RNN(layers.GRUCell(2, reset_after=False), return_sequences=True)(x)
    model = kerasish.Model(ids, [layers.GlobalAveragePooling1D()(x), *states])
    concrete = kerasish.export.inference_function(model)
    for shape in (1, 1), (3, 3), (2, 6), (0, 2):
        assert_close(concrete(data := rng.integers(0, 3, shape)), model(data))
