"""`training_config`: the arguments of `compile` in an `.h5` file."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from kerasish import losses, metrics, optimizers
from kerasish.base import nest
from kerasish.base.built_in import has_built_in
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config
from kerasish.formats.legacy import keras2
from kerasish.formats.legacy.entries import drop, is_entry, is_users, rename

# Whether a load compiles. To convert a file, the optimizer is needed and the losses are not.
Compiling = bool | Literal["to convert"]
TO_CONVERT: Compiling = "to convert"
_ACCURACY = "accuracy", "acc"
_RENAMED = {"cosine_proximity": "cosine_similarity", "huber_loss": "huber", "logcosh": "log_cosh"}
# What came with Keras 3: names in lower case, and options with the value that leaves them unused.
_NEW_CLASSES = (
    "ctc", "dice", "tversky", "pearsoncorrelation", "concordancecorrelation", "lamb", "muon",
    "categoricalgeneralizedcrossentropy", "circle", "sparsecategoricalfocalcrossentropy",
    "multioptimizer", "schedulefreeadamw", "torchoptimizer",
)  # fmt: skip
_NEW_OPTIONS: dict[str, Config] = {
    "keras.optimizers": {"loss_scale_factor": None, "gradient_accumulation_steps": None},
    "SparseCategoricalCrossentropy": {"axis": -1, "label_smoothing": 0.0},
    "SparseTopKCategoricalAccuracy": {"from_sorted_ids": False},
}


def _scaled(config: Config) -> Any:
    """tf.keras's wrapper also had a fixed scale, and at first kept its settings in an object."""
    inner = optimizer(config.get("inner_optimizer") or config["optimizer"])
    if config.get("dynamic") is False:
        inner.loss_scale_factor = config["initial_scale"]
        return inner
    names = "initial_scale", "dynamic_growth_steps"
    return optimizers.LossScaleOptimizer(inner, **{k: config[k] for k in names if config.get(k)})


def optimizer(entry: Config) -> Any:
    if entry["class_name"].startswith("LossScaleOptimizer"):
        return _scaled(entry["config"])
    name, config = entry["class_name"], dict(entry["config"])
    if not is_users(name):
        name = name.rpartition(">")[2]
    rename(config, lr="learning_rate")
    drop(config, "is_legacy_optimizer", "jit_compile", "schedule_decay")
    if name == "Nadam":
        drop(config, "decay")  # It was not a rate's decay, but the constant of Nadam's formula.
    if name == "Adagrad":
        config.setdefault("initial_accumulator_value", 0.0)
    if is_entry(rate := config.get("learning_rate")):
        config["learning_rate"] = optimizers.schedules.deserialize(rate)
    return optimizers.deserialize({"class_name": name, "config": config})


def _named(value: Any) -> Any:
    if is_entry(value) and value["class_name"] == "function":
        value = value["config"]
    return _RENAMED.get(value, value) if isinstance(value, str) and not is_users(value) else value


def loss(value: Any) -> Any:
    if not is_entry(value := _named(value)):
        return value
    config = dict(value["config"])
    if config.get("reduction") == "auto":
        del config["reduction"]
    function = _named(config.pop("fn", None))
    if value["class_name"] == "LossFunctionWrapper":
        return function
    return losses.deserialize({"class_name": value["class_name"], "config": config})


def metric(value: Any) -> Any:
    """tf.keras recorded a metric that was given by name or as a function in its wrapper."""
    if not is_entry(value := _named(value)):
        return value
    config = dict(value["config"])
    if value["class_name"] == "MeanMetricWrapper":
        function = _named(config.pop("fn"))
        if config.get("name") in _ACCURACY:
            return config["name"]
        return metrics.MeanMetricWrapper(metrics.get(function), **config)
    return metrics.deserialize({"class_name": value["class_name"], "config": config})


def _for_outputs(spec: Any, count: int) -> Any:
    """A flat list of metrics was for every output, and one output might have a list of lists."""
    if not isinstance(spec, list) or not spec:
        return spec or None
    if count == 1:
        return [entry for entry in nest.flatten(spec, is_entry) if entry is not None] or None
    return spec if any(isinstance(entry, list) for entry in spec) else [spec] * count


