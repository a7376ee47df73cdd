import copy
import os
import pickle
import random
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import kerasish
from kerasish import Checkpoint, CheckpointManager, Variable, layers, metrics, optimizers, tracking
from kerasish.tensors.convert import as_array
from tests.callbacks.runs import Momentum, X, Y

SAMPLE = Path(__file__).parent / "version_1" / "checkpoint.h5"


class Net(kerasish.Model):
    def __init__(self, units=5, seed=None):
        super().__init__()
        self.blocks = [layers.Dense(units, "relu"), layers.BatchNormalization()]
        self.drop, self.head = layers.Dropout(0.3, seed=seed), layers.Dense(3)

    def call(self, x):
        return self.head(self.drop(self.blocks[1](self.blocks[0](x))))


def train(model, optimizer, steps=2):
    for _ in range(steps):
        with kerasish.GradientTape() as tape:
            loss = kerasish.ops.mean((model(X, training=True) - Y) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return model


def built(**arguments):
    model = Net(**arguments)
    model(X)
    return model


def assert_equal(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(as_array(a), as_array(b))


OPTIMIZERS = [optimizers.Adam, optimizers.Nadam, optimizers.Adafactor, lambda: Momentum(0.01)]


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("state", ["unbuilt", "built", "trained", "saved again unbuilt"])
def test_training_goes_on_as_if_it_had_not_stopped(make, state, tmp_path):
    first = Checkpoint(model=Net(), optimizer=make(), step=Variable(7, trainable=False))
    train(first.model, first.optimizer)
    path = first.save(tmp_path / "ckpt")
    train(first.model, first.optimizer)

    kerasish.utils.set_random_seed(1)
    if state == "saved again unbuilt":
        between = Checkpoint(model=Net(), optimizer=make(), step=Variable(0))
        between.restore(path)
        path = between.save(tmp_path / "ckpt")
    second = Checkpoint(model=Net() if "unbuilt" in state else built(), optimizer=make())
    second.step = Variable(0, trainable=False)
    if state == "trained":
        train(second.model, second.optimizer, 3)
    status = second.restore(path).assert_existing_objects_matched()
    if "unbuilt" in state:
        with pytest.raises(AssertionError, match=r"model\.head\.kernel: in the file, but not"):
            status.assert_consumed()
    train(second.model, second.optimizer)
    status.assert_consumed()
    assert int(second.step) == 7
    assert_equal(second.model.weights, first.model.weights)
    assert_equal(second.optimizer.variables, first.optimizer.variables)
    assert second.model.head._kerasish_ledger.pending == ()


def test_arrays_are_stored_under_their_attribute_paths(tmp_path):
    model, optimizer = Net(), optimizers.Adam()
    train(model, optimizer)
    odd = {"a/b": Variable(1.0), "a%2Fb": Variable(2.0), "a.b": Variable(3.0)}
    path = Checkpoint(model=model, optimizer=optimizer, odd=odd).save(tmp_path / "new" / "a.h5")
    assert path == str(tmp_path / "new" / "a.h5")
    with h5py.File(path) as file:
        assert_equal([file["variables/model.blocks.0.kernel"]], [model.blocks[0].kernel])
        assert file["slots/optimizer/momentum/model.head.bias"].shape == (3,)
    other = {key: Variable(0.0) for key in odd}
    Checkpoint(odd=other).restore(path).expect_partial()
    assert_equal(other.values(), odd.values())


def test_variables_get_their_values_as_they_are_attached(tmp_path):
    layer = layers.Dense(2)
    layer(X)
    listed = tracking.List([Variable(4.0), Variable(5.0)])
    saved = Checkpoint(v=Variable(3.0), listed=listed, layer=layer)
    root = Checkpoint(listed=tracking.List([Variable(0.0)]))
    status = root.restore(saved.save(tmp_path / "ckpt"))
    root.v, root.layer = Variable(0.0), layers.Dense(2)
    root.listed.append(Variable(0.0))
    assert [float(v) for v in (root.v, *root.listed)] == [3, 4, 5]
    assert_equal([root.layer(X)], [layer(X)])
    status.assert_consumed()
    root.v.assign(9.0)
    root.other = Variable(1.0)
    assert float(root.v) == 9
    with pytest.raises(AssertionError, match="other: not in the file"):
        status.assert_existing_objects_matched()


def test_what_a_build_assigns_does_not_replace_the_saved_value(tmp_path):
    class Offset(layers.Layer):
        def build(self, shape):
            self.offset, self.inner = self.add_weight(), layers.Dense(1)
            self.offset.assign(1.0)
            self.add_weight(name="loose")

        def call(self, x):
            return self.inner(x) + self.offset

    first, second = Offset(), Offset()
    first(X)
    first.offset.assign(5.0)
    Checkpoint(second).restore(Checkpoint(first).save(tmp_path / "ckpt"))
    for one in copy.deepcopy(second), second:
        one.build((None, 4))
        assert_equal(one.weights, first.weights)


def test_a_compiled_model_holds_its_optimizer_by_either_path(tmp_path):
    def make(*first):
        model = kerasish.Sequential([*first, layers.Dense(4), layers.Dropout(0.5), layers.Dense(3)])
        model.compile("adam", "mse")
        return model

    first, second = make(kerasish.Input((4,))), make()
    first.fit(X, Y, verbose=0)
    path = Checkpoint(model=first, optimizer=first.optimizer).save(tmp_path / "ckpt")
    first.fit(X, Y, verbose=0)
    status = Checkpoint(model=second).restore(path)
    copied = pickle.loads(pickle.dumps(second))
    second.fit(X, Y, verbose=0)
    status.assert_consumed()
    assert_equal(second.weights, first.weights)
    copied(X)
    assert int(copied.optimizer.iterations) == 2 and len(copied.optimizer.variables) == 10

    x = inputs = kerasish.Input((4,))
    for layer in make().layers:
        x = layer(x)
    graph = kerasish.Model(inputs, x)
    Checkpoint(model=graph).restore(path).assert_existing_objects_matched()
    assert_equal(graph.weights, copied.weights)


def test_a_restore_that_matches_nothing_or_does_not_fit_changes_nothing(tmp_path):
    path = Checkpoint(model=built(), step=Variable(4)).save(tmp_path / "ckpt")
    with pytest.raises(ValueError, match=r"Nothing in .* The file has step, .* has net\."):
        Checkpoint(net=built()).restore(path)
    with pytest.raises(ValueError, match="Nothing in"):
        Checkpoint(model=kerasish.Sequential([layers.Dense(3)])).restore(path)
    wider, step = built(units=6), Variable(0)
    before = wider.get_weights()
    with pytest.raises(ValueError, match=r"blocks\.0\.kernel: the file has shape \(4, 5\), the m"):
        Checkpoint(model=wider, step=step).restore(path)
    assert_equal([*wider.weights, step], [*before, 0])
    Checkpoint(model=(late := Net(units=6))).restore(path).expect_partial()
    with pytest.raises(ValueError, match=r"blocks\.0\.kernel: the file has shape"):
        late(X)


def test_a_partial_restore_is_refused_unless_it_is_expected(tmp_path):
    first = built()
    first.scale = Variable(2.0)
    path = Checkpoint(model=first).save(tmp_path / "ckpt")
    gaps = r"(?s)model\.scale: in the file, but not restored.*model\.shift: not in the file"
    ready, waiting = built(), Net()
    ready.shift, waiting.shift = Variable(1.0), Variable(1.0)
    with pytest.warns(UserWarning, match=gaps):
        Checkpoint(model=ready).restore(path)
    Checkpoint(model=waiting).restore(path)
    for model in ready, waiting:
        with pytest.raises(ValueError, match=gaps):
            model.predict(X, verbose=0)
        Checkpoint(model=model).restore(path).expect_partial()
        assert_equal([model(X)], [first(X)])
    with pytest.warns(UserWarning, match=gaps):
        Checkpoint(model=ready).restore(path)
    Checkpoint(model=ready).restore(path).expect_partial()
    assert_equal([ready(X)], [first(X)])


@pytest.mark.parametrize("make", [lambda: Variable(0), optimizers.Adam])
def test_a_variable_or_an_optimizer_that_the_file_lacks_stops_the_model(make, tmp_path):
    path, model = Checkpoint(model=built()).save(tmp_path / "ckpt"), built()
    with pytest.warns(UserWarning, match="more: not in the file"):
        Checkpoint(model=model, more=make()).restore(path)
    with pytest.raises(ValueError, match="more: not in the file"):
        model(X)


def test_bare_checkpoints_stand_in_for_layers_as_in_tensorflows_guide(tmp_path):
    model = train(Net(), optimizers.Adam(0.5))
    path = Checkpoint(net=model).save(tmp_path / "ckpt")
    head = Checkpoint(bias=Variable(np.zeros(3, "float32")))
    status = Checkpoint(net=Checkpoint(head=head)).restore(path)
    status.assert_existing_objects_matched()
    head.kernel = Variable(np.zeros((5, 3), "float32"))
    assert_equal([head.kernel, head.bias], model.head.weights)
    with pytest.raises(AssertionError, match=r"net\.blocks\.0\.kernel: in the file"):
        status.assert_consumed()


def test_a_variable_on_two_attributes_is_restored_through_either(tmp_path):
    one, two = Variable(1.0), Variable(2.0)
    path = Checkpoint(listed=[one, two], mapped={"one": one, "two": two}).save(tmp_path / "ckpt")
    again = Checkpoint(mapped={"two": Variable(0.0)})
    again.restore(path).expect_partial()
    again.listed = [Variable(0.0)]
    assert (float(again.listed[0]), float(again.mapped["two"])) == (1, 2)
    one, two = Variable(0.0), Variable(0.0)
    Checkpoint(mapped={"one": one, "two": two}, listed=[one, two]).restore(path).assert_consumed()
    with pytest.raises(ValueError, match="a place in the data"):
        Checkpoint(iterator=iter(range(3)))


def test_another_kind_of_optimizer_gets_nothing(tmp_path):
    model, other = train(Net(), adam := optimizers.Adam(0.5)), optimizers.SGD(0.25)
    path = Checkpoint(model=model, optimizer=adam).save(tmp_path / "ckpt")
    with pytest.warns(UserWarning, match="optimizer: in the file, but not restored"):
        Checkpoint(model=model, optimizer=other).restore(path)
    assert (int(other.iterations), float(other.learning_rate)) == (0, 0.25)
    with pytest.raises(ValueError, match="was written, but cannot resume(.|\n)*kernel, which Adam"):
        Checkpoint(optimizer=adam).save(tmp_path / "ckpt")


def test_going_back_to_before_the_first_step_forgets_the_slots(tmp_path):
    root = Checkpoint(model=built(), optimizer=optimizers.Adam())
    path = root.save(tmp_path / "ckpt")
    expected = train(root.model, root.optimizer).get_weights()
    root.restore(path).assert_consumed()
    assert_equal(train(root.model, root.optimizer).weights, expected)


def test_an_optimizer_that_goes_by_position_must_have_the_same_order(tmp_path):
    model, other = train(Net(), optimizer := Momentum(0.1)), Momentum(0.1)
    other.build(model.trainable_weights[::-1])
    path = Checkpoint(model=model, optimizer=optimizer).save(tmp_path / "ckpt")
    with pytest.raises(ValueError, match="built for other variables"):
        Checkpoint(model=model, optimizer=other).restore(path)


def test_without_an_optimizer_the_global_stream_is_left_alone(tmp_path):
    path = Checkpoint(model=built()).save(tmp_path / "ckpt")
    draws = []
    for seed in 1, 2:
        kerasish.utils.set_random_seed(seed)
        Checkpoint(model=Net()).restore(path)
        draws.append(float(kerasish.random.uniform(())))
    assert draws[0] != draws[1]


def test_other_kinds_of_state(tmp_path):
    def make(words):
        module = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2))
        return Checkpoint(
            streams=[np.random.default_rng(), np.random.RandomState(), random.Random()],
            seeds=kerasish.random.SeedGenerator(len(words)),
            generator=torch.Generator().manual_seed(len(words)),
            lookup=layers.StringLookup(vocabulary=words),
            mean=metrics.Mean(),
            module=module,
            optimizer=torch.optim.Adam(module.parameters()),
        )

    def advance(root):
        root.mean.update_state([stream.random() for stream in root.streams])
        root.optimizer.zero_grad()
        device = next(root.module.parameters()).device
        root.module(torch.rand(5, 4, generator=root.generator).to(device)).exp().sum().backward()
        root.optimizer.step()
        tensors = [x.cpu() for x in root.module.state_dict().values()]
        return [root.mean.result(), root.seeds.next(), root.lookup(["b"]), *tensors]

    first, second = make(["a", "b"]), make(["b", "a"])
    advance(first)
    second.restore(first.save(tmp_path / "ckpt")).assert_consumed()
    assert_equal(advance(second), advance(first))


