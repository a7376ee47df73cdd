"""Scenarios for `scenarios.py` in which users' code runs, so that each divided step is watched."""

from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import kerasish as ks
from kerasish import callbacks, layers, losses, ops, optimizers


def trained(model, shape=(4,), optimizer=None, rows=16, **options):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, *shape)).astype("f"), rng.uniform(size=(rows, 1)).astype("f")
    model.compile(optimizer or optimizers.SGD(0.05, momentum=0.5), "mse", metrics=["mae"])
    history = model.fit(x, y, batch_size=8, epochs=2, verbose=0, **options).history
    return {"history": history, "w": model.get_weights(), "test": model.evaluate(x, y, verbose=0)}


class Around(ks.Model):
    """Calls `middle(self, x)` between two Dense layers, which only the first step builds."""

    def __init__(self, middle, *parts):
        super().__init__()
        self.first, self.last = layers.Dense(4, "tanh"), layers.Dense(1)
        self.middle, self.parts, self.steps = middle, list(parts), 0
        self.factor = ks.Variable(0.0, trainable=False)

    def call(self, x, training=False):
        self.steps += bool(training)
        y = self.middle(self, self.first(x))
        return self.last(ops.reshape(y, (len(y), -1)))


def around(middle, parts=tuple, **options):
    return trained(Around(middle, *parts()), **options)


def through(model, x):
    for part in model.parts:
        x = part(x)
    return x


def penalized(penalty):
    def middle(model, x):
        model.add_loss(0.1 * penalty(x))
        return x

    return partial(around, middle)


def changed(function):
    return partial(around, lambda model, x: function(x))


def stacked(parts, shape):
    return partial(around, through, parts, shape=shape)


def annealed_sum():
    def middle(model, x):
        model.add_loss(model.factor * ops.sum(x * x))
        return x

    model = Around(middle)
    hook = callbacks.LambdaCallback(on_epoch_end=lambda *_: model.factor.assign(0.1))
    return trained(model, callbacks=[hook])


def late_branch():
    def middle(model, x):
        x = x * (1 + 0.1 * model.steps)
        return model.parts[0](x - ops.mean(x, 0)) if model.steps > 2 else x

    model = Around(middle, layers.Dropout(0.5, seed=1))
    return trained(model), model.steps


def written_in_place(x):
    y = torch.zeros(len(x), 6)
    y[:, 1:5] = x
    y[:, 0] = 1
    return y


def first_row_zeroed(x):
    y = x.clone()
    y[0] = 0
    return y


def kept_for_the_next_step(model, x):
    before, model.before = getattr(model, "before", 0), ops.mean(ops.stop_gradient(x), 0)
    return x + before


@ks.ops.custom_gradient
def clipped_backward(x):
    return x * 1, lambda upstream: ops.clip(upstream, -0.02, 0.02)


def masked_sequences(model, x):
    ids = ops.cast(x > 0, "int32") + ops.cast(x > 0.5, "int32")
    return through(model, ids) + x[:, :2]


def self_attention(model, x):
    return model.parts[1](x + model.parts[0](x, x, use_causal_mask=True))


def common_ops(x):
    ids = ops.argmax(x, -1)
    picked = ops.take_along_axis(x, ids[:, None], 1) + ops.one_hot(ids, 4) * ops.log_softmax(x)
    spread = ops.std(x, 1, keepdims=True) + ops.norm(x, axis=1, keepdims=True)
    pairs = ops.einsum("bi,bj->bij", x, ops.clip(x, -0.5, 0.5))
    tokens = ops.tile(ops.ones((1, 4)), (len(x), 1)) + ops.pad(x[:, 1:], [(0, 0), (1, 0)])
    return picked / spread + ops.logsumexp(ops.tril(pairs), -1) + ops.where(x > 0, tokens, 0)


def labels_inside_call(x):
    labels = ops.cast(x[:, 0] > 0, "int32")
    scores = ops.softmax(x)
    by_class = losses.SparseCategoricalCrossentropy()(labels, scores)
    return by_class + ops.mean(losses.binary_crossentropy(ops.ones_like(x), ops.sigmoid(x)))