def _or_as_stated(convert: Callable[[Any], Any], value: Any) -> Any:
    """What needs the user's code keeps its name and config."""
    try:
        return convert(value)
    except ValueError:
        is_wrapper = is_entry(value) and value["class_name"] == "MeanMetricWrapper"
        return _named(value["config"]["fn"]) if is_wrapper else value


def compile_arguments(config: Config, output_count: int, by_keras_3: bool) -> Config:
    config = keras2.decoded(config)
    arguments = {
        "optimizer": optimizer(config.get("optimizer_config") or config["optimizer"]),
        "loss": nest.map_leaves(partial(_or_as_stated, loss), config.get("loss"), is_entry),
        "loss_weights": config.get("loss_weights"),
    }
    for key in "metrics", "weighted_metrics":
        spec = config.get(key) if by_keras_3 else _for_outputs(config.get(key), output_count)
        arguments[key] = nest.map_leaves(partial(_or_as_stated, metric), spec, is_entry)
    return arguments


def try_to_compile(
    model: Any, path: str, arguments: Callable[[], Config], is_config: bool, mode: Compiling
) -> bool:
    """`arguments` gives those of `compile`; or if `is_config`, that of `compile_from_config`."""
    cls, given = type(model), None
    try:
        is_ours = [has_built_in(cls, name) for name in ("compile", "compile_from_config")]
        if is_ours == [False, True]:
            raise TypeError(f"{cls.__name__} has its own compile, and no compile_from_config")
        given = arguments()
        model.compile_from_config(given) if is_config else model.compile(**given)
    except Exception as error:
        if mode == TO_CONVERT:
            return _compile_by_name(model, path, given, error)
        warn(
            f"{path!r} was loaded, but not compiled: {str(error).rstrip('.')}. Pass what is "
            "missing in custom_objects, or call compile, or pass compile=False."
        )
        return False
    return True


def _compile_by_name(model: Any, path: str, given: Config | None, error: Exception) -> bool:
    """The model can then only be saved: its losses and metrics are no more than their configs."""
    try:
        if given is None:
            raise error
        model.compile_from_config({"optimizer": given["optimizer"], "auto_scale_loss": False})
    except Exception as cause:
        raise FileError(
            f"The optimizer of {path!r} cannot be kept: {str(cause).rstrip('.')}. Convert it in "
            "Python, with custom_objects, or pass --no-optimizer."
        ) from cause
    model._kerasish_compiled_with = {key: given.get(key) for key in model._kerasish_compiled_with}
    return True


# --- Writing.


def _for_keras_2(value: Any) -> Any:
    """Raises LookupError for what Keras 2 lacks."""
    name = value["class_name"] if is_entry(value) else value
    if isinstance(name, str) and name.replace("_", "").lower() in _NEW_CLASSES:
        raise LookupError(name)
    if not is_entry(value):
        return value
    if name == "function":
        return value["config"]
    config = nest.map_leaves(_for_keras_2, value["config"], is_entry)
    module = str(value.get("module"))
    if not module.startswith("keras."):
        return {"class_name": value.get("registered_name") or name, "config": config}
    if name == "LossScaleOptimizer":
        drop(config, "name")
        return {"class_name": "LossScaleOptimizerV3", "config": config | {"dynamic": True}}
    for key, unset in (_NEW_OPTIONS.get(module, {}) | _NEW_OPTIONS.get(name, {})).items():
        if config.pop(key, unset) != unset:
            raise LookupError(key)
    if module == "keras.losses":
        drop(config, "dtype")
        config["reduction"] = config.get("reduction") or "none"
        if config["reduction"].startswith("mean"):
            raise LookupError("reduction")
    elif module == "keras.optimizers":
        config["is_legacy_optimizer"] = False
        name = f"Custom>{name}" if name in ("Adafactor", "Lion") else name
    return {"class_name": name, "config": config}


def training_config(settings: Config) -> Config | None:
    """From `get_compile_config`. None where Keras 2 would fail on it, so that the model loads."""
    keys = "optimizer", "loss", "loss_weights", "metrics", "weighted_metrics"
    try:
        config = nest.map_leaves(_for_keras_2, {key: settings.get(key) for key in keys}, is_entry)
    except LookupError:
        return None
    rename(config, optimizer="optimizer_config")
    return config if config["optimizer_config"] else None
