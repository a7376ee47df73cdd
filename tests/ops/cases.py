"""Calls of every public op, which `test_every_op.py` makes in Keras and in kerasish."""

from dataclasses import dataclass
from math import inf, nan

import numpy as np

_rng = np.random.default_rng(0)


@dataclass
class Call:
    args: tuple
    kwargs: dict
    # Stands in for Keras where its torch backend departs from its documentation.
    reference: object = None
    has_gradient: bool = True

    def like(self, reference):
        self.reference, self.has_gradient = reference, False
        return self

    def values_only(self):
        self.has_gradient = False
        return self


def call(*args, **kwargs):
    return Call(args, kwargs)


def floats(*shape):
    return _rng.standard_normal(shape).astype("float32")


def fractions(*shape):
    return _rng.uniform(0.05, 0.95, shape).astype("float32")


def ints(*shape, low=0, high=4):
    return _rng.integers(low, high, shape, "int32")


def array(values):
    values = np.array(values)
    return values.astype({"f": "float32", "i": "int32", "b": "bool"}[values.dtype.kind])


def pixels(*shape):
    return _rng.integers(0, 256, shape, "uint8")


v, m, t, p = floats(5), floats(3, 4), floats(2, 3, 4), fractions(3, 4)
n, counts, flags = ints(3, 4, low=-3), ints(3, 4, low=1), ints(3, 4) > 1
odd = array([0.0, -2.5, inf, -inf, nan, 1.5])
image, batch = floats(6, 8, 3), floats(2, 6, 8, 3)
square = floats(2, 3, 3) + 3 * np.eye(3, dtype="float32")
definite = square @ square.transpose(0, 2, 1)
edges = array([-1.0, 0.0, 0.0, 1.0, 2.0])
shears = array([[0.9, 0.3, -2.2, -0.2, 1.1, 1.7, 0, 0], [1.7, -0.4, 9.1, 0.33, 2.1, -8.3, 0, 0]])
CASES: dict[str, list[Call]] = {}


def enrol(names, *calls):
    for name in names.split():
        CASES.setdefault(name, []).extend(calls)


# Elementwise.
enrol(
    "abs absolute negative sign square floor ceil round exp expm1 sin cos tan sinh cosh tanh "
    "arctan erf isnan isinf isfinite logical_not copy array convert_to_tensor sigmoid",
    call(m * 2), call(n),
)  # fmt: skip
enrol("log log1p log2 log10 sqrt rsqrt reciprocal", call(p), call(counts))
enrol("arcsin arccos", call(p))
enrol("isnan isinf isfinite nan_to_num", call(odd).values_only())
enrol("nan_to_num", call(odd, 1.0, 2.0, -3.0), call(n))
enrol("round", call(m, 2).values_only(), call(array([0.5, 1.5, 2.5])))
enrol(
    "add subtract multiply divide maximum minimum equal not_equal less less_equal greater "
    "greater_equal logical_and logical_or logical_xor divide_no_nan",
    call(t, m), call(n, counts), call(m, n), call(m, 2), call(0.5, m), call(n, 2.5),
)  # fmt: skip
enrol("mod floor_divide", call(m, p).values_only(), call(n, counts), call(n, 2))
enrol("power", call(p, m), call(m, 2), call(2.0, m), call(n, counts))
enrol("arctan2", call(t, m), call(n, counts))
enrol(
    "isclose",
    call(m, m + 1e-6 * p), call(m, m + p, 0.1, 0.4), call(odd, odd), call(odd, odd[::-1].copy()),
    call(odd, odd, equal_nan=True), call(n, counts),
)  # fmt: skip
enrol("where", call(flags, m, t), call(flags, m, 0.0), call(flags, n, counts), call(flags))
enrol("clip", call(m, -0.5, 0.5), call(n, -1, 1), call(m, -p, p))
enrol("cast", call(m * 3, "int32"), call(n, "float16"), call(n, "bool"))
enrol("stop_gradient size", call(t))

# Activations.
enrol(
    "relu relu6 leaky_relu elu selu gelu silu softplus log_sigmoid softmax log_softmax", call(t * 5)
)
enrol("leaky_relu elu", call(m, 0.3))
enrol("gelu", call(m, False))
enrol("softmax log_softmax", call(t, 1))
enrol("softmax", call(t, None))