class Stepping(ks.Sequential):
    """Runs `step(self, x, y)`, which gives a loss."""

    def __init__(self, step):
        stack = [layers.Conv1D(3, 2, activation="tanh"), layers.Flatten(), layers.Dense(1)]
        super().__init__([ks.Input((3, 2)), *stack])
        self.step, self.steps = step, 0
        self.adam = torch.optim.Adam([weight.value for weight in self.weights], 0.01)

    def train_step(self, batch):
        self.steps += 1
        return {"loss": self.step(self, *batch)}


def stepping(step):
    return lambda: trained(Stepping(step), (3, 2), optimizers.Adam(0.01))


def descend(model, loss_of):
    with ks.GradientTape() as tape:
        loss = loss_of()
    model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
    return loss


def gradient_penalty(model, x, y):
    def loss():
        with ks.GradientTape() as inner:
            inner.watch(x)
            scores = model(x)
        norms = ops.sqrt(ops.sum(ops.square(inner.gradient(scores, x)), (1, 2)))
        return ops.mean(scores * y) + ops.mean(ops.square(norms - 1))

    return descend(model, loss)


def by_torch(model, x, y, clips=False):
    scores = torch.cat([model(x), y], 1)
    loss = functional.cross_entropy(scores, (y[:, 0] > 0.5).long())
    loss = loss + functional.mse_loss(model(x), y)
    loss = loss + functional.binary_cross_entropy_with_logits(model(x), y)
    model.adam.zero_grad()
    loss.backward()
    if clips:
        nn.utils.clip_grad_norm_([weight.value for weight in model.weights], 0.01)
    model.adam.step()
    return loss.item()


def ignored_labels(model, x, y):
    labels = torch.where(y[:, 0] > 0.5, 1, -100)
    return descend(model, lambda: functional.cross_entropy(torch.cat([model(x), y], 1), labels))


def accumulated(model, x, y):
    loss = ops.mean(ops.square(model(x) - y))
    loss.backward()
    if model.steps % 2 == 0:
        model.adam.step()
        model.adam.zero_grad()
    return loss


def sum_after_updates(model, x, y):
    by_torch(model, x, y)
    descend(model, lambda: ops.mean(ops.square(model(x) - y)))
    reduce = ops.sum if model.steps > 2 else ops.mean
    model.weights[-1].assign_add([0.01])
    return descend(model, lambda: reduce(ops.abs(model(x))))


def sum_after_the_first_updates(model, x, y):
    model.steps += 2
    return sum_after_updates(model, x, y)


def branch_on_the_loss(model, x, y):
    loss = descend(model, lambda: ops.mean(ops.square(model(x) - y)))
    return loss * 2 if float(loss) > 0.5 else loss


def loss_that_reaches_for_rows():
    model = Around(lambda model, x: hidden.append(x) or x)
    x, hidden = np.random.default_rng(0).normal(size=(8, 4)), []
    model.compile("sgd", lambda a, b: ops.square(a - b) + ops.sum(hidden[-1]))
    return model.fit(x, x[:, :1], epochs=2, verbose=0).history, model.get_weights()


def many_metrics():
    rng, model = np.random.default_rng(0), Around(lambda model, x: x)
    model.compile("sgd", "mse", metrics=[ks.metrics.R2Score(), "mae"])
    return model.fit(rng.normal(size=(8, 4)), rng.normal(size=(8, 1)), epochs=2, verbose=0).history


def functional_model(middle):
    inputs = ks.Input((4,))
    return trained(ks.Model(inputs, layers.Dense(1)(middle(layers.Dense(4)(inputs)))))


