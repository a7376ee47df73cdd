"""What `test_sharded.py` runs in several processes. Arguments: the scenarios' names, or none.

Each of `LIKE_ONE_PROCESS` also runs in one, for comparison.
"""

import copy
import faulthandler
import gc
import io
import json
import pickle
import re
import shutil
import sys
import threading
import traceback
import warnings
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import torch

import kerasish as ks
from kerasish import callbacks, distribution, layers, ops, optimizers, processes
from kerasish.backend.torch import process_group
from kerasish.base import nest
from kerasish.tracking import sharding

RANK, LEAST = processes.rank(), 12
LIKE_ONE_PROCESS, OTHERS = {}, {}


def like_one_process(function):
    LIKE_ONE_PROCESS[function.__name__] = function
    return function


def other(function):
    OTHERS[function.__name__] = function
    return function


def run(function):
    ks.utils.set_random_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with distribution.FullySharded(min_size=LEAST).scope():
            value = function()
    value = nest.map_leaves(lambda x: np.asarray(x).tolist(), value)
    return {"value": value, "warned": [str(one.message) for one in warned]}


def data(rows=17):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 5)).astype("float32"), rng.normal(size=(rows, 3)).astype(
        "float32"
    )


def network(*middle, **options):
    """Its kernels have 35 and 21 values, so some process has padding."""
    first = layers.Dense(7, "tanh", **options)
    return ks.Sequential([ks.Input((5,)), first, *middle, layers.Dense(3)])


def trained(model, optimizer="adam", arrays=None, loss="mse", **options):
    model.compile(optimizer, loss)
    options = {"batch_size": 8, "epochs": 1, "verbose": 0} | options
    history = model.fit(*(arrays or data()), **options).history
    assert processes.count() == 1 or any(weight.is_sharded for weight in model.weights)
    return history, model.get_weights()


def state_of(model):
    return [variable.numpy() for variable in (*model.weights, *model.optimizer.variables)]


def failure(function):
    try:
        function()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


@like_one_process
def sequential_with_uneven_batches_and_validation():
    model = network(layers.BatchNormalization(), kernel_regularizer="l2", use_bias=False)
    weights = np.linspace(0, 2, 17)
    fitted = trained(model, epochs=2, sample_weight=weights, validation_data=data(5))
    return fitted, state_of(model), model.evaluate(*data(), verbose=0), model.predict(data()[0])


@like_one_process
def norms_of_whole_tensors():
    choices = [
        optimizers.SGD(0.1, 0.9, global_clipnorm=0.3),
        optimizers.AdamW(0.01, 0.1, clipnorm=0.1, use_ema=True, gradient_accumulation_steps=2),
        *(optimizers.get(name) for name in ["lamb", "adafactor", "muon", "schedulefreeadamw"]),
    ]
    constrained = network(kernel_constraint=ks.constraints.MaxNorm(0.5))
    results = [trained(network(), one, data(16)) for one in choices]
    return results, trained(constrained, "rmsprop", data(16))