class ColumnSums(metrics.Metric):
    sums = None

    def update_state(self, y_true, y_pred, sample_weight=None):
        if self.sums is None:
            self.sums = self.add_variable(y_pred.shape[1:])
        self.sums.assign_add(kerasish.ops.sum(y_pred, axis=0))

    def result(self):
        return self.sums


@pytest.mark.parametrize("make", [metrics.F1Score, ColumnSums])
def test_a_metric_that_is_shaped_by_its_first_batch_goes_on_unless_it_is_reset(make, tmp_path):
    first, second, third, fresh = (make() for _ in range(4))
    first.update_state(Y, Y)
    path = Checkpoint(metric=first).save(tmp_path / "ckpt")
    Checkpoint(metric=third).restore(path)
    assert_equal([third(Y, Y[::-1].copy())], [first(Y, Y[::-1].copy())])
    Checkpoint(metric=second).restore(path)
    second.reset_state()
    assert_equal([second(Y, Y[::-1].copy())], [fresh(Y, Y[::-1].copy())])


def test_the_later_of_a_load_and_a_restore_wins(tmp_path):
    loaded, restored, model = built(), built(), Net()
    loaded.save_weights(tmp_path / "a.weights.h5")
    path = Checkpoint(model=restored).save(tmp_path / "ckpt")
    model.load_weights(tmp_path / "a.weights.h5")
    Checkpoint(model=model).restore(path)
    assert_equal([model(X)], [restored(X)])
    Checkpoint(model=(model := Net())).restore(path)
    model.load_weights(tmp_path / "a.weights.h5")
    assert_equal([model(X)], [loaded(X)])


