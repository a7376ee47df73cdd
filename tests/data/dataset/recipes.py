"""Pipelines that both `kerasish.data` and `tf.data` can build.

Run as a script in TensorFlow's environment, it writes what TensorFlow makes of them.
"""

import pickle
import random
import sys
from pathlib import Path

import numpy as np

SEEDS = range(100)


def random_pipeline(Dataset, seed, shuffles=False):
    """Its elements are `(x, {"y": y})`. Gives the steps too, for messages."""
    draw, steps = random.Random(seed), []

    def source():
        count = draw.choice([0, 1, 5, 12, 23, 23, 40])
        x, y = np.arange(count * 2.0).reshape(count, 2), np.arange(count)
        kind = draw.choice(["slices", "slices", "zip", "range"])
        steps.append((kind, count))
        if kind == "slices":
            return Dataset.from_tensor_slices((x, {"y": y}))
        numbers = Dataset.range(3, 3 + 2 * (count + (kind == "range")), 2)
        return Dataset.zip((Dataset.from_tensor_slices(x), {"y": numbers}))

    def flatten(x, rest):
        return Dataset.zip((x, rest))

    ds, is_batched = source(), False
    for _ in range(draw.randint(1, 7)):
        n, flag = draw.randint(1, 6), draw.random() < 0.5
        choices = {
            "take": lambda d, n=n: d.take(draw.choice([-1, 0, n, 3 * n, 5 * n, 5 * n])),
            "skip": lambda d, n=n: d.skip(draw.choice([0, 1, n, n] * 3 + [-1])),
            "repeat": lambda d: d.repeat(draw.choice([0, 1, 2, 2, 3, 3])),
            "forever": lambda d, n=n: d.repeat().take(7 * n),
            "map": lambda d, n=n: d.map(lambda x, r: (x * 2, {"y": r["y"] + n}), n % 3 or None),
            "cache": lambda d: d.cache(),
            "prefetch": lambda d, n=n: d.prefetch(n - 2),
            "enumerate": lambda d, n=n: d.enumerate(n).map(
                lambda i, e: (e[0], {"y": e[1]["y"] * i})
            ),
        }
        if shuffles:
            choices["shuffle"] = lambda d, n=n: d.shuffle(n * n)
            choices["seeded"] = lambda d, n=n, flag=flag: d.shuffle(n * n, n, flag)
        if is_batched:
            choices["unbatch"] = lambda d: d.unbatch()
        else:
            choices |= {
                "batch": lambda d, n=n, flag=flag: d.batch(n, flag),
                "padded_batch": lambda d, n=n, flag=flag: d.padded_batch(n, drop_remainder=flag),
                "filter": lambda d, n=n: d.filter(lambda x, r: r["y"] % (n + 1) > 0),
                "concatenate": lambda d: d.concatenate(source()),
                "window": lambda d, n=n, flag=flag: d.window(
                    n, draw.choice([None, 1, 4]), draw.randint(1, 3), flag
                ).flat_map(flatten),
            }
        name = draw.choice([*choices, "unbatch" if is_batched else "batch"])
        steps.append((name, n, flag))
        ds = choices[name](ds)
        is_batched = name in ("batch", "padded_batch") or (is_batched and name != "unbatch")
    return ds, steps


