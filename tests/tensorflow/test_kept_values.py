"""What scripts keep from one statement to the next, with TensorFlow's answers."""

import numpy as np
import pytest

import kerasish
import kerasish.tensorflow as tf

READS = {
    "stop_gradient": tf.stop_gradient,
    "unstack": lambda v: tf.unstack(v)[0],
    "index": lambda v: v[:1],
    "reshape": lambda v: tf.reshape(v, [2, 1]),
    "transpose": tf.transpose,
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("where", ["outside", "trainable", "in a call"])
def test_a_value_that_was_read_outlasts_an_assignment(name, where):
    variable = tf.Variable([1.0, 2.0], trainable=where == "trainable")

    def old_value(x=None):
        variable.assign([1.0, 2.0])
        old = READS[name](variable)
        variable.assign([5.0, 6.0])
        return old + 0

    class Reader(kerasish.Layer):
        def call(self, x):
            return old_value()

    found = Reader()(tf.ones(2)) if where == "in a call" else old_value()
    assert np.ravel(found.numpy())[0] == 1


def test_a_module_lists_a_dict_of_variables_by_key():
    module = tf.Module()
    module.table = {"b": tf.Variable(2.0), "a": tf.Variable(1.0)}
    assert list(map(float, module.variables)) == [1, 2]


def test_a_checkpoints_name_ends_in_its_number(tmp_path):
    checkpoint = tf.train.Checkpoint(step=tf.Variable(3))
    manager = tf.train.CheckpointManager(checkpoint, tmp_path, 2)
    manager.save(7)
    assert int(manager.latest_checkpoint.split("-")[-1]) == 7
    checkpoint.step.assign(0)
    checkpoint.restore(tf.train.latest_checkpoint(tmp_path))
    assert int(checkpoint.step) == 3


def test_looked_up_words_have_numpy():
    lookup = kerasish.layers.StringLookup(vocabulary=["a", "b"], invert=True)
    assert lookup([2, 1]).numpy().tolist() == [b"b", b"a"]