# Reductions.
enrol(
    "sum prod mean max min amax amin var std any all logsumexp median",
    call(t), call(t, 1), call(t, (0, -1), True),
)  # fmt: skip
enrol("sum prod mean var std median any all", call(n, 0))
enrol("sum mean", call(flags))
enrol("max min", call(m, 1, initial=0.5), call(n, 1))
enrol("argmax argmin", call(t), call(n, 1), call(t, -2, True))
enrol("moments", call(t, [0, 1]), call(t, [2], True))
enrol(
    "average", call(t), call(t, 1), call(m, None, p), call(t, 1, fractions(3)), call(n, 0, counts)
)
enrol("count_nonzero", call(n), call(n, 1))
enrol("count_nonzero", call(ints(2, 3, 4), 1).like(lambda *a: array(np.count_nonzero(*a))))
enrol("cumsum cumprod", call(t), call(t, 1), call(n, -1), call(flags, 0), call(n, 0, "float32"))
enrol("cumprod", call(array([2.0, 0.0, 3.0])))
enrol("diff", call(t), call(t, 2, 1), call(n, 0), call(flags))

# Order.
enrol("sort argsort", call(t), call(t, 1), call(n, 0), call(m, None))
enrol("top_k", call(t, 2), call(n, 3), call(v, 5), call(v, 0))
enrol("in_top_k", call(ints(3), m, 2), call(ints(3), n.astype("float32"), 1))
enrol(
    "quantile",
    call(t, 0.3), call(t, [0.0, 0.4, 1.0], 1), call(t, [0.2, 0.7], (0, 2), keepdims=True),
    *(call(t, [0.1, 0.6], -1, how) for how in ("lower", "higher", "midpoint", "nearest")),
)  # fmt: skip
enrol("median", call(array([[1.0, nan, 2.0], [1.0, 3.0, inf]]), 1).like(np.median))
enrol("searchsorted", call(edges, m), call(edges, edges), call(edges, edges, "right"))
enrol("digitize", call(m, edges), call(n, edges))

# Creation.
enrol("zeros ones", call((2, 3)), call((2,), "int32"))
enrol("full", call((2, 3), 1.5), call((2, 5), v).values_only(), call((2,), 3, "int32"))
enrol("zeros_like ones_like", call(m), call(n), call(n, "float32"))
enrol("full_like", call(m, 2.5), call(n, 7))
enrol("arange", call(4), call(2, 9, 3), call(0.0, 1.0, 0.25), call(3, dtype="float32"))
enrol("eye", call(3), call(2, 4, 1), call(3, k=-1, dtype="int32"))
enrol("linspace", call(0, 1, 7), call(-1.0, 2.0, 4, False), call(v, 2 * v, 3), call(2, 5, 1))
enrol(
    "linspace",
    call(v, 2 * v, 3, axis=1).like(np.linspace),
    call(0, 10, 4, dtype="int32").like(np.linspace),
    call(0, 3, 4, False, True).like(lambda *a: tuple(map(array, np.linspace(*a)))),
)
enrol("meshgrid", call(v, floats(3)), call(v, floats(3), floats(2), indexing="ij"))
enrol("meshgrid", call(ints(2), ints(3), ints(4)))
enrol("one_hot", call(counts, 5), call(n, 4), call(counts, 5, 1, "int32"))
enrol("multi_hot", call(counts, 5), call(n, 4), call(ints(3), 6, dtype="int32"))
enrol("multi_hot", call(ints(2, 3, 2), 4), call(counts, 5, 1))

