"""torch modules and parameters inside layers. The reference is torch itself, or Keras."""

import copy
import gc
import pickle
import subprocess
import sys
import threading
import weakref

import h5py
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import kerasish
from kerasish import layers, ops, optimizers, tracking
from kerasish.base.errors import FileError, NonFiniteError
from kerasish.tracking.trackable import weights_by_path
from tests.support import ROOT, assert_close, floats


def body(dropout=0.0):
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(dropout))


class Net(kerasish.Model):
    def __init__(self, dropout=0.0, scale=1.5, **kwargs):
        super().__init__(**kwargs)
        self.body, self.dropout = body(), nn.Dropout(dropout)
        self.scale = nn.Parameter(torch.tensor(scale))
        self.head = layers.Dense(1)

    def call(self, x):
        return self.head(self.dropout(self.body(x)) * self.scale)


class ByTape(Net):
    def train_step(self, data):
        with kerasish.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": loss}


class ByBackward(Net):
    def train_step(self, data):
        self.zero_grad()
        # Without a layer's call around the module.
        loss = self.compute_loss(y=data[1], y_pred=self.head(self.body(data[0]) * self.scale))
        loss.backward()
        weights = self.trainable_weights
        self.optimizer.apply([v.value.grad for v in weights], weights)
        return {"loss": loss}

    def test_step(self, data):
        return {"loss": ops.mean(self.body(data[0]))}

    def predict_step(self, data):
        return self.body(data)


class Holder(kerasish.Model):
    def __init__(self, part, **kwargs):
        super().__init__(**kwargs)
        self.part = part

    def call(self, x):
        return self.part(x)


@pytest.fixture
def data(rng):
    return floats(rng, 16, 3), floats(rng, 16, 1)


def built(cls=Net, *args, optimizer=None, **kwargs):
    model = cls(*args, **kwargs)
    model.build((None, 3))
    model.compile(optimizer or optimizers.SGD(0.1), "mse")
    return model


