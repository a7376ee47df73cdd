"""What we offer under one of Keras 3's names takes its arguments, in its order, with its
defaults.
"""

import inspect
import operator

import pytest

import kerasish

NAMESPACES = (
    "activations", "constraints", "initializers", "layers", "losses", "metrics", "ops", "ops.image",
    "ops.linalg", "optimizers", "optimizers.schedules", "random", "regularizers",
)  # fmt: skip
UTILS = (
    "Progbar", "array_to_img", "clear_session", "get_file", "get_source_inputs", "img_to_array",
    "load_img", "normalize", "pad_sequences", "plot_model", "register_keras_serializable",
    "save_img", "set_random_seed", "to_categorical", "image_dataset_from_directory",
    "split_dataset", "text_dataset_from_directory", "timeseries_dataset_from_array",
)  # fmt: skip
DATASETS = "california_housing", "cifar10", "cifar100", "fashion_mnist", "imdb", "mnist", "reuters"
OTHERS = [
    *(f"utils.{name}" for name in UTILS),
    *(f"datasets.{name}.load_data" for name in DATASETS),
    "models.Sequential",
    "models.clone_model",
]
# One function serves every namespace, so what it is given has one name.
SHARED = {"serialize", "deserialize"}
OTHER_DEFAULTS = {
    ("multi_hot", "num_classes"): "Keras's None is an error",
    ("categorical_generalized_cross_entropy", "q"): "0.5, as its class has",
    ("pad_sequences", "dtype"): "int32 too, wherever that changes no value",
    **{(f"AveragePooling{n}D", "pool_size"): "2, as in Keras 2" for n in (1, 2, 3)},
}


def parameters(function):
    """The named ones.

    An optimizer's `*options` stands for the base class's that are not yet named.
    """
    found = {}
    for p in inspect.signature(
        function.__init__ if isinstance(function, type) else function
    ).parameters.values():
        if p.name == "options" and p.kind is p.VAR_POSITIONAL:
            found |= {q.name: q for q in parameters(kerasish.Optimizer) if q.name not in found}
        elif p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name != "self":
            found[p.name] = p
    return list(found.values())


def essence(default):
    """One size stands for the same size on every axis, and names match in any case."""
    if isinstance(default, tuple) and len(set(default)) == 1:
        return essence(default[0])
    return default.lower() if isinstance(default, str) else default


def differences(ours, theirs):
    mine, wanted = parameters(ours), parameters(theirs)
    positional = [[p.name for p in ps if p.kind < p.KEYWORD_ONLY] for ps in (mine, wanted)]
    if positional[0][: len(positional[1])] != positional[1]:
        yield f"takes {positional[0]}, not {positional[1]}"
    defaults = {p.name: p.default for p in mine}
    for p in wanted:
        default = defaults.get(p.name, "missing")
        if p.name == "name" and default is None and isinstance(p.default, str):
            default = default_name(ours)
        if essence(default) != essence(p.default) and (ours.__name__, p.name) not in OTHER_DEFAULTS:
            yield f"has {p.name}={default!r}, not {p.default!r}"


def default_name(cls):
    return cls(*(1 for p in parameters(cls) if p.default is p.empty)).name


@pytest.mark.parametrize("namespace", [*NAMESPACES, None])
def test_arguments_are_those_of_keras(keras, namespace):
    paths = OTHERS
    if namespace:
        ours, theirs = map(operator.attrgetter(namespace), (kerasish, keras))
        names = {name for name in dir(theirs) if name[0] != "_" and hasattr(ours, name)} - SHARED
        paths = [f"{namespace}.{name}" for name in sorted(names)]
    pairs = {
        path: [operator.attrgetter(path)(root) for root in (kerasish, keras)] for path in paths
    }
    found = [
        f"{path} {difference}"
        for path, pair in pairs.items()
        if callable(pair[1]) and not (pair[0].__doc__ or "").startswith("Not offered")
        for difference in differences(*pair)
    ]
    assert len(pairs) > 5
    assert not found, "\n".join(found)