# Shaping.
enrol("reshape", call(t, (2, -1)), call(t, (-1,)))
enrol("ravel transpose squeeze flip", call(t))
enrol("transpose", call(t, (0, 2, 1)))
enrol("swapaxes moveaxis", call(t, 0, -1))
enrol("moveaxis", call(t, (0, 1), (2, 0)))
enrol("expand_dims flip", call(t, 1), call(t, -1), call(t, (0, 2)))
enrol("squeeze", call(t[:, :1], 1))
enrol("broadcast_to", call(m, (2, 3, 4)))
enrol("concatenate stack", call([m, p]), call([m, p, m], -1))
enrol("hstack vstack", call([m, p]), call([v, v]), call([m, n]))
enrol("append", call(m, v), call(m, p, 1))
enrol("split", call(t, 2, -1), call(t, [1, 2], 1))
enrol("unstack", call(t, axis=1), call(t, 4, -1))
enrol(
    "pad",
    call(m, ((1, 2), (0, 1))), call(m, ((1, 2), (0, 1)), constant_values=2.0),
    call(t, ((0, 0), (2, 1), (1, 2)), "reflect"),
    call(t, ((0, 0), (2, 1), (1, 2)), "symmetric").like(np.pad),
)  # fmt: skip
enrol("roll", call(t, 5), call(t, -1, 1), call(t, (1, 6), (1, 2)), call(t, 0, 0))
enrol("tile", call(m, 2), call(m, (2, 1)), call(m, (2, 1, 3)), call(flags, [1, 2]))
enrol("repeat", call(m, 2), call(t, 3, 1), call(t, [1, 0, 2], 1), call(t[:, :1], 3, -2))
enrol("depth_to_space", call(floats(2, 2, 3, 8), 2), call(floats(2, 8, 2, 3), 2, "channels_first"))
enrol("space_to_depth", call(batch, 2), call(floats(2, 3, 4, 6), 2, "channels_first"))
enrol("tril triu", call(m), call(t, 1), call(n, -1), call(flags))
enrol("diag", call(v), call(v, 2), call(ints(3), -1), call(m), call(m, 2), call(m, -1))
enrol("diagonal trace", call(m), call(t, 1, 1, 2), call(t, -1, 2, 1), call(n, 5))

# Indexing.
enrol("get_item", call(t, (slice(None), 1)), call(t, (..., None, slice(1, 3))))
enrol("take", call(t, n).like(np.take), call(t, ints(2, 2, high=3), 1), call(t, -1, 2))
enrol("take", call(m, ints(2, 5, high=3), 0), call(n, -1, 0))
enrol("take_along_axis", call(m, ints(3, 2), 1), call(t, ints(2, 1, 1), -1), call(m, ints(5)))
enrol("nonzero", call(n), call(ints(6, high=2)))
enrol("slice", call(t, (0, 1, 1), (2, 2, 3)))
enrol("slice", call(t, (0, 1, 1), (-1, 1, -1)).like(lambda x, *_: x[:, 1:2, 1:]))
enrol("slice_update", call(t, (0, 1, 2), floats(2, 2, 1)), call(flags, [1, 0], ~flags[:1]))
places = array([[0, 1], [1, 2], [0, 1]])
enrol("scatter", call(places, floats(3), (2, 4)), call(places, m, (2, 3, 4)))
enrol("scatter_update", call(m, places[:2], floats(2)), call(t, places, m, "add"))
enrol("scatter_update", *(call(t, places, m, r).values_only() for r in (None, "mul", "max", "min")))
enrol(
    "segment_sum segment_max",
    call(m, array([0, 2, 0])), call(v, array([1, -1, 1, 7, 0]), 2), call(n, array([0, 0, 1])),
)  # fmt: skip
enrol("bincount", call(ints(9)), call(ints(5), v).values_only(), call(counts, minlength=6))

# Products and linear algebra.
enrol("matmul dot", call(t, m.T.copy()), call(m, floats(4)), call(v, v), call(n, counts.T.copy()))
enrol("dot", call(t, floats(3, 4, 2)), call(m, 2.0))
enrol("matmul", call(n.astype("int8") * 30, counts.T.astype("int8") * 30))
enrol("outer", call(v, m), call(ints(2), ints(3)))
enrol("tensordot", call(t, m), call(t, m, ([1], [0])), call(v, m, 0), call(t, m.T.copy(), 1))
enrol("tensordot", call(t, m, ([2, 1], [-1, 0])))
enrol("einsum", call("bij,ij->bj", t, m), call("...j,kj", t, m))
enrol("linear", call(t, m.T.copy(), floats(3)).like(lambda x, w, b: x @ w + b))
enrol(
    "norm linalg.norm",
    call(t), call(n), call(t, axis=1, keepdims=True), call(np.zeros(3, "float32")),
    *(call(t, order, -1) for order in (0, 1, 2, 3, -1, inf, -inf)),
    *(call(t, order, (2, 1), True) for order in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)),
)  # fmt: skip
enrol("linalg.det linalg.inv", call(square))
enrol("linalg.cholesky", call(definite), call(definite, True))
enrol("linalg.solve", call(square, t), call(square[0], floats(3)), call(square, floats(2, 3)))
enrol("linalg.qr", call(t), call(m.T.copy(), "complete").values_only())
enrol("linalg.svd", call(t, compute_uv=False))