def wrapped(module=None, **kwargs):
    wrapper = layers.TorchModuleWrapper(module or body(), name="torso", **kwargs)
    model = kerasish.Sequential([kerasish.Input((3,)), wrapper, layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def fit(model, data, **kwargs):
    return model.fit(*data, batch_size=8, shuffle=False, verbose=0, **kwargs)


def state(module):
    return {key: value.tolist() for key, value in module.state_dict().items()}


def values(model):
    return [array.tolist() for array in model.get_weights()]


def paths(model):
    return [path for path, _ in weights_by_path(model)]


def summary(model, **kwargs):
    lines = []
    model.summary(print_fn=lambda line: lines.append(" ".join(line.split())), **kwargs)
    return lines


# --- Tracking.


def test_the_attribute_stays_the_users_and_its_tensors_are_the_weights():
    module = body()
    before = pickle.dumps((list(vars(module)), [vars(p) for p in module.parameters()]))
    model = built(Holder, module)
    assert model.part is module
    assert pickle.dumps((list(vars(module)), [vars(p) for p in module.parameters()])) == before
    assert sorted(paths(model)) == sorted(f"part.{key}" for key in module.state_dict())
    assert [id(v.value) for v in model.trainable_weights] == list(map(id, module.parameters()))
    assert [id(v.value) for v in model.non_trainable_weights] == list(map(id, module.buffers()))
    assert model.count_params() == 16 + 8 + 9
    assert model.weights == model.weights


def test_containers_ties_and_opting_out():
    layer, linear, tied = layers.Layer(), nn.Linear(2, 2, False), nn.Linear(2, 2, False)
    tied.weight = linear.weight
    tied.register_buffer("cache", torch.zeros(2), persistent=False)
    layer.parts = {"a.b": [linear, (tied,)], "p": nn.Parameter(torch.ones(1))}
    layer.explicit = tracking.List([nn.PReLU(), nn.Parameter(torch.ones(1))])
    layer.teacher = tracking.no_dependency(nn.Linear(2, 2))
    expected = ["parts.a%2Eb.0.weight", "parts.p", "explicit.1", "explicit.0.weight"]
    assert sorted(paths(layer)) == sorted(expected)
    layer.explicit.trainable = False
    assert len(layer.trainable_weights) == 2
    del layer.parts
    assert len(layer.weights) == 2


def test_a_variables_own_tensor_is_not_a_second_weight():
    layer = layers.Layer()
    layer.w = kerasish.Variable([[1.0]])
    layer.kept = layer.w.value
    assert paths(layer) == ["w"]
    linear = nn.Linear(1, 1)
    linear.weight = layer.w.value
    with pytest.raises(ValueError, match="'weight' is the tensor of a kerasish Variable"):
        layer.linear = linear


def test_layers_inside_a_module_are_found(data, tmp_path):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.exported = layers.Dense(3), wrapped().as_torch_module()

        def forward(self, x):
            return self.exported(self.dense(x))

    model, other = built(Holder, Mixed()), built(Holder, Mixed())
    before = values(model)
    fit(model, data)
    assert len(before) == 2 + 7 + 2 and before[0] != values(model)[0]
    model.save_weights(tmp_path / "a.weights.h5")
    other.load_weights(tmp_path / "a.weights.h5")
    assert values(other) == values(model)


def test_fit_refuses_a_module_that_is_used_but_not_held(data):
    stray = nn.Linear(3, 1)
    inner = kerasish.Sequential([layers.Dense(3), layers.Lambda(lambda x: stray(x))])
    with pytest.raises(ValueError, match=r"does not hold, of shapes \[\(1,\), \(1, 3\)\]"):
        fit(built(Holder, inner), data)
    model = built()
    model.body = tracking.no_dependency(model.body)
    before = state(model.body[0])
    fit(model, data)
    assert state(model.body[0]) == before


def test_a_dropped_model_frees_its_module(data):
    model = built()
    fit(model, data)
    module, parameter = weakref.ref(model.body), weakref.ref(model.scale)
    del model
    gc.collect()
    assert module() is None and parameter() is None


def test_the_walk_imports_no_torch_and_the_numpy_backend_refuses_modules():
    script = """if True:
        import sys, kerasish
        layer = kerasish.layers.Layer()
        layer.things = [object(), {"a": kerasish.layers.Dense(1)}]
        kerasish.backend.set_backend("numpy")
        layer.things[1]["a"](kerasish.ops.ones((1, 2)))
        assert len(layer.weights) == 2 and "torch" not in sys.modules
        import torch
        layer.module = torch.nn.ReLU()
    """
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "torch modules and parameters need the torch backend" in run.stderr


def test_models_without_modules_never_switch_modes(data, monkeypatch):
    built()
    monkeypatch.setattr("kerasish.layers.torch_modules.in_mode", None)
    model = built(Holder, layers.Dense(1))
    assert fit(model, data, validation_data=data).history["val_loss"][0] > 0


# --- Training.


@pytest.mark.parametrize("cls", [Net, ByTape, ByBackward])
def test_training_matches_a_torch_loop(cls, data):
    model = built(cls)
    reference = copy.deepcopy(model.body)
    others = [torch.tensor(w.numpy(), requires_grad=True) for w in model.head.weights]
    scale = torch.tensor(1.5, requires_grad=True)
    optimizer = torch.optim.SGD([*reference.parameters(), scale, *others], 0.1)
    for x, y in zip(*(torch.tensor(a).split(8) for a in data), strict=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(reference(x) * scale @ others[0] + others[1], y).backward()
        optimizer.step()
    model.body.eval()
    fit(model, data)
    for key, value in reference.state_dict().items():
        assert_close(model.body.state_dict()[key], value)
    assert_close(model.scale.detach(), scale.detach())
    assert not any(part.training for part in model.body.modules())


def test_adam_follows_torch_on_channels_last_weights(rng):
    conv = nn.Conv2d(3, 2, 2).to(memory_format=torch.channels_last)
    reference, x = copy.deepcopy(conv), floats(rng, 4, 3, 2, 2)
    model = Holder(conv)
    model.compile(optimizers.Adam(0.1, epsilon=1e-12), "mse")
    model.train_on_batch(x, np.zeros((4, 2, 1, 1)))
    reference(torch.tensor(x)).square().mean().backward()
    torch.optim.Adam(reference.parameters(), 0.1, eps=1e-12).step()
    assert_close(conv.weight.detach(), reference.weight.detach())


def test_a_sparse_embedding_trains_as_a_dense_one():
    models = [Holder(nn.Embedding(4, 1, sparse=s, _weight=torch.ones(4, 1))) for s in (True, False)]
    for model in models:
        model.compile("adam", "mse")
        model.train_on_batch(np.array([0, 2, 2]), np.zeros((3, 1)))
    assert values(models[0]) == values(models[1])


def test_a_tape_records_only_what_happens_inside_it():
    layer, x = layers.Layer(), torch.ones(1, 1)
    layer.linear = linear = nn.Linear(1, 1, bias=False)
    outside = linear(x)
    with kerasish.GradientTape(persistent=True) as tape:
        y = 3 * linear(x) + outside
    assert float(tape.gradient(y, layer.weights[0])) == 3
    assert float(tape.gradient(y, linear.weight)) == 3
    with kerasish.GradientTape(watch_accessed_variables=False) as tape:
        y = linear(x)
    assert tape.gradient(y, layer.weights) == [None]
    linear.requires_grad_(False)
    with pytest.raises(ValueError, match="without requires_grad"):
        tape.watch(layer.weights)


def test_a_tape_lists_the_parameters_of_a_called_layer(data):
    model = built()
    with kerasish.GradientTape() as tape:
        model(data[0])
    assert set(tape.watched_variables()) == set(model.trainable_weights)


def test_recomputed_activations_are_in_the_steps_mode(data):
    class Recomputing(Holder):
        def call(self, x):
            return checkpoint(self.part, x, use_reentrant=False)

    module = nn.Sequential(body(), nn.Linear(4, 1)).eval()
    models = [built(cls, copy.deepcopy(module)) for cls in (Holder, Recomputing)]
    for model in models:
        fit(model, data)
    assert_close(*(model.get_weights()[0] for model in models))


# --- Freezing and modes.


@pytest.mark.parametrize("how", ["trainable", "requires_grad", "constructor"])
def test_a_frozen_module_keeps_weights_and_statistics_until_it_is_unfrozen(how, data):
    model = wrapped(trainable=how != "constructor")
    wrapper, order = model.layers[0], model.weights

    def set_trainable(flag):
        if how == "requires_grad":
            wrapper.module.requires_grad_(flag)
        else:
            wrapper.trainable = flag

    set_trainable(False)
    before = state(wrapper.module)
    fit(model, data)
    assert state(wrapper.module) == before and model.weights == order
    assert model.trainable_weights == model.layers[1].weights
    assert_close(model(data[0], training=True), model(data[0]))
    assert wrapper.module[0].weight.requires_grad == (how != "requires_grad")
    set_trainable(True)
    fit(model, data)
    after = state(wrapper.module)
    assert [key for key in before if before[key] == after[key] and key != "0.bias"] == []


def test_requires_grad_takes_effect_in_the_middle_of_an_epoch(data):
    model, seen = wrapped(), []
    weight = model.layers[0].module[0].weight

    def flip(batch, logs):
        seen.append(weight.tolist())
        weight.requires_grad_(not weight.requires_grad)

    callbacks = [kerasish.callbacks.LambdaCallback(on_train_batch_end=flip)]
    model.fit(*data, batch_size=4, callbacks=callbacks, verbose=0)
    assert seen[0] == seen[1] != seen[2] == seen[3]


def test_the_mode_follows_the_call_and_frozen_dropout_still_drops():
    x = np.ones((50, 3), "float32")
    model = kerasish.Sequential([Holder(nn.Dropout(0.5), trainable=False)])
    assert (model(x).numpy() == 1).all() and (model.predict(x, verbose=0) == 1).all()
    assert set(np.unique(model(x, training=True))) == {0, 2}
    assert model.layers[0].part.training


def test_modules_in_a_list_follow_the_mode_after_edits():
    class Listed(layers.Layer):
        def call(self, x):
            return self.parts[0](x)

    layer, x = Listed(), np.ones((50, 3), "float32")
    layer.parts = []
    layer.parts.append(nn.Dropout(0.5))
    assert (layer(x).numpy() == 1).all()
    layer.parts[0] = nn.Dropout(0.9)
    assert (layer(x).numpy() == 1).all()


def test_a_module_as_a_built_in_layers_argument_is_tracked_and_switched():
    layer, x = layers.Lambda(nn.Sequential(nn.PReLU(), nn.Dropout())), np.ones((9, 3), "float32")
    assert (layer(x).numpy() == 1).all() and len(layer.trainable_weights) == 1


def test_an_override_of_train_is_respected(data):
    class KeepsStatistics(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[1].eval()

    model = wrapped(KeepsStatistics(*body()))
    fit(model, data)
    assert model.layers[0].module[1].num_batches_tracked == 0


def test_custom_test_and_predict_steps_run_modules_in_inference(data):
    model = built(ByBackward)
    before = state(model.body)
    model.evaluate(*data, verbose=0)
    predicted = model.predict(data[0], verbose=0)
    assert state(model.body) == before
    assert_close(predicted, model.body.eval()(torch.tensor(data[0])).detach())


def test_a_thread_that_finishes_first_leaves_the_mode_to_the_other():
    entered, finished, modes = threading.Event(), threading.Event(), []

    class Waiting(nn.Module):
        def forward(self, x):
            if threading.current_thread() is second:
                entered.set()
                finished.wait(30)
                modes.append(self.training)
            elif second is not None:
                second.start()
                assert entered.wait(30)
            return x

    model, x, second = Holder(Waiting()), np.ones((1, 1), "float32"), None
    model(x)  # Other threads wait for a first call.
    second = threading.Thread(target=model, args=(x,))
    model(x)
    finished.set()
    second.join()
    assert modes == [False] and model.part.training


# --- Undoing.


class Counting(nn.Module):
    """It assigns new tensors to its buffer, and draws in inference too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return x + torch.rand(())


@pytest.mark.parametrize("cls", [Net, ByTape, ByBackward])
def test_a_nan_step_undoes_the_buffers(cls, data):
    model = built(cls)
    model.body.append(Counting())
    fit(model, data)
    before = values(model)
    with pytest.raises(NonFiniteError):
        model.train_on_batch(data[0] * np.nan, data[1])
    assert values(model) == before and model.body[-1].calls == 2


def test_a_step_that_replaces_a_buffer_trains_without_jit_compile(data):
    model = built()
    model.body.append(Counting())
    model.compile("sgd", "mse", jit_compile=True)
    with pytest.warns(UserWarning, match="sets a buffer of Counting to a new tensor"):
        fit(model, data)
    assert model.body[1].num_batches_tracked == model.body[4].calls == 2


def test_shape_inference_changes_no_buffer_and_no_random_state():
    module = nn.Sequential(body(0.5), Counting())
    before, random_state = state(module), torch.get_rng_state()
    x = kerasish.Input((3,))
    model = kerasish.Model(x, layers.TorchModuleWrapper(module)(x, training=True))
    summary(model, expand_nested=True)
    assert model.output.shape == (None, 4)
    assert state(module) == before and torch.equal(torch.get_rng_state(), random_state)


# --- Lazy modules.


def lazy():
    return nn.Sequential(nn.Linear(3, 3), nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.Linear(4, 1))


def test_lazy_modules_draw_as_they_would_in_a_real_call():
    modules, references = ([nn.LazyLinear(3), nn.LazyLinear(3), nn.LazyBatchNorm1d()] for _ in "ab")
    torch.manual_seed(1)
    x = kerasish.Input((3,))
    for module in modules:
        x = layers.TorchModuleWrapper(module)(x, training=True)
    torch.manual_seed(1)
    nn.Sequential(*references).eval()(torch.zeros(2, 3))
    assert list(map(state, modules)) == list(map(state, references))


def test_a_lazy_module_trains_and_gets_a_files_weights_at_its_first_call(data, tmp_path):
    model, other = Holder(lazy()), Holder(lazy())
    with pytest.raises(ValueError, match="not built yet"):
        model.save_weights(tmp_path / "a.weights.h5")
    model.compile("adam", "mse")
    fit(model, data)
    assert model.part[2].weight.tolist() != [1] * 4
    model.save_weights(tmp_path / "a.weights.h5")
    other.load_weights(tmp_path / "a.weights.h5")
    assert_close(other(data[0]), model(data[0]))
    assert values(other) == values(model)


# --- Summaries.


def test_a_summary_has_a_row_for_each_module():
    model = built()
    model.more = tracking.List([nn.Linear(1, 1).requires_grad_(False)])
    lines = summary(model, show_trainable=True)
    rows = ["body (Sequential) (None, 4) 33 Y", "dropout (Dropout) (None, 4) 0 -"]
    assert {*rows, "scale (Variable) () 1 Y", "more.0 (Linear) ? 2 N"} <= set(lines)
    assert len(lines) == 13 and lines[-3].startswith("Total params: 41 ")
    assert "`- module (Sequential) (None, 4) 33" in summary(wrapped(), expand_nested=True)


# --- Files and copies.


@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
@pytest.mark.parametrize("kind", ["subclassed", "wrapped", "argument"])
def test_a_loaded_model_goes_on_training_alike(kind, name, data, tmp_path):
    def parts():
        return nn.Sequential(body(), nn.Linear(4, 1))

    model = {
        "subclassed": lambda: built(optimizer="adam"),
        "wrapped": lambda: wrapped(parts()),
        "argument": lambda: built(Holder, parts(), name="holder", optimizer="adam"),
    }[kind]()
    model.trainable_weights[0].trainable = False
    fit(model, data)
    model.save(tmp_path / name)
    custom = {"Net": Net, "Holder": Holder, "torso.module": parts(), "holder.part": parts()}
    loaded = kerasish.models.load_model(tmp_path / name, custom)
    for one in model, loaded:
        fit(one, data)
    assert values(loaded) == values(model)


def test_loading_a_wrapper_asks_for_its_module(tmp_path):
    wrapped().save(tmp_path / "a.keras")
    with pytest.raises(FileError, match=r"'torso\.module': the module of the TorchModuleWrapper"):
        kerasish.models.load_model(tmp_path / "a.keras")
    with pytest.raises(FileError, match="does not fit"):
        kerasish.models.load_model(tmp_path / "a.keras", {"torso.module": nn.Linear(3, 4)})


@pytest.mark.parametrize("name", ["a.weights.h5", "a.h5"])
def test_a_file_has_a_tied_parameter_once(name, tmp_path):
    def tied():
        module = nn.Sequential(nn.Linear(3, 3, False), nn.Linear(3, 3, False))
        module[1].weight = module[0].weight
        return built(Holder, module)

    model, other, found = tied(), tied(), []
    model.save_weights(tmp_path / name)
    other.load_weights(tmp_path / name)
    with h5py.File(tmp_path / name) as file:
        file.visititems(lambda key, item: found.append(getattr(item, "shape", None)))
    assert found.count((3, 3)) == 1 and state(other.part) == state(model.part)


def test_state_outside_parameters_and_buffers_is_refused_before_it_can_be_lost(tmp_path):
    class Extra(nn.Linear):
        def get_extra_state(self):
            return {"vocabulary": []}

    model = Holder(Extra(3, 1))
    x = np.ones((2, 3))
    model.compile("sgd", "mse")
    assert model.predict(x, verbose=0).shape == (2, 1)
    for run in lambda: model.save_weights(tmp_path / "a.weights.h5"), lambda: model.fit(x, x[:, 0]):
        with pytest.raises(ValueError, match="'part' has state that no file would keep: _extra_s"):
            run()


def test_files_go_to_keras_and_back(keras, data, tmp_path):
    def make(library):
        class Inner(library.layers.Layer):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(4, 2)

            def call(self, x):
                return self.linear(x)

        wrapper = library.layers.TorchModuleWrapper(body(), name="torso")
        return library.Sequential([library.Input((3,)), wrapper, Inner()]), Inner

    (ours, inner), (theirs, _) = make(kerasish), make(keras)
    ours(data[0], training=True)
    ours.save_weights(tmp_path / "ours.weights.h5")
    theirs.load_weights(tmp_path / "ours.weights.h5")
    assert_close(ours(data[0]), theirs.predict(data[0], verbose=0))
    theirs(data[0], training=True)
    theirs.save(tmp_path / "theirs.keras")
    with pytest.raises(ValueError, match="pickle, which is never opened"):
        kerasish.models.load_model(tmp_path / "theirs.keras", {"Inner": inner})
    custom = {"Inner": inner, "torso.module": body()}
    loaded = kerasish.models.load_model(tmp_path / "theirs.keras", custom)
    assert_close(loaded(data[0]), theirs.predict(data[0], verbose=0))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_module_and_optimizer_state(duplicate, data):
    model = built(optimizer="adam")
    fit(model, data)
    twin, before = duplicate(model), values(model)
    fit(twin, data)
    assert values(model) == before
    fit(model, data)
    assert values(twin) == values(model)


@pytest.mark.parametrize("make", [Net, lambda: Holder(lazy())], ids=["ordinary", "lazy"])
def test_a_checkpoint_restores_modules_and_their_slots(make, data, tmp_path):
    (model, other), (module, other_module) = (make(), make()), (body(), body())
    for one in model, other:
        one.compile("adam", "mse")
    fit(model, data)
    path = kerasish.Checkpoint(model=model, module=module).save(tmp_path / "checkpoint")
    status = kerasish.Checkpoint(model=other, module=other_module).restore(path)
    for one in model, other:
        fit(one, data)
    status.assert_consumed()
    assert values(other) == values(model) and state(other_module) == state(module)


def test_a_backup_resumes_exactly_with_torch_dropout(data, tmp_path):
    class Interrupt(kerasish.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise RuntimeError("interrupted")

    def run(seed, folder, *callbacks):
        kerasish.utils.set_random_seed(seed)
        model = built(Net, 0.5, optimizer="adam")
        backup = kerasish.callbacks.BackupAndRestore(tmp_path / folder)
        fit(model, data, epochs=3, callbacks=[backup, *callbacks])
        return values(model)

    with pytest.raises(RuntimeError, match="interrupted"):
        run(0, "a", Interrupt())
    assert run(1, "a") == run(0, "b")


def test_a_clone_has_new_weights():
    model = wrapped()
    ours, theirs = (one.layers[0].module for one in (model, kerasish.models.clone_model(model)))
    assert ours is not theirs and state(ours)["0.weight"] != state(theirs)["0.weight"]


# --- The wrapper.


def test_the_wrapper_passes_several_arguments_and_outputs(rng):
    attention, x = nn.MultiheadAttention(4, 2, batch_first=True), floats(rng, 2, 5, 4)
    inputs = kerasish.Input((None, 4))
    outputs = layers.TorchModuleWrapper(attention)(inputs, inputs, value=inputs)
    assert [y.shape for y in outputs] == [(None, None, 4), (None, None, None)]
    expected = attention(*[torch.tensor(x)] * 3)[0].detach()
    assert_close(kerasish.Model(inputs, outputs)(x)[0], expected)


def test_a_stated_output_shape_spares_the_call_on_zeros():
    wrapper = layers.TorchModuleWrapper(nn.Module(), output_shape=(None, 7))
    assert wrapper(kerasish.Input((3,))).shape == (None, 7)
    assert wrapper.get_config()["output_shape"] == (None, 7)


def test_ordinary_mistakes():
    with pytest.raises(ValueError, match="expected a torch.nn.Module"):
        layers.TorchModuleWrapper(nn.ReLU)
    with pytest.raises(ValueError, match="output_shape"):
        layers.TorchModuleWrapper(nn.ReLU(), output_shape=7)
    with pytest.raises(ValueError, match="'holder/part.weight' has dtype complex64"):
        Holder(nn.Linear(3, 1, dtype=torch.cfloat), name="holder").compile("sgd", "mse")


def test_a_16_bit_layer_may_hold_just_a_parameter():
    class Scaled(kerasish.Layer):
        def call(self, x):
            return x @ self.matrix

    layer = Scaled(dtype="mixed_bfloat16")
    layer.matrix = nn.Parameter(torch.ones(2, 1))
    y = layer(np.ones((1, 2)))
    assert y.dtype is torch.bfloat16 and float(y) == 2
