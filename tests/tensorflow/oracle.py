"""Compares expressions with TensorFlow's recorded answers, so that the tests need no TensorFlow.

`cases/NAME.txt` has an expression on each line, over `tf`, `np` and the names that its lines of the
form `name = ...` assign. To record `cases/NAME.json`, run this with a Python that has TensorFlow:

    python tests/tensorflow/oracle.py NAME...
"""

import json
import re
import sys
from pathlib import Path

import numpy as np

CASES = Path(__file__).parent / "cases"
_STATEMENT = re.compile(r"[\w, ]+ = |import |from ")


def _lines(name):
    lines = (CASES / f"{name}.txt").read_text().splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def expressions(name):
    return [line for line in _lines(name) if not _STATEMENT.match(line)]


def scope(name, tf):
    names = {"tf": tf, "np": np}
    exec("\n".join(filter(_STATEMENT.match, _lines(name))), names)
    return names


def described(value):
    """A tensor as "dtype", shape and flat values; anything else as JSON has it."""
    if isinstance(value, dict):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if hasattr(value, "numpy") or isinstance(value, np.ndarray | np.generic):
        value = value.numpy() if hasattr(value, "numpy") else value
        array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
        if array.dtype.kind in "OSU":
            flat = [x if isinstance(x, str) else x.decode("latin-1") for x in array.flat]
        elif array.dtype.kind == "f":
            flat = [float(f"{x:.7g}") for x in array.flat]
        else:
            flat = array.ravel().tolist()
        dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
        return {"dtype": dtype, "shape": list(array.shape), "values": flat}
    return value.decode("latin-1") if isinstance(value, bytes) else value


def answer(expression, names):
    try:
        return described(eval(expression, names))
    except Exception as error:
        print(f"{expression} raises {type(error).__name__}: {str(error)[:150]}")
        return "raises"


def recorded(name):
    return json.loads((CASES / f"{name}.json").read_text())


def assert_same(actual, expected, tolerance=2e-5):
    if isinstance(expected, dict) and "values" in expected and "float" in expected["dtype"]:
        assert isinstance(actual, dict), f"got {actual!r}, expected a tensor"
        assert (actual["dtype"], actual["shape"]) == (expected["dtype"], expected["shape"])
        np.testing.assert_allclose(actual["values"], expected["values"], tolerance, tolerance)
    elif isinstance(expected, dict) and "values" not in expected:
        assert actual.keys() == expected.keys()
        assert_same([actual[key] for key in expected], list(expected.values()), tolerance)
    elif isinstance(expected, list) and isinstance(actual, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert actual == expected, f"got {actual!r:.300}, expected {expected!r:.300}"


def check(expression, names, expected, tolerance=2e-5):
    """Where TensorFlow raises, so must we."""
    if expected == "raises":
        assert answer(expression, names) == "raises"
    else:
        assert_same(described(eval(expression, names)), expected, tolerance)


if __name__ == "__main__":
    import tensorflow

    for chosen in sys.argv[1:]:
        known = scope(chosen, tensorflow)
        rows = [
            f"{json.dumps(line)}:{json.dumps(answer(line, known), separators=(',', ':'))}"
            for line in expressions(chosen)
        ]
        (CASES / f"{chosen}.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