def test_the_manager_keeps_the_latest_files(tmp_path):
    root, folder = Checkpoint(step=Variable(0)), tmp_path / "runs [1]"
    manager = CheckpointManager(root, folder, max_to_keep=2)
    assert manager.latest_checkpoint is None
    with pytest.raises(AssertionError, match="Nothing was restored"):
        root.restore(manager.latest_checkpoint).assert_consumed()
    for _ in range(11):
        root.step.assign_add(1)
        assert manager.save() == manager.latest_checkpoint
        (folder / "ckpt-best.h5").touch()
    assert sorted(os.listdir(folder)) == ["ckpt-10.h5", "ckpt-11.h5", "ckpt-best.h5"]
    again = CheckpointManager(Checkpoint(step=Variable(0)), folder, None)
    again.checkpoint.restore(again.latest_checkpoint).assert_consumed()
    assert int(again.checkpoint.step) == 11 and again.save().endswith("ckpt-12.h5")
    assert again.save(Variable(100)).endswith("ckpt-100.h5") and len(again.checkpoints) == 4
    with pytest.raises(ValueError, match="checkpoint_number=5, expected an int of at least 100"):
        again.save(5)


def test_ordinary_mistakes(tmp_path):
    root = Checkpoint(model=built())
    root.model.save_weights(tmp_path / "a.weights.h5")
    path = Path(root.save(tmp_path / "ckpt"))
    data = bytearray(path.read_bytes())
    data[data.index(root.model.head.kernel.numpy().tobytes())] ^= 1
    path.write_bytes(data)
    for mistake, words in [
        (lambda: Checkpoint(step=0), r"step=0, which has no state.*Variable\(0"),
        (lambda: Checkpoint(model=Net), "has no state"),
        (lambda: Checkpoint(save=root.model), "is taken"),
        (lambda: root.save(None), "expected a path"),
        (lambda: root.restore(tmp_path / "ckpt"), r"such as .*ckpt-1\.h5"),
        (lambda: root.restore(tmp_path), r"such as .*ckpt-1\.h5"),
        (lambda: root.restore(tmp_path / "a.weights.h5"), "no checkpoint.*load_weights"),
        (lambda: root.restore(path), "fails its checksum"),
        (lambda: CheckpointManager(root.model, tmp_path, 1), "expected Checkpoint"),
        (lambda: CheckpointManager(root, tmp_path, 0), "None keeps every file"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=words):
            mistake()


def test_a_file_of_version_1_loads(backend):
    root = Checkpoint(layer=layers.Dense(1), step=Variable(0))
    root.optimizer = optimizers.SGD(momentum=0.5)
    status = root.restore(SAMPLE)
    assert_equal([root.layer(np.ones((1, 2), "float32"))], [[[1.5]]])
    status.assert_consumed()
    assert_equal([root.step, *root.optimizer.variables], [3, 1, 0.5, [[-0.5], [-0.5]], [-0.5]])