def examples(Dataset, TensorSpec, folder):
    slices = Dataset.from_tensor_slices

    def ragged():
        return (([0.5] * n, "w" * n) for n in (2, 1, 4))

    signature = TensorSpec((None,), "float32"), TensorSpec((), "string")
    rows = Dataset.from_generator(ragged, output_signature=signature)
    return {
        "python numbers": slices(([1, 2], [[0.5], [1]], [True, False], [2**40, 1])),
        "strings": slices({"a": ["x", "é"], "b": np.array([[b"p"], [b"q"]])}).batch(2),
        "one string": slices(["x", "é"]),
        "from_tensors": Dataset.from_tensors(([1, 2], "a")).repeat(2),
        "range": Dataset.range(9, 0, -4, output_type="float32"),
        "list result": Dataset.range(3).map(lambda i: [i, i + 1]),
        "constant result": Dataset.range(3).map(lambda i: (i, 1.5, "a")).batch(2),
        "zip of arguments": Dataset.zip(Dataset.range(3), slices(["a", "b"])),
        "zip of endless": Dataset.zip(Dataset.range(3), Dataset.range(2).repeat()),
        "signature": rows,
        "older signature": Dataset.from_generator(ragged, ("float64", "string"), ([None], [])),
        "args": Dataset.from_generator(range, "int32", (), args=(3,)),
        "padded": rows.padded_batch(2),
        "padded as told": rows.padded_batch(2, ([5], []), (-1.0, "?")),
        "padded to any": rows.map(lambda x, _: x).padded_batch(3, [-1], 9.0, True),
        "window count": Dataset.range(11).window(3, 2, 2).map(lambda _: 0),
        "whole window count": Dataset.range(11).window(3, 2, 2, True).map(lambda _: 0),
        "windows": Dataset.range(7).window(3, 1, 1, True).flat_map(lambda w: w.batch(3)),
        "batch of batches": Dataset.range(12).batch(2, True).batch(4),
        "files": Dataset.list_files([f"{folder}/texts/*/1.txt", f"{folder}/*/b/2*"], False),
    }


def loaders(utils, folder):
    def images(**options):
        options = {"image_size": (6, 9), "shuffle": False, "verbose": False} | options
        return utils.image_dataset_from_directory(f"{folder}/images", **options)

    def texts(**options):
        options = {"shuffle": False, "verbose": False} | options
        return utils.text_dataset_from_directory(f"{folder}/texts", **options)

    series = utils.timeseries_dataset_from_array
    x, y = np.arange(60.0).reshape(30, 2), np.arange(30)
    split = {"validation_split": 0.3, "seed": 5, "shuffle": True, "subset": "both"}
    made = {
        "images": images(batch_size=4),
        "images larger": images(image_size=40, batch_size=None, label_mode="categorical"),
        "images grey": images(color_mode="grayscale", label_mode=None),
        "images rgba": images(color_mode="rgba", class_names=["c", "a"], label_mode="binary"),
        "images cropped": images(crop_to_aspect_ratio=True, data_format="channels_first"),
        "images padded": images(pad_to_aspect_ratio=True, labels=[i % 4 for i in range(15)]),
        "images held out": images(**split)[1],
        **{f"images {x}": images(interpolation=x) for x in ("nearest", "area", "lanczos3")},
        "texts": texts(batch_size=5),
        "texts cut": texts(max_length=4, label_mode="categorical", batch_size=None),
        "texts held out": texts(**split)[1],
        "series": series(x, y, 4, batch_size=8),
        "series spaced": series(x, y[:25], 3, 2, 3, None, start_index=2, end_index=27),
        "series alone": series(y, None, 30),
    }
    for name, parts in {
        "arrays": utils.split_dataset((x, y), 0.7),
        "shuffled": utils.split_dataset([x, y], 5, 0.25, True, 3),
        "one array": utils.split_dataset(x, right_size=4),
        "batches": utils.split_dataset(series(x, y, 4, batch_size=8), 0.5),
    }.items():
        made[f"left of {name}"], made[f"right of {name}"] = parts
    return made


def describe(ds):
    return {
        "elements": list(ds.as_numpy_iterator()),
        "cardinality": ds.cardinality().numpy(),
        "class_names": getattr(ds, "class_names", None),
        "file_paths": getattr(ds, "file_paths", None),
    }


if __name__ == "__main__":
    import keras
    import tensorflow as tf

    folder, Dataset = sys.argv[1], tf.data.Dataset
    made = {seed: random_pipeline(Dataset, seed)[0] for seed in SEEDS}
    made |= examples(Dataset, tf.TensorSpec, folder) | loaders(keras.utils, folder)
    results = {name: describe(ds) for name, ds in made.items()}
    for name, ds in made.items():
        specs = tf.nest.flatten(ds.element_spec)
        results[name]["specs"] = [(tuple(spec.shape), spec.dtype.name) for spec in specs]
    Path(folder, "results").write_bytes(pickle.dumps(results))