class Normalized(optimizers.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.sums = self.add_optimizer_variables(variables, "sum")

    def update_step(self, gradient, variable, learning_rate):
        total = self.sums[self._get_variable_index(variable)]
        self.assign_add(total, gradient)
        self.assign_sub(variable, learning_rate * total / ops.norm(ops.ravel(total)))


class Scaling(optimizers.SGD):
    def apply_gradients(self, grads_and_vars):
        return super().apply_gradients([(g / ops.max(ops.abs(g)), v) for g, v in grads_and_vars])


@like_one_process
def an_optimizer_of_the_user():
    return trained(network(), Normalized(0.1), data(16))


@like_one_process
def a_loss_scale_that_overflows_in_one_part():
    x, y = data(16)
    x[0, 0] = 1e30  # Only the first kernel's first row, in the first step.
    model = network(kernel_initializer="zeros")
    scaling = optimizers.LossScaleOptimizer(optimizers.SGD(), initial_scale=2.0**60)
    return trained(model, scaling, (x, y), shuffle=False), scaling.dynamic_scale.numpy()


@like_one_process
def shared_and_frozen_layers():
    shared, frozen = layers.Dense(5, "tanh"), layers.Dense(5, trainable=False)
    inputs = ks.Input((5,))
    model = ks.Model(inputs, layers.Dense(3)(shared(frozen(shared(inputs))) + inputs))
    first = trained(model)
    frozen.trainable = True
    return first, trained(model)


@like_one_process
def other_kinds_of_layers():
    x = np.random.default_rng(0).normal(size=(8, 4, 5)).astype("float32")
    inputs = ks.Input((4, 5))
    h = layers.BatchNormalization()(layers.Conv1D(4, 2, use_bias=False)(inputs))
    h = layers.LSTM(4)(layers.MultiHeadAttention(2, 2)(h, h))
    model = ks.Model(inputs, (head := layers.Dense(3))(h))
    head.enable_lora(3)
    before = model.predict(x)
    return before, trained(model, "sgd", (x, x[:, 0, :3])), model.predict(x)


@other
def in_sixteen_bits_without_a_seed():
    """Each process draws its own first weights."""
    ks.utils.set_random_seed(RANK)
    model = network(dtype="mixed_bfloat16")
    return model.get_weights()[0], trained(model, "sgd")


class Tied(ks.Model):
    """It builds in its first step, reads a weight outside its layer, and adds a loss."""

    def __init__(self):
        super().__init__()
        self.table, self.mixer = layers.Embedding(9, 3, mask_zero=True), layers.GRU(3)

    def call(self, ids):
        state = self.mixer(self.table(ids))
        self.add_loss(ops.mean(state**2))
        return ops.softmax(state @ ops.transpose(self.table.embeddings))


@like_one_process
def subclassed_with_tied_weights():
    ids = np.random.default_rng(0).integers(0, 9, (16, 4))
    return trained(Tied(), arrays=(ids, ids[:, 0]), loss="sparse_categorical_crossentropy")


class WithModules(ks.Model):
    def __init__(self):
        super().__init__()
        self.stack = torch.nn.Sequential(*(torch.nn.Linear(5, 5) for _ in range(3)))
        self.stack[1].weight = self.stack[0].weight
        self.stack[2].requires_grad_(False)
        self.head = torch.nn.Parameter(torch.empty(5, 3))
        torch.nn.init.orthogonal_(self.head)
        self.stack[2].weight.data.mul_(2)
        self.stack[2].weight.data.T[1][2:].zero_()

    def call(self, x):
        self.add_loss(0.1 * sum(x.norm() for x in self.stack.parameters()))
        return self.stack(x) @ self.head


@like_one_process
def torch_modules():
    fitted = trained(model := WithModules(), optimizers.Adam(0.01, global_clipnorm=0.5))
    model.save_weights(path := f"modules-{processes.count()}.weights.h5")
    (again := WithModules())(data()[0])
    again.load_weights(path)
    copied = copy.deepcopy(model)
    return fitted, [one.predict(data()[0]) for one in (again, copied)]


class Stepping(ks.Sequential):
    def __init__(self, gradients_of):
        super().__init__([ks.Input((5,)), layers.Dense(7, "tanh"), layers.Dense(3)])
        self.gradients_of = gradients_of

    def train_step(self, batch):
        loss, gradients = self.gradients_of(self, *batch)
        self.optimizer.apply(gradients, self.trainable_weights)
        return {"value": loss}


def by_tape(model, x, y):
    with ks.GradientTape() as tape:
        with ks.GradientTape() as inner:
            inner.watch(x)
            loss = ops.mean((outputs := model(x) - y) ** 2)
            total = ops.sum(outputs, axis=1)
        loss = loss + ops.mean(inner.gradient(total, x) ** 2)
    return loss, tape.gradient(loss, model.trainable_weights)


def clipped_by_hand(model, x, y):
    loss, gradients = by_tape(model, x, y)
    return loss, [gradient / ops.sqrt(ops.sum(gradient**2)) for gradient in gradients]


def by_backward(model, x, y):
    model.zero_grad()
    (loss := ops.mean((model(x) - y) ** 2)).backward()
    return loss, [weight.value.grad for weight in model.trainable_weights]


@like_one_process
def custom_steps():
    return [trained(Stepping(style), "sgd", data(16)) for style in (by_tape, by_backward)]


@like_one_process
def undivided_for_gradients_clipped_by_hand():
    return trained(Stepping(clipped_by_hand), "sgd", data(16)), trained(network(), Scaling(0.1))


@like_one_process
def a_loop_by_hand():
    model, optimizer = network(), optimizers.Adam(0.1)
    for _ in range(2):
        optimizer.apply(by_tape(model, *map(ops.convert_to_tensor, data()))[1], model.weights)
    return model.get_weights()


@like_one_process
def recomputed_in_micro_batches():
    block = ks.remat(ks.Sequential([layers.Dense(7, "gelu"), layers.Dense(7)]))
    return trained(network(block), optimizers.Adam(global_clipnorm=0.5), micro_batch_size=3)


@like_one_process
def best_weights_and_files():
    name = f"files-{processes.count()}"
    stopping = callbacks.EarlyStopping("loss", patience=1, mode="max", restore_best_weights=True)
    saving = callbacks.ModelCheckpoint(f"{name}/{{epoch}}.keras")
    fitted = trained(model := network(), epochs=5, callbacks=[stopping, saving])
    model.save_weights(f"{name}/a.weights.h5")
    model.save(f"{name}/a.h5")
    loaded = [ks.models.load_model(f"{name}/{file}") for file in ("2.keras", "a.h5")]
    (fresh := network()).compile("adam", "mse")
    fresh.load_weights(f"{name}/a.weights.h5")
    copies = [*loaded, fresh, pickle.loads(pickle.dumps(model))]
    for one in copies:
        assert one.weights[0].is_sharded == (processes.count() > 1)
        one.train_on_batch(*data())
    return fitted, list(map(state_of, copies))


@like_one_process
def averages_and_several_optimizers():
    swapping = callbacks.SwapEMAWeights()
    options = {"callbacks": [swapping], "validation_data": data(4)}
    averaged = trained(network(), optimizers.SGD(use_ema=True, ema_momentum=0.5), **options)
    (model := network()).load_state_dict(model.state_dict())
    routes = optimizers.OptimizerMap(optimizers.Adam(), {".*bias": optimizers.SGD()})
    return averaged, trained(model, optimizers.MultiOptimizer(routes))


@like_one_process
def assignments():
    model = network()
    model.set_weights([np.arange(w.size).reshape(w.shape) + RANK for w in model.get_weights()])
    kernel = model.weights[0]
    kernel.assign_add(kernel * 2)
    kernel[1, 2:].assign(-1)
    return kernel.numpy(), model.state_dict()[kernel.path].clone()


@other
def pretrained():
    """It takes seconds to import transformers, so it runs only when named."""
    from kerasish import hub

    model = hub.CausalLM.from_preset(Path("../preset").resolve())
    ids = np.random.default_rng(0).integers(3, 20, (8, 6))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    model.compile(optimizers.SGD(0.1, global_clipnorm=1.0))
    history = model.fit(inputs, batch_size=4, verbose=0).history
    ks.utils.set_random_seed(1)
    model.enable_lora(2)
    model.compile(optimizers.SGD(0.1))
    adapted = model.fit(inputs, batch_size=4, verbose=0).history
    model.save_to_preset(folder := Path(f"tuned-{processes.count()}").resolve())
    model.save(f"{folder}.keras")
    logits = ks.models.load_model(f"{folder}.keras").predict(inputs)
    assert processes.count() == 1 or any(weight.is_sharded for weight in model.weights)
    return history, adapted, logits, hub.CausalLM.from_preset(folder).get_weights()


@other
def held_values():
    model = network()
    trained(model)
    state = [*model.weights, *model.optimizer.variables]
    return [[int(np.prod(v.shape)), v.storage.numel()] for v in state]


@other
def whole_weights_at_once():
    """The most that exist, in the forward or the backward pass of six layers."""
    model, alive, most = network(*(layers.Dense(7) for _ in range(4))), [], [0]
    gather = sharding.Sharded._gathered

    def counting(variable, dtype):
        whole = gather(variable, dtype)
        alive.append(torch.multiprocessing.reductions.StorageWeakRef(whole.untyped_storage()))
        most[0] = max(most[0], sum(not one.expired() for one in alive))
        return whole

    sharding.Sharded._gathered = counting
    try:
        model.compile("adam", "mse")
        model.train_on_batch(*data())
    finally:
        sharding.Sharded._gathered = gather
    return most[0], len(alive)


@other
def dropped_models_are_freed():
    counts = []
    for _ in range(2):
        trained(network())
        gc.collect()
        network()
        counts.append(len(sharding._entries))
    return counts


@other
def one_process_reads_alone():
    model, x = network(), data()[0]
    expected, found = model.predict(x), None
    if RANK == 0:
        model.save("alone.keras")
        found = model.predict(x, batch_size=4)
    model.set_weights([w * 0 for w in network().get_weights()])  # The others are here already.
    model.save_weights(f"own-{RANK}.weights.h5")
    with processes.alone():
        saved = ks.models.load_model("alone.keras").predict(x)
    return expected, expected if found is None else found, saved


@like_one_process
def a_layer_and_a_callback_on_one_process():
    if RANK:
        layers.Dense(1)  # From now on its layers have other names.
    hooks = [] if RANK else [callbacks.EarlyStopping("loss", min_delta=9)]
    return trained(network(), epochs=4, callbacks=hooks)


@other
def a_failure_while_averages_are_swapped_in():
    def fail(step, logs):
        if RANK:
            raise ZeroDivisionError

    model, optimizer = network(), optimizers.SGD(0.1, use_ema=True)
    hooks = [
        callbacks.LambdaCallback(on_test_begin=lambda _: before.extend(model.get_weights())),
        callbacks.SwapEMAWeights(),
        callbacks.LambdaCallback(on_test_batch_end=fail),
    ]
    before = []
    error = failure(lambda: trained(model, optimizer, validation_data=data(), callbacks=hooks))
    return error, np.array_equal(before[0], model.get_weights()[0])


@other
def keys_that_predicting_leaves():
    model, store = network(), process_group.store()
    before = store.num_keys()
    model.predict(data(100)[0], batch_size=1, verbose=0)
    return store.num_keys() - before


@other
def faults_in_one_part():
    """Each is in the first row of a kernel, so on rank 0 only. Nothing may change."""
    x, y = data(8)
    x[:, 0] = 1e25
    model = network(kernel_initializer="zeros")
    before, errors = model.get_weights(), []
    for optimizer in optimizers.Adam(), optimizers.SGD(1e20):
        model.compile(optimizer, "mse")
        errors.append(failure(lambda: model.train_on_batch(x, y)))
    return errors, all(map(np.array_equal, before, model.get_weights()))


@other
def refusals():
    model, found = network(), {}
    with distribution.DataParallel().scope():
        early = network()
    found["early"] = failure(lambda: trained(early))
    found["torch"] = failure(lambda: model.compile(torch.optim.SGD(model.parameters()), "mse"))
    found["step"] = failure(torch.optim.SGD(model.parameters()).step)
    found["export"] = failure(lambda: ks.saved_model.save(model, "exported"))
    values = [w.numpy() for w in model.weights]
    found["stateless"] = failure(lambda: model.stateless_call(values, [], data()[0]))
    reader = threading.Thread(target=lambda: found.update(thread=failure(model.get_weights)))
    reader.start()
    reader.join()
    ops.convert_to_tensor(model.weights[0]).detach().zero_()
    found["view"] = failure(model.get_weights)
    with ks.GradientTape() as tape, ks.backend.selection.kernels.regathering():
        loss = ops.sum(model(data()[0]))
    model.weights[2].assign(values[2] * 2)
    found["stale"] = failure(lambda: tape.gradient(loss, model.weights))
    return found


class Crash(Exception):
    pass


class Crashing(callbacks.Callback):
    backed_up = ()

    def __init__(self, crashes):
        self._kerasish_crashes = crashes

    def on_train_batch_begin(self, batch, logs=None):
        if self._kerasish_crashes and int(self.model.optimizer.iterations) == 7:
            raise Crash


def backed_up(folder, is_sharded=True, crashes=False):
    """Ends in the middle of its third epoch, or goes to the end and gives the state there."""
    ks.utils.set_random_seed(0)
    with (distribution.distribution() if is_sharded else distribution.DataParallel()).scope():
        model, said = network(), io.StringIO()
        backup = callbacks.BackupAndRestore(folder, 1, True, delete_checkpoint=False)
        best = callbacks.EarlyStopping("loss", patience=9, mode="max", restore_best_weights=True)
        model.compile(optimizers.Adam(0.01), "mse")
        with redirect_stdout(said):
            model.fit(*data(), 8, 4, 2, [backup, best, Crashing(crashes)])
        return re.findall("Resuming from .* at (.*)[.]", said.getvalue()), state_of(model)


@other
def interrupted():
    for name in "sharded", "replicated":
        with suppress(Crash):
            backed_up(name, name == "sharded", crashes=True)
    return True


@other
def resumed():
    """From the folders of a run with another number of processes, each in both ways."""
    results = []
    for name in "sharded", "replicated":
        for is_sharded in True, False:
            if RANK == 0:
                shutil.copytree(f"../first/{name}", f"{name}-{is_sharded}")
            distribution.initialize()
            results.append(backed_up(f"{name}-{is_sharded}", is_sharded))
    return results


if __name__ == "__main__":
    results, everything = {}, LIKE_ONE_PROCESS | OTHERS
    for name in sys.argv[1:] or [x for x in everything if x not in ("resumed", "pretrained")]:
        faulthandler.dump_traceback_later(180, exit=True)  # Shows where a hang is.
        try:
            results[name] = run(everything[name])
        except Exception:
            results[name] = {"error": traceback.format_exc()}
    Path(f"results-{RANK}.json").write_text(json.dumps(results))
    with distribution.FullySharded(min_size=LEAST).scope():
        last = network()
    if RANK == 0:  # The others are at their end by now.
        last.save("last.keras")
