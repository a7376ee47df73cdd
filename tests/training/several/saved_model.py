"""Loads a saved model, fits it and saves it, in each process."""

import sys

from kerasish import saved_model


def fitted(path):
    loaded = saved_model.load(path)
    loaded.compile("sgd", "mse")
    loaded.fit([[1, 2], [3, 0], [4, 4], [2, 5]], [[1, 0]] * 4, shuffle=False, verbose=0)
    return loaded


if __name__ == "__main__":
    model = fitted(sys.argv[1])
    saved_model.save(model, sys.argv[2])
    assert (saved_model.load(sys.argv[2]).body.kernel.numpy() == model.body.kernel.numpy()).all()