# Normalisation and losses.
enrol("normalize", call(t), call(t, 1, 1), call(t, (1, 2)), call(t, 0, 3), call(m * 0, epsilon=0.1))
enrol(
    "batch_normalization",
    call(t, floats(4), fractions(4), -1),
    call(t, floats(3), fractions(3), 1, floats(3), floats(3), 0.1),
)
enrol(
    "layer_normalization",
    call(t), call(t, floats(4), floats(4)), call(t, floats(3), axis=1, epsilon=0.1),
    call(t, m, p, [1, 2]),
)  # fmt: skip
enrol("binary_crossentropy categorical_crossentropy", call(fractions(3, 4), p), call(p, m, True))
enrol("categorical_crossentropy", call(fractions(2, 3, 4), t, True, 1))
enrol(
    "sparse_categorical_crossentropy",
    call(ints(3), p), call(ints(2, 3, 1), t, True), call(ints(2, 4, high=3), t, True, 1),
)  # fmt: skip
frames, spoken = floats(3, 7, 5), array([[1, 1, 2], [3, 2, 0], [0, 0, 0]])
enrol(
    "ctc_loss",
    call(spoken, frames, array([3, 2, 0]), array([7, 4, 5])),
    call(spoken, frames, array([3, 3, 3]), array([4, 7, 5]), 4),
    call(spoken, frames, array([3, 3, 3]), array([7, 7, 7])).values_only(),
    call(spoken, frames, array([3, 2, 1]), array([3, 1, 5]), 4).values_only(),
)
enrol(
    "ctc_decode",
    call(frames, array([7, 4, 0])).values_only(),
    call(frames, array([7, 7, 5]), merge_repeated=False, mask_index=4).values_only(),
    call(frames, array([7, 4, 5]), "beam_search", 8, 2).values_only(),
)

# Images.
enrol(
    "image.resize",
    *(
        call(batch, size, interpolation, antialias)
        for size in ((4, 3), (9, 13))
        for interpolation in ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
        for antialias in (False, True)
        if antialias or interpolation != "bicubic"  # Torch has another cubic: see test_image.py.
    ),
    call(image, (3, 7), crop_to_aspect_ratio=True),
    call(image, (7, 3), crop_to_aspect_ratio=True),
    call(batch, (7, 3), pad_to_aspect_ratio=True, fill_value=2.0),
    call(batch, (3, 9), pad_to_aspect_ratio=True),
    call(batch, (5, 5), data_format="channels_first"),
    call(pixels(5, 5, 1), (7, 9), "lanczos3"),
    call(pixels(5, 5, 1), (7, 9), "nearest"),
)
enrol(
    "image.affine_transform",
    *(
        call(batch, shears + array([0.013] * 6 + [0, 0]), how, fill_mode, 0.5).values_only()
        for how in ("nearest", "bilinear")
        for fill_mode in ("constant", "nearest", "wrap", "reflect", "mirror")
    ),
    call(image, shears[0], data_format="channels_first").values_only(),
    call(pixels(5, 5, 2), shears[0] * 1.013),
)
enrol(
    "image.extract_patches",
    call(batch, 2), call(image, (3, 2), (2, 1)), call(batch, 3, 2, padding="same"),
    call(batch, 2, 1, 2), call(batch, (2, 3), data_format="channels_first"),
    call(floats(2, 4, 5, 4, 2), (2, 2, 3), 1),
)  # fmt: skip
enrol("image.pad_images image.crop_images", call(batch, 1, 2, 0, 1), call(image, 1, 0, 2, 1))
enrol("image.pad_images", call(batch, 1, None, None, 2, 9, 12, "channels_first"))
enrol("image.crop_images", call(batch, None, 2, 1, None, 3, 4))
enrol("image.rgb_to_grayscale", call(batch), call(pixels(4, 4, 3)), call(image[..., :1]))
enrol("image.rgb_to_grayscale", call(floats(2, 3, 4, 5), "channels_first"))

