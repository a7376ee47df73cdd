"""Functions of TensorFlow's, with their arguments, that between them use the graph operations."""

import numpy as np


def cases(tf, floats):
    raw, nn, m, text = tf.raw_ops, tf.nn, tf.math, tf.strings
    x, y, image, volume = floats(3, 4), floats(3, 4), floats(2, 7, 6, 4), floats(1, 4, 5, 4, 2)
    i, j = np.int32([[7, -7, 0, 3], [-5, 2, 9, 4]]), np.int32([2, 2, -3, -2])
    words = np.array([" A b,  c", "Éa", "", "b"], object)
    unary = (
        "abs acos asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor is_finite is_inf "
    )
    unary += "is_nan lgamma log log1p negative reciprocal rint round rsqrt sigmoid sign sin sinh "
    unary += "softplus sqrt square tan tanh"
    binary = "add subtract multiply maximum minimum floordiv floormod squared_difference equal "
    binary += "not_equal less less_equal greater greater_equal"
    reductions = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod
    explicit = [[0, 0], [1, 2], [0, 1], [0, 0]]

    def bags(table, ids):
        parts, kinds = [table[:2], table[2:]], ("sum", "mean", "sqrtn")
        return [nn.safe_embedding_lookup_sparse(parts, ids, combiner=kind) for kind in kinds]

    return {
        "unary": (lambda x: [getattr(m, f)(x) for f in unary.split()], abs(np.tanh(x))),
        "activations": (
            lambda x: [f(x * 4) for f in (nn.relu6, nn.selu, nn.softsign, nn.log_softmax, nn.gelu)],
            x,
        ),
        "binary": (lambda x, y: [getattr(m, f)(x, y) for f in binary.split()], x, y),
        "integers": (
            lambda i, j: [
                *(getattr(m, f)(i, j) for f in binary.split()),
                *(raw.Div(x=i, y=j), raw.TruncateMod(x=i, y=j), i / j, i**2, tf.cumsum(i, 1)),
                *(f(i, 1) for f in (*reductions, tf.argmax, tf.argmin)),
                *(tf.one_hot(j, 3, axis=0), tf.one_hot(i, 4, 5, -1), tf.where(i > 0), abs(i)),
                tf.bitcast(i, tf.uint8),
                m.bincount(abs(i)),
                m.bincount(abs(i), axis=-1, maxlength=5, binary_output=True),
                tf.range(j[2], j[0], 2),
            ],
            i,
            j,
        ),
        "arithmetic": (
            lambda x, y: [
                *(f(x, 0, True) for f in reductions),
                *(m.atan2(x, y), m.divide_no_nan(x, tf.round(y)), m.multiply_no_nan(x, y)),
                *(tf.add_n([x, y]), tf.matmul(x, y, True), tf.einsum("ab,cb->ac", x, y)),
                *(tf.cumsum(x, 1, True, True), m.cumprod(x), *m.top_k(x, 2), abs(x) ** y),
                *(tf.clip_by_value(x, -0.5, 0.5), tf.cast(x * 3, tf.int64), raw.Rank(input=x)),
                raw.Select(condition=x[:, 0] > 0, x=x, y=y),
                raw.Bucketize(input=x, boundaries=[-0.5, 0.5]),
                tf.debugging.check_numerics(tf.linalg.band_part(x, 0, 1), ""),
                tf.switch_case(tf.size(x) % 5, [lambda: x, lambda: y, lambda: x * y]),
            ],
            x,
            y,
        ),
        "moving": (
            lambda x: [
                *(x[::-1, 1:-1:2, None, ..., -1], tf.slice(x, [0, 1, 1, 0], [1, -1, 2, 3])),
                *(*tf.split(x, [1, -1], 2), *tf.split(x, 2, -1), *tf.unstack(x, axis=0)),
                *(tf.tile(x, [1, 2, 1, 1]), tf.reverse(x, [1]), tf.roll(x, 2, 1)),
                *(tf.pad(x, explicit, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
                *(tf.pad(x, explicit, constant_values=2), tf.gather_nd(x, [[1, 2], [0, 3]])),
                tf.gather(x, [[1, 2], [0, 3]], axis=2, batch_dims=1),
                tf.reverse_sequence(x, [3, 5], 2),
                tf.scatter_nd([[1], [3]], x, [4, 7, 6, 4]),
                tf.tensor_scatter_nd_update(x, [[1]], x[:1]),
                tf.tensor_scatter_nd_add(x, [[1]], x[:1]),
                m.unsorted_segment_sum(x, [2, 2], 3),
                nn.space_to_depth(nn.depth_to_space(x, 2), 2),
            ],
            image,
        ),
        "windows": (
            lambda x, k: [
                *(nn.conv2d(x, k, 2, padding) for padding in ("SAME", "VALID", explicit)),
                nn.conv2d(x, k, 1, "SAME", dilations=2),
                nn.atrous_conv2d(x, k, 2, "SAME"),
                nn.depthwise_conv2d(x, k, [1, 2, 2, 1], "SAME"),
                nn.conv2d_transpose(x, k, [2, 13, 12, 4], 2, "SAME"),
                nn.conv2d_transpose(x, k, [2, 16, 13, 4], 2, "VALID"),
                nn.conv2d_transpose(x, k, [2, 28, 22, 4], 4, "SAME"),
                *(f(x, 3, 2, "SAME") for f in (nn.max_pool2d, nn.avg_pool2d)),
                nn.max_pool2d(x, 3, 2, explicit),
                nn.local_response_normalization(x, 1, 2.0, 0.5, 0.75),
                *tf.compat.v1.nn.fused_batch_norm(x, k[0, 0, 0], k[0, 0, 1]),
                *(tf.image.resize(x, (9, 4), method) for method in ("bilinear", "nearest")),
                tf.compat.v1.image.resize_bilinear(x, (9, 4), align_corners=True),
            ],
            image,
            floats(3, 2, 4, 4),
        ),
        "volumes": (
            lambda x, k: [
                nn.conv3d(x, k, [1, 2, 1, 2, 1], "SAME"),
                nn.conv3d_transpose(x, k, [1, 8, 9, 8, 2], 2, "SAME"),
                *(f(x, 2, 2, "SAME") for f in (nn.max_pool3d, nn.avg_pool3d)),
            ],
            volume,
            floats(2, 3, 2, 2, 2),
        ),
        "spectra": (
            lambda x: [
                *(f(tf.signal.rfft(x, [6])) for f in (tf.abs, m.angle, m.real, m.imag)),
                tf.signal.irfft(tf.cast(x, tf.complex64) * tf.exp(1j * tf.cast(x, tf.complex64))),
                tf.abs(tf.signal.stft(tf.reshape(x, [-1]), 4, 2)),
            ],
            x,
        ),
        "features": (
            lambda s, x, j: [
                *(text.ngrams(text.split(s), [1, 2], "_", pad).values for pad in (None, "#")),
                text.ngrams(text.split(s), 3, preserve_short_sequences=True).row_splits,
                *(tf.sparse.to_dense(tf.compat.v1.string_split(s, by)) for by in (" ,", "b")),
                *(*tf.unique_with_counts(j), *tf.unique(s), m.segment_mean(x, [0, 0, 2])),
                *bags(x, tf.sparse.reshape(tf.sparse.from_dense([2, 1, 0, 0, 0, 2]), [-1, 2])),
            ],
            words,
            x,
            j,
        ),
        "patches_and_matrices": (
            lambda x, a: [
                tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
                tf.image.crop_and_resize(x, [[0.1, 0, 0.8, 1.2]], [1], [3, 4], "bilinear", 2),
                *(tf.linalg.inv(a, True), tf.linalg.det(a), tf.linalg.solve(a, a[:, :1], True)),
                tf.linalg.cholesky(a @ tf.transpose(a)),
                tf.searchsorted(tf.sort(a), a),
            ],
            image,
            x[:, :3] + 4 * np.eye(3, dtype="float32"),
        ),
        "strings": (
            lambda s, i: [
                *(text.lower(s), text.upper(s, "utf-8"), text.strip(s), text.join([s, "x"], "-")),
                text.regex_replace(s, r"([[:punct:]])\s+", r" \1\0"),
                *(text.split(s, by).to_tensor("-", shape=[None, 2]) for by in (None, ",")),
                *(text.to_hash_bucket_fast(s, 99), text.to_hash_bucket_strong(s, 99, [1, 2])),
                *(tf.as_string(i), tf.where(s == "b", "c", s), tf.concat([s[1:], [s[0]]], 0)),
            ],
            words,
            i,
        ),
    }
