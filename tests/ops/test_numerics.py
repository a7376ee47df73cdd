"""The ops whose results Keras's cannot judge: by their definitions, SciPy, and their laws."""

import numpy as np
import pytest
from scipy import ndimage, stats

import kerasish
from kerasish import ops, random
from tests.support import assert_close, floats, run_python


def test_the_rare_families_load_when_first_used():
    run_python(
        "import sys; from kerasish import Model, layers, ops\n"
        "assert 'kerasish.ops.statistics' not in sys.modules\n"
        "assert ops.nanmax is ops.numpy.nanmax"
    )


def test_eigenvectors_are_only_scaled(backend, rng):
    x = floats(rng, 2, 4, 4)
    for function, matrix in (ops.eig, x), (ops.eigh, x + x.transpose(0, 2, 1)):
        values, vectors = map(np.asarray, function(matrix))
        assert_close(matrix @ vectors, vectors * values[:, None], 1e-4)
        assert_close(np.linalg.norm(vectors, axis=1), np.ones((2, 4)))


@pytest.mark.parametrize(
    "draw, law",
    [
        (lambda **k: random.gamma((4000,), 0.1, **k), stats.gamma(0.1)),
        (lambda **k: random.gamma((4000,), 30.0, **k), stats.gamma(30)),
        (lambda **k: random.beta((4000,), 0.2, 0.3, **k), stats.beta(0.2, 0.3)),
        (lambda **k: random.beta((4000,), 5.0, 1.0, **k), stats.beta(5, 1)),
        (lambda **k: random.binomial((4000,), 10**7, 0.3, **k), stats.binom(10**7, 0.3)),
    ],
)
def test_draws_follow_their_distribution_and_their_seed(backend, draw, law):
    drawn = draw(seed=1, dtype="float64").numpy()
    assert stats.kstest(drawn, law.cdf).pvalue > 0.001
    assert_close(draw(seed=1), drawn)
    assert not np.allclose(draw(), draw())


def test_bad_parameters_of_distributions_are_refused():
    for draw in (
        lambda: random.gamma((2,), -1.0),
        lambda: random.beta((2,), 0.0, 0.0),
        lambda: random.binomial((2,), 3, 1.5),
        lambda: random.binomial((2,), 2.5, 0.5),
    ):
        with pytest.raises(ValueError, match="expected"):
            draw()


def test_derivatives_are_those_of_calculus(rng):
    x, w = floats(rng, 3), floats(rng, 3)
    assert_close(ops.grad(ops.grad(ops.sin))(x), -np.sin(x))
    assert_close(ops.grad(lambda a, b, c: a * b**2, (1, 2))(x, w, w), (2 * x * w, 0 * w))
    y, slope, extra = ops.jvp(lambda a, b: (ops.exp(a) * b, 7), (x, w), (w, x), has_aux=True)
    assert_close([y, slope], [np.exp(x) * w, np.exp(x) * (w * w + x)])
    assert extra == 7 and ops.linalg.jvp is ops.jvp


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_an_associative_scan_keeps_the_order_of_its_operands(backend, rng, size):
    x = floats(rng, size, 2, 2)
    products = [np.linalg.multi_dot([np.eye(2), *x[: i + 1]]) for i in range(size)]
    assert_close(ops.associative_scan(ops.matmul, x), np.stack(products), 1e-4)
    sums = ops.associative_scan(lambda a, b: {"k": a["k"] + b["k"]}, {"k": x.T}, True, -1)
    assert_close(sums["k"], x[::-1].cumsum(0)[::-1].T)


def test_vectorized_functions_broadcast(backend, rng):
    a, b = floats(rng, 2, 1, 3, 4), floats(rng, 5, 4)
    product = ops.vectorize(ops.matmul, signature="(m,n),(n)->(m)")
    assert_close(product(a, b), (a @ b[..., None])[..., 0])
    with pytest.raises(ValueError, match="do not fit"):
        product(a, b.T)
    assert_close(ops.vectorize(lambda x, k: x * len(k), excluded={1})(b, "ab"), 2 * b)
    assert_close(ops.vectorized_map(lambda pair: pair[0] @ pair[1], (b, b)), (b * b).sum(1))


def test_an_elastic_transform_reads_where_smoothed_noise_points(rng):
    image = floats(rng, 9, 8, 1)
    noise = random.normal((1, 9, 8, 2), seed=3).numpy()[0]
    shifts = ndimage.gaussian_filter(noise, 1, mode="constant", radius=3, axes=(0, 1))
    places = np.indices((9, 8)) + 4 * shifts.transpose(2, 0, 1)
    expected = ndimage.map_coordinates(image[..., 0], places, order=1, mode="nearest")
    found = ops.image.elastic_transform(image, 4.0, 1.0, fill_mode="nearest", seed=3)
    assert_close(found[..., 0], expected, 1e-4)


def test_no_imaginary_part_is_dropped_unasked(backend):
    z = ops.array([[1 + 2j, 3j]])
    assert_close(ops.mean(ops.exp(z) / 2), np.exp([1 + 2j, 3j]).mean() / 2)
    for function in ops.var, ops.norm, kerasish.layers.Dense(2), lambda x: ops.cast(x, "float32"):
        with pytest.raises((TypeError, ValueError), match="complex"):
            function(z)


def test_values_at_the_ends_of_their_range(backend):
    huge = np.float32([1e30, -1e30, 2.0**31])
    assert ops.saturate_cast(huge, "int32").tolist() == [2**31 - 1, -(2**31), 2**31 - 1]
    assert ops.saturate_cast(huge, "int64").tolist() == [2**63 - 1, -(2**63), 2**31]
    assert ops.ldexp(np.float32([2.0**-100, 0]), [200, 10**6]).tolist() == [2.0**100, 0]
    assert ops.nanargmax(np.float32([np.nan, -np.inf])) == 1
    values, counts = ops.unique(np.float32([3, np.nan, 1, 3, np.nan]), False, return_counts=True)
    assert_close([values, counts], [np.array([3, np.nan, 1, np.nan]), np.array([2, 1, 1, 1])])
    assert ops.geomspace(1, 1000, 4, dtype="int32").tolist() == [1, 10, 100, 1000]


def test_a_graph_refuses_a_function_whose_weights_it_could_not_train():
    x, dense = kerasish.Input((4, 2)), kerasish.layers.Dense(2)
    assert ops.associative_scan(ops.add, x, axis=1).shape == (None, 4, 2)
    with pytest.raises(TypeError, match="kernel.*layer's `call`"):
        ops.vectorized_map(dense, x)