DIVIDED = {
    "a_sum_over_the_number_of_rows": penalized(lambda x: 0.5 * ops.sum(x * x) / x.shape[0]),
    "a_mean_of_sums": penalized(lambda x: ops.mean(ops.sum(ops.exp(x) - x, 1))),
    "a_mean_over_rows_first": penalized(lambda x: ops.sum(ops.mean(x * x, 0))),
    "a_loss_inside_call": penalized(lambda x: losses.Huber()(ops.ones_like(x), x)),
    "metrics_of_several_variables": many_metrics,
    "recomputed_layers": partial(
        around,
        lambda model, x: checkpoint(model.parts[0], x, use_reentrant=False),
        lambda: [layers.Dense(3, "tanh")],
    ),
    "crossentropies": penalized(labels_inside_call),
    "transposed_rows": changed(lambda x: ops.transpose(ops.cumsum(ops.transpose(x), 0))),
    "work_along_other_axes": changed(
        lambda x: ops.sort(ops.softmax(ops.roll(x, 1, 1)), 1) + ops.max(x, 1, keepdims=True)
    ),
    "two_batches_joined": changed(lambda x: ops.split(ops.concatenate([x, x * x]) * 2, 2)[1]),
    "columns_written_in_place": changed(written_in_place),
    "picked_columns": changed(lambda x: ops.take(x, [2, 0], 1) * x[:, [1, 1]]),
    "convolutions": stacked(
        lambda: (
            layers.Conv2D(4, 3, padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.Conv2DTranspose(2, 2),
            layers.UpSampling2D(),
            layers.GroupNormalization(2),
            layers.ZeroPadding2D(),
            layers.SeparableConv2D(2, 2, activation="gelu"),
            layers.AveragePooling2D(),
            layers.GlobalAveragePooling2D(),
        ),
        (4, 4, 1),
    ),
    "recurrences": stacked(
        lambda: (layers.Bidirectional(layers.LSTM(2, return_sequences=True)), layers.GRU(2)), (3, 2)
    ),
    "masked_sequences": partial(
        around, masked_sequences, lambda: (layers.Embedding(3, 2, mask_zero=True), layers.LSTM(2))
    ),
    "attention": partial(
        around,
        self_attention,
        lambda: (layers.MultiHeadAttention(2, 2), layers.LayerNormalization()),
        shape=(3, 2),
    ),
    "torchs_transformer": stacked(
        lambda: [nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True)], (3, 2)
    ),
    "common_ops": changed(common_ops),
    "other_layers": stacked(
        lambda: (
            layers.TimeDistributed(layers.Dense(4, "softplus")),
            layers.SimpleRNN(4, return_sequences=True),
            layers.PReLU(),
            layers.RMSNormalization(),
            layers.Conv1D(2, 2, padding="causal", activation="elu"),
            layers.UnitNormalization(),
            nn.InstanceNorm1d(3, 1.0),
            layers.GlobalMaxPooling1D(),
        ),
        (3, 2),
    ),
    "a_gradient_penalty": stepping(gradient_penalty),
    "torchs_losses_and_a_logged_item": stepping(by_torch),
    "gradients_kept_for_the_next_step": stepping(accumulated),
    "a_branch_on_the_loss": stepping(branch_on_the_loss),
}
UNDIVIDED = {
    "a_sum_that_starts_at_0": annealed_sum,
    "a_late_branch": late_branch,
    "a_tiny_sum": penalized(lambda x: ops.mean(x) + 1e-4 * ops.sum(x * x)),
    "a_mean_times_the_number_of_rows": penalized(lambda x: ops.mean(x * x) * len(x)),
    "a_mean_over_the_number_of_rows": penalized(lambda x: ops.mean(x * x) / len(x)),
    "a_sum_over_a_constant": penalized(lambda x: ops.sum(x * x) / 4),
    "a_squared_mean": penalized(lambda x: ops.square(ops.mean(x))),
    "a_maximum": penalized(ops.max),
    "a_ratio_of_sums": penalized(lambda x: ops.sum(x * x) / ops.sum(ops.abs(x))),
    "pairs_of_rows": penalized(lambda x: ops.mean(x @ ops.transpose(x))),
    "rows_over_their_number": changed(lambda x: x / x.shape[0]),
    "a_branch_on_the_number_of_rows": changed(lambda x: x * 2 if x.shape[0] == 8 else x),
    "a_bound_on_the_number_of_rows": changed(lambda x: x * min(ops.shape(x)[0], 6)),
    "a_rounded_number_of_rows": changed(lambda x: x + x.size(0) // 6),
    "a_histogram": changed(
        lambda x: x + torch.zeros(2).index_put([(x[:, 0] > 0).long()], torch.tensor(0.1), True)[0]
    ),
    "flipped_rows": changed(lambda x: ops.flip(x, 0)),
    "a_softmax_over_rows": changed(lambda x: ops.softmax(x, 0)),
    "shifted_rows": changed(lambda x: ops.concatenate([x[1:], x[:1]])),
    "the_first_row": changed(lambda x: x - x[0]),
    "a_row_written_in_place": changed(first_row_zeroed),
    "a_reshape_across_rows": changed(lambda x: ops.transpose(ops.reshape(x, (4, -1)))),
    "the_places_of_rows": changed(lambda x: x * ops.arange(len(x), dtype="float32")[:, None]),
    "a_fixed_seed": changed(lambda x: x + ks.random.normal(x.shape, seed=1)),
    "a_branch_on_rows": changed(lambda x: x * 2 if ops.any(x > 0.9) else x),
    "rows_read_by_numpy": changed(lambda x: x - float(np.mean(ops.convert_to_numpy(x)))),
    "a_count_by_a_shape": changed(lambda x: x * len(x[x > 0])),
    "a_draw_by_torch_for_all_rows": changed(lambda x: x * torch.rand(4)),
    "a_gradient_clipped_on_its_way": changed(clipped_backward),
    "a_mean_kept_on_an_attribute": partial(around, kept_for_the_next_step),
    "gradients_clipped_by_torch": stepping(partial(by_torch, clips=True)),
    "labels_that_torch_ignores": stepping(ignored_labels),
    "a_late_sum_after_updates": stepping(sum_after_updates),
    "a_sum_after_the_first_updates": stepping(sum_after_the_first_updates),
    "a_loss_that_reaches_for_rows": loss_that_reaches_for_rows,
    "a_built_in_layer_on_axis_0": partial(functional_model, lambda x: layers.Softmax(0)(x)),
    "an_op_in_a_graph": partial(functional_model, lambda x: ops.cumsum(x, 0)),
}
CASES = {f"divided_with_{name}": case for name, case in DIVIDED.items()}
CASES |= {f"undivided_for_{name}": case for name, case in UNDIVIDED.items()}


def noisy(function, parts=tuple, shape=(4,)):
    def middle(model, x):
        rows.append(len(x))
        return function(model, x)

    rows, model = [], Around(middle, *parts())
    return {"w": trained(model, shape)["w"], "rows": rows[1:5]}


def sampled(model, x):
    mean, log_variance = x[:, :2], x[:, 2:]
    model.add_loss(-0.5 * ops.mean(ops.sum(1 + log_variance - mean**2 - ops.exp(log_variance), 1)))
    return mean + ops.exp(log_variance / 2) * ks.random.normal(ops.shape(mean))


def hidden_rows():
    def middle(model, x):
        kept.append(ops.mean(ops.stop_gradient(x)))
        return x + kept[-2]

    kept = [0.0]
    try:
        around(middle)
    except RuntimeError as error:
        return str(error)


NOISY = {
    "variational": partial(noisy, sampled),
    "torchs_noise": partial(noisy, lambda model, x: x + torch.randn_like(x)),
    "dropouts": partial(noisy, through, lambda: (nn.Dropout(), layers.Dropout(0.5))),
    "augmented": partial(
        noisy,
        lambda model, x: model.parts[0](x.detach()) + x,
        lambda: [layers.RandomFlip()],
        (2, 2, 1),
    ),
}
OTHERS = NOISY | {"hidden_rows": hidden_rows}