enrol("image.rgb_to_hsv image.hsv_to_rgb", call(fractions(2, 4, 4, 3)))
enrol("image.rgb_to_hsv", call(fractions(3, 4, 4).round(0), "channels_first").values_only())
enrol("image.gaussian_blur", call(batch), call(image, (4, 3), (0.7, 2.0), "channels_first"))
enrol("image.sobel_edges", call(batch), call(batch, "channels_first"))
enrol("image.ssim", call(batch, batch * 0.5 + 0.1, 2.0, 3), call(image, batch[0], filter_size=5))
enrol("image.extract_patches_3d", call(floats(4, 5, 4, 2), 2))
enrol(
    "image.reconstruct_patches",
    call(floats(2, 3, 2, 8), 2), call(floats(3, 2, 18), 3, (5, 4), 2, "same"),
    call(floats(2, 2, 2, 8), (2, 2, 2), strides=1, reduction="sum"),
)  # fmt: skip
enrol(
    "image.map_coordinates",
    call(m, floats(2, 5) * 3, 0, "reflect").values_only(),
    call(t, floats(3, 2, 2) + 1, 1, fill_value=2.0),
)
corners = array([[0.0, 0], [0, 5], [7, 0], [7, 5]])
enrol("image.perspective_transform", call(batch, corners, corners + floats(4, 2)).values_only())
enrol(
    "image.scale_and_translate",
    *(
        call(image, (9, 4, 3), array([1.3, 0.61]), array([0.3, -0.2]), (0, 1), how, how != "cubic")
        for how in ("linear", "cubic", "lanczos3")
    ),
)

# Special functions and bits.
enrol("arcsinh erfc exp2 i0 sinc trunc cbrt fabs deg2rad rad2deg signbit", call(m * 2))
enrol("arctanh erfinv lgamma", call(p))
enrol("arccosh", call(p + 1), call(counts))
enrol("isposinf isneginf", call(odd))
enrol("copysign hypot logaddexp logaddexp2 fmax fmin true_divide", call(t, m), call(n, counts))
enrol("fmax fmin", call(odd, odd[::-1].copy()).values_only())
enrol("nextafter fmod heaviside", call(m * flags, p).values_only())
enrol("gammainc", call(p * 9, abs(m) * 9).values_only())
enrol("float_power", call(p, m), call(counts, n))
enrol("ldexp", call(m, abs(n)).values_only())
enrol("allclose", call(m, m + 1e-7), call(m, p), call(odd, odd, equal_nan=True))
enrol("gcd lcm fmod bitwise_and bitwise_or bitwise_xor", call(n * 6, counts * 2))
enrol("left_shift right_shift bitwise_left_shift bitwise_right_shift", call(n, counts), call(n, 2))
enrol("bitwise_not bitwise_invert", call(n), call(flags))
enrol("saturate_cast", call(m * 300, "uint8"), call(n * 100, "int8"), call(m * 1e5, "float16"))
enrol("view", call(n, "uint8"), call(m, "int32"), call(pixels(2, 4), "int16"))
waves = (m + 1j * p).astype("complex64")
enrol("real imag conj conjugate angle isreal view_as_real", call(waves).values_only())
enrol("real angle", call(m).values_only())
enrol("polar", call(p, m).values_only())
enrol("view_as_complex", call(floats(3, 2)).values_only())
enrol(
    "celu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh soft_shrink softsign swish "
    "sparse_plus sparse_sigmoid squareplus tanh_shrink",
    call(t * 2),
)
enrol("threshold", call(m, 0.2, -1.0))
enrol("sparsemax", call(m * 3), call(t, 1))

# Statistics.
gaps = np.where(array([[0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]]), nan, m).astype("float32")
enrol(
    "nansum nanprod nanmax nanmin nanmean nanvar nanstd nanmedian nanargmax nanargmin",
    call(gaps, 1, True).values_only(), call(t, 1),
)  # fmt: skip
enrol("nancumsum nancumprod", call(gaps, 1))
enrol("nanquantile", call(gaps, [0.2, 0.9], 1).values_only())
enrol("percentile nanpercentile", call(t, [25.0, 60.0], -1))
enrol("ptp cov corrcoef", call(m))
enrol("histogram", call(floats(30), 4).values_only(), call(edges, 3, (-1, 2)).values_only())
enrol("trapezoid", call(t), call(m, dx=0.5, axis=0).values_only())
enrol("cdist", call(t, floats(5, 4)))
enrol("psnr", call(m, p, 2.0))
enrol("isin", call(n, ints(3)), call(odd, odd[2:5], invert=True))
enrol("unique", call(n), call(ints(9), *[True] * 4), call(n % 2, axis=1, size=6, fill_value=7))
enrol("argpartition", call(array([5, 1, 4, 2]), 2))
enrol("segment_min segment_prod", call(m, array([0, 2, 0])))

