import collections
import dataclasses

import numpy as np
import pytest
import torch

from kerasish import Input, Layer, Model, Variable, layers, tracking
from kerasish.tracking import layer_utils
from tests.support import assert_close, assert_identical


def dense():
    layer = layers.Dense(1)
    layer.build((None, 1))
    return layer


def holder(cls=Layer, **attributes):
    owner = cls()
    for name, value in attributes.items():
        setattr(owner, name, value)
    return owner


def test_variable_assignment_and_arithmetic(backend):
    v = Variable([1.0, 2.0])
    v.assign_add([1, 1]).assign_sub(0.5)
    assert_close(v.numpy(), [1.5, 2.5])
    assert_close((np.array([1.0, 1.0]) + v * 2 - v).numpy(), [2.5, 3.5])
    assert_identical(v == 1.5, [True, False])
    assert v in [Variable([1.5, 2.5]), v] and v not in [Variable([1.5, 2.5])]
    with pytest.raises(ValueError, match=r"shape \(3,\), expected \(2,\)"):
        v.assign([1, 2, 3])


def test_a_variable_shares_no_memory_with_what_went_in_or_came_out(backend):
    source = np.ones(2, "float32")
    v = Variable(source)
    read = v.numpy()
    v.assign_add(1)
    assert source.tolist() == read.tolist() == [1, 1]


def test_variables_work_in_torch_functions():
    v = Variable([1.0, 2.0])
    (torch.ones(2) * v + torch.cat([v, v])[:2]).sum().backward()
    assert_close(v.value.grad, [2, 2])


def test_every_kind_of_container_is_walked_and_left_as_it_is():
    @dataclasses.dataclass
    class Block:
        inner: object

    parts = [dense() for _ in range(5)]
    listed = [parts[0]]
    owner = holder(
        a=listed,
        _layers=(parts[1],),
        c={"k": [parts[2]]},
        d=collections.deque([parts[3]]),
        e=Block(parts[4]),
    )
    assert owner.a is listed and owner.layers == parts
    listed[0] = new = dense()
    del owner.e
    assert set(owner.layers) == {new, *parts[1:4]} and len(owner.weights) == 8


def test_cycles_end_even_when_everything_refers_to_everything():
    parts = [dense() for _ in range(30)]
    parts.append(parts)
    for part in parts[:-1]:
        part.siblings = parts
    owner = holder(parts=parts)
    parts[0].parent = owner
    assert len(owner.weights) == len(owner.trainable_weights) == 60
    owner.trainable = False
    assert len(owner.non_trainable_weights) == 60


def test_a_set_of_layers_is_an_error():
    with pytest.raises(ValueError, match="'parts' is a set.*no order"):
        assert holder(parts={dense()}).weights


def test_no_dependency_opts_out():
    teacher = dense()
    owner = holder(teacher=tracking.no_dependency(teacher), more=[tracking.no_dependency(teacher)])
    assert owner.teacher is teacher and owner.weights == []
    assert_identical(owner.more[0]([[1.0]]), teacher([[1.0]]))
    owner.teacher = teacher
    assert len(owner.weights) == 2


def test_explicit_containers():
    a, b, v = dense(), dense(), Variable(1.0)
    listed = tracking.List([a, v])
    listed.append({"b": b})
    assert listed.layers == [a, b] and listed.trainable_weights == [*a.weights, *b.weights, v]
    assert len({listed, tracking.List(listed)}) == 2
    listed.trainable = False
    assert not b.trainable and v.trainable and listed.trainable_variables == []
    assert holder(listed=listed).non_trainable_variables == listed.variables
    with pytest.raises(ValueError, match="not trackable"):
        listed.append(3)
    with pytest.raises(ValueError, match="not trackable"):
        tracking.Mapping(name="text")


def test_add_weight_counts_until_its_attribute_lets_go():
    owner = Layer()
    loose = owner.add_weight(())
    owner.kept, owner.replaced, owner.deleted = (owner.add_weight(()) for _ in range(3))
    owner.replaced = None
    del owner.deleted
    assert owner.weights == [loose, owner.kept]


def test_the_order_is_kerass(keras):
    def make(k):
        class Block(k.Model):
            def __init__(self):
                super().__init__()
                self.late, self.firsts, self.seconds = None, [], []
                self.counter = k.Variable(np.zeros(1), trainable=False)
                for width in 2, 3:
                    self.firsts.append(k.layers.Dense(width))
                    self.seconds.append(k.layers.BatchNormalization())
                self.add_weight(shape=(4,))
                self.late = k.Variable(np.zeros(5))

            def call(self, x):
                for first, second in zip(self.firsts, self.seconds, strict=True):
                    x = second(first(x))
                return x

        block = Block()
        block(np.ones((2, 7), "float32"))
        return [w.shape for w in block.get_weights()], [type(x).__name__ for x in block.layers]

    import kerasish

    assert make(kerasish) == make(keras)


def test_layer_utils_table():
    sub, on, off = layers.BatchNormalization(), Variable(1.0), Variable(1.0, trainable=False)
    sub.build((None, 1))
    learned, moving = sub.weights[:2], sub.weights[2:]
    assert layer_utils.gather_trainable_weights(True, [sub], [off, on]) == [*learned, on]
    assert layer_utils.gather_trainable_weights(False, [sub], [off, on]) == []
    assert layer_utils.gather_non_trainable_weights(True, [sub], [off, on]) == [*moving, off]
    assert layer_utils.gather_non_trainable_weights(False, [sub], [off, on]) == [
        *learned,
        on,
        *moving,
        off,
    ]


def test_a_network_refuses_add_variable():
    class Subclassed(Model):
        pass

    x = Input((1,))
    with pytest.raises(NotImplementedError, match="Assign variables to attributes"):
        Subclassed().add_variable((1,), "zeros")
    with pytest.raises(NotImplementedError):
        Model(x, x * 2).add_variable((1,), "zeros")


def test_a_frozen_layer_freezes_what_it_builds():
    class Lazy(Layer):
        def build(self, input_shape):
            self.norm = layers.BatchNormalization()

        def call(self, x):
            return self.norm(x)

    layer = Lazy(trainable=False)
    layer(np.ones((2, 1)))
    assert not layer.norm.trainable and layer.norm.gamma.trainable


def test_plus_equals_never_replaces_a_variable_on_an_attribute():
    owner = holder(steps=Variable(1.0))
    with pytest.raises(TypeError, match=r"steps\.assign_add"):
        owner.steps += 1
    total = owner.steps
    total += 1
    assert (float(total), float(owner.steps)) == (2, 1)