# Signals.
enrol("fft fft2 ifft2 irfft", call((m, p)))
enrol("rfft", call(t), call(m, 7))
enrol("extract_sequences", call(t, 2, 2))
enrol("bartlett blackman hamming hanning", call(6), call(1))
enrol("kaiser", call(5, 3.0))
enrol("stft", call(floats(2, 20), 6, 3, 8), call(floats(20), 5, 2, 5, "hamming", False))
spectra = floats(2, 6, 5), floats(2, 6, 5)
enrol("istft", call(spectra, 8, 2, 8), call(spectra, 6, 3, 8, 12, "hamming", False))
enrol("correlate", call(v, floats(3)), call(v, floats(2), "full"))
enrol("correlate", call(floats(2), v, "same").like(np.correlate))

# The rarer arrangements and products.
enrol("identity tri", call(3))
enrol("tri", call(3, 4, -1, "int32"))
enrol("empty", call((2,)).like(lambda shape: np.zeros(shape, "float32")))
enrol("empty_like", call(n).like(np.zeros_like))
enrol("diagflat fliplr flipud rot90", call(m))
enrol("rot90", call(t, -1, (2, 0)))
enrol("vander", call(v).values_only(), call(ints(3), 4, True))
enrol("logspace geomspace", call(0.5, 2.0, 4), call(1.0, 2.0, 3, False))
enrol("array_split", call(t, 3, -1))
enrol("hsplit vsplit dsplit", call(floats(2, 4, 2), 2), call(t, [1]))
enrol("column_stack dstack", call([v, v]), call([m, p]))
enrol("select", call([flags, m > 0], [m, p], 2.0))
enrol("unravel_index", call(counts, (2, 2)))
enrol("rearrange", call(t, "b h (c d) -> (b d) c h", c=2, d=2))
enrol("inner kron", call(t, m))
enrol("vdot", call(v, floats(5)))
enrol("cross", call(floats(4, 3), floats(4, 3)), call(m, p, axis=0))
enrol("cross", call(floats(2, 4), m, 0, 0, 0).like(
    lambda a, b, *_: np.cross(np.pad(a, [(0, 1), (0, 0)]), b, axis=0)
))  # fmt: skip
enrol("unfold", call(batch, (3, 2), (2, 1), 1, 2))
enrol("fold", call(floats(2, 12, 6), (6, 4), (3, 2), (2, 1), 1, 2))
enrol("adaptive_max_pool adaptive_average_pool", call(batch, (4, 2)), call(t, 3, "channels_first"))
enrol("rms_normalization", call(t), call(t, m, [1, 2], 0.1))
enrol("det inv slogdet cholesky logdet", call(definite))
enrol("cholesky_inverse linalg.cholesky_inverse", call(square).values_only())
enrol("solve solve_triangular linalg.solve_triangular", call(square, t))
enrol("solve_triangular", call(square[0], floats(3), True))
enrol("qr pinv linalg.pinv matrix_rank linalg.matrix_rank", call(t))
enrol("lu_factor linalg.lu_factor", call(t).values_only())
enrol("svd", call(t, compute_uv=False))
enrol("lstsq linalg.lstsq", call(m.T.copy(), floats(4, 2)), call(m, floats(3), 1e-3))
enrol("matrix_power linalg.matrix_power", *(call(square / 3, i) for i in (0, 5, -2)))

# Where the other public ops are tested.
ELSEWHERE = {
    "test_convolution.py": (
        "average_pool conv conv_transpose depthwise_conv max_pool separable_conv"
    ),
    "../layers/test_attention.py": "dot_product_attention",
    "test_loops.py": "fori_loop map scan switch while_loop",
    "test_defined.py": "custom_gradient define_op",
    "test_numerics.py": (
        "associative_scan eig eigh grad image.elastic_transform jvp linalg.eig vectorize "
        "vectorized_map"
    ),
    "test_rules.py": "cond convert_to_numpy dtype is_tensor linalg.eigh ndim shape",
}
