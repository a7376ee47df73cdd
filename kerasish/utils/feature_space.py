"""`FeatureSpace`: from the columns of a table to the vectors that a model takes."""

import builtins
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from kerasish import layers, ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, extras, naming, paths, registry
from kerasish.base.configurable import Configurable
from kerasish.base.errors import describe
from kerasish.base.types import Config, Nest, PathLike, Tensor
from kerasish.data import frames
from kerasish.data.dataset import Dataset
from kerasish.data.foreign import is_a
from kerasish.graph.symbol import KerasTensor, is_symbol
from kerasish.layers.preprocessing.values import on_host
from kerasish.models.saving import Saveable, save_model
from kerasish.utils.progbar import Progbar

_parts = registry.Family("feature", "keras.src.layers.preprocessing.feature_space")
_parts.alias(layers.Identity, "TFDIdentity")
_parts.alias(layers.Concatenate, "TFDConcat")
_KINDS = (
    "float", "float_normalized", "float_rescaled", "float_discretized", "integer_categorical",
    "string_categorical", "integer_hashed", "string_hashed",
)  # fmt: skip


@_parts.register
class Feature(Configurable, built_in=True):
    """A column's dtype, the layer that it goes through, and the form of the result."""

    def __init__(self, dtype: str, preprocessor: Any, output_mode: str) -> None:
        self.dtype, self.preprocessor = dtype, preprocessor
        modes = "int", "one_hot", "float"
        self.output_mode = checks.choice(self, "output_mode", output_mode, modes)
        if not isinstance(preprocessor, layers.Layer):
            raise checks.refuse(self, "preprocessor", preprocessor, "a layer")


@_parts.register
class Cross(Configurable, built_in=True):
    """The combinations of some features' ids, hashed into `crossing_dim` bins."""

    def __init__(
        self, feature_names: Iterable[str], crossing_dim: int, output_mode: str = "one_hot"
    ) -> None:
        self.feature_names = tuple(feature_names)
        self.name = "_X_".join(self.feature_names)
        self.crossing_dim = checks.integer(self, "crossing_dim", crossing_dim)
        self.output_mode = checks.choice(self, "output_mode", output_mode, ("int", "one_hot"))


def _named(name: str | None, kind: str) -> str:
    return f"{name or naming.generate_name(kind)}_preprocessor"


def _learns(layer: layers.Layer) -> bool:
    """Whether `adapt` is for it. It is not for one that was given its values."""
    if isinstance(layer, layers.Normalization):
        return layer._given is None
    if isinstance(layer, layers.Discretization):
        return layer.num_bins is not None
    return hasattr(layer, "adapt") and getattr(layer, "_can_adapt", True)


def _columns(data: Any, names: Sequence[str]) -> dict[str, Any]:
    """Of a dict, a frame or a frame's row."""
    if frames.is_frame(data):
        frame, why = frames.as_frame(data), "A FeatureSpace takes its features by name."
        places = frames.positions(frame.names, names, "the table", why)
        return {name: frame.column(at) for name, at in zip(names, places, strict=True)}
    if not isinstance(data, Mapping) and not frames.names_of_row(data):
        raise ValueError(
            f"FeatureSpace: got {type(data).__name__}, expected a dict of columns or a table."
        )
    frames.positions(list(data.keys()), names, "the data", "A FeatureSpace needs each feature.")
    frames.check_indexes({"data": (found := {name: data[name] for name in names})})
    return found


@contextmanager
def _parquet(source: Any) -> Iterator[Any]:
    """A path as an Arrow data set. Anything else is left as it is."""
    with ExitStack() as stack:
        if paths.is_path(source):
            reader = extras.require("pyarrow.dataset", "parquet", "Reading Parquet")
            source = reader.dataset(stack.enter_context(paths.local_copy(source)), format="parquet")
        yield source


def _column_reader(source: Any) -> Callable[[str], Iterable[Any]]:
    """A function that gives the batches in which to find a column. Files read only that one."""
    if is_a(source, "pyarrow.parquet", "ParquetFile"):
        return lambda name: source.iter_batches(columns=_check_in(source.schema_arrow, name))
    if is_a(source, "pyarrow.dataset", "Dataset"):
        return lambda name: source.to_batches(columns=_check_in(source.schema, name))
    if isinstance(source, Mapping) or frames.is_frame(source):
        source = [source]
    elif isinstance(source, Dataset):
        first = next(iter(source.take(1)), None)
        first = first[0] if isinstance(first, tuple) else first
        is_row = isinstance(first, dict) and not any(np.ndim(x) for x in first.values())
        source = source.batch(1024) if is_row else source
    elif isinstance(source, Iterator):  # It can be read only once.
        source = list(source)
    elif not isinstance(source, Iterable) or hasattr(source, "__array__"):
        expected = "a dict of columns, a table, a Parquet file, or batches of the first two"
        raise checks.refuse("FeatureSpace.adapt", "dataset", type(source), expected)
    return lambda name: (batch[0] if isinstance(batch, tuple) else batch for batch in source)


def _check_in(schema: Any, name: str) -> list[str]:
    frames.positions(schema.names, [name], "the file", "A FeatureSpace needs each feature.")
    return [name]


@registry.Family("layer", "keras.utils").register
class FeatureSpace(Saveable, built_in=True):
    """Normalizes, indexes, hashes, crosses and encodes named columns.

    It takes a dict of columns or of single values, a table, a table's row, or the path of a
    Parquet file. Columns that are not features are left out.

    Args:
        features: From a column's name to its kind: the name or the result of one of the class's
            methods, such as "float_normalized" or `FeatureSpace.string_hashed(64)`.
        output_mode: "concat" for one vector a row, of the features and then the crosses, each in
            the order of their names; or "dict".
        crosses: Tuples of the names of categorical features, or results of `cross`.
        crossing_dim: The bins of a cross that is given as a tuple.
        hashing_dim: The bins of a hashed feature that is given by name.
        num_discretization_bins: The bins of a "float_discretized" that is given by name.

    >>> space = FeatureSpace({"age": "float_normalized", "job": "string_categorical"})
    >>> space.adapt({"age": [20, 40], "job": ["cook", "cook"]}, verbose=0)
    >>> space({"age": 40, "job": "cook"}).tolist()
    [1.0, 0.0, 1.0]
    """

    cross, feature = Cross, Feature
    optimizer = None

    @classmethod
    def float(cls, name: str | None = None) -> Feature:
        """A number as it is."""
        return Feature("float32", layers.Identity(name=_named(name, "float")), "float")

    @classmethod
    def float_rescaled(
        cls, scale: builtins.float = 1.0, offset: builtins.float = 0.0, name: str | None = None
    ) -> Feature:
        """`x * scale + offset`."""
        layer = layers.Rescaling(scale, offset, name=_named(name, "float_rescaled"))
        return Feature("float32", layer, "float")

    @classmethod
    def float_normalized(cls, name: str | None = None) -> Feature:
        """A number at mean 0 and variance 1."""
        layer = layers.Normalization(name=_named(name, "float_normalized"))
        return Feature("float32", layer, "float")

    @classmethod
    def float_discretized(
        cls,
        num_bins: int | None,
        bin_boundaries: Sequence[builtins.float] | None = None,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """A number's bin: between the boundaries that are given, or else the data's quantiles."""
        if bin_boundaries is not None and num_bins == len(bin_boundaries) + 1:
            num_bins = None
        name = _named(name, "float_discretized")
        layer = layers.Discretization(bin_boundaries, num_bins, name=name)
        return Feature("float32", layer, output_mode)

    @classmethod
    def integer_categorical(
        cls,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """An integer's place among those that `adapt` has seen."""
        name = _named(name, "integer_categorical")
        layer = layers.IntegerLookup(max_tokens, num_oov_indices, name=name)
        return Feature("int64", layer, output_mode)

    @classmethod
    def string_categorical(
        cls,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """A string's place among those that `adapt` has seen."""
        name = _named(name, "string_categorical")
        layer = layers.StringLookup(max_tokens, num_oov_indices, name=name)
        return Feature("string", layer, output_mode)

    @classmethod
    def integer_hashed(
        cls, num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """An integer's hash, in `num_bins` bins."""
        layer = layers.Hashing(num_bins, name=_named(name, "integer_hashed"))
        return Feature("int64", layer, output_mode)

    @classmethod
    def string_hashed(
        cls, num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """A string's hash, in `num_bins` bins."""
        layer = layers.Hashing(num_bins, name=_named(name, "string_hashed"))
        return Feature("string", layer, output_mode)

    def __init__(
        self,
        features: Mapping[str, str | Feature],
        output_mode: str = "concat",
        crosses: Iterable[Sequence[str] | Cross] | None = None,
        crossing_dim: int = 32,
        hashing_dim: int = 32,
        num_discretization_bins: int = 32,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, autocast=False)
        if not features or not isinstance(features, Mapping):
            raise checks.refuse(self, "features", features, "a dict from column names to kinds")
        self.output_mode = checks.choice(self, "output_mode", output_mode, ("concat", "dict"))
        self.crossing_dim, self.hashing_dim = crossing_dim, hashing_dim
        self.num_discretization_bins = num_discretization_bins
        self.features = {key: self._feature(key, kind) for key, kind in features.items()}
        self.crosses = [
            x if isinstance(x, Cross) else Cross(x, crossing_dim) for x in crosses or ()
        ]
        self.preprocessors = {key: feature.preprocessor for key, feature in self.features.items()}
        self.crossers = {
            x.name: layers.HashedCrossing(x.crossing_dim, name=x.name) for x in self.crosses
        }
        self._check_parts()
        self._forget_graph()
        if not any(map(_learns, self.preprocessors.values())):
            self.build_from_config({})

    def _feature(self, name: str, kind: str | Feature) -> Feature:
        if isinstance(kind, Feature):
            return kind
        kind = checks.choice(self, f"features[{name!r}]", kind, _KINDS)
        bins = {"hashed": [self.hashing_dim], "discretized": [self.num_discretization_bins]}
        return getattr(self, str(kind))(*bins.get(str(kind).partition("_")[2], ()), name=name)

    def _check_parts(self) -> None:
        layers_in_use = list(self.preprocessors.values())
        for name, layer in self.preprocessors.items():
            if _learns(layer) and layers_in_use.count(layer) > 1:
                raise ValueError(
                    f"{describe(self)}: {name!r} shares its layer with another feature, and each "
                    "would undo what the other's adapt learns. Make one for each."
                )
        categorical = [key for key, x in self.features.items() if x.output_mode != "float"]
        for cross in self.crosses:
            if len(cross.feature_names) < 2 or not set(cross.feature_names) <= set(categorical):
                expected = f"two or more of the categorical features {frames.listed(categorical)}"
                raise checks.refuse(self, "crosses", cross.feature_names, expected)
        for name, part in self._outputs().items():
            if self.output_mode == "concat" and part.output_mode == "int":
                raise ValueError(
                    f"{describe(self)}: {name!r} gives ids, which are not to be concatenated with "
                    "floats. Give it output_mode='one_hot', or give the FeatureSpace 'dict'."
                )

    def _outputs(self) -> dict[str, Feature | Cross]:
        crosses = {cross.name: cross for cross in self.crosses}
        return dict([*sorted(self.features.items()), *sorted(crosses.items())])

    def _forget_graph(self) -> None:
        """What depends on the sizes that `adapt` finds."""
        self._kerasish_encoders: dict[str, layers.Layer] = {}
        self._kerasish_symbols: tuple[dict[str, KerasTensor], Nest] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kerasish_symbols": None}

    def _require_adapted(self) -> None:
        if not self.built:
            raise ValueError(f"{describe(self)} has learnt nothing yet. Call adapt(data) first.")

    @contextmanager
    def _naming(self, feature: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"In the feature {feature!r} of {describe(self)}.")
            raise

    def _as_tensor(self, name: str, column: Any) -> Tensor:
        if is_symbol(column) or (kernels.is_tensor(column) and not isinstance(column, np.ndarray)):
            return column
        return on_host(f"The feature {name!r}", column)

    def adapt(self, dataset: Any, verbose: int = 1) -> None:
        """Learns each feature's statistics or vocabulary.

        Args:
            dataset: A dict of columns or a table; a `Dataset` or another iterable of batches of
                those; or Parquet, as a file's or folder's path, a `ParquetFile` or an Arrow data
                set. It is read once for each feature that learns.
        """
        names = [name for name, layer in self.preprocessors.items() if _learns(layer)]
        bar = Progbar(len(names), verbose=verbose, unit_name="feature")
        with _parquet(dataset) as source:
            batches_with = _column_reader(source)
            for name in names:
                columns = (_columns(batch, [name])[name] for batch in batches_with(name))
                with self._naming(name):
                    arrays = (on_host(self, column) for column in columns)
                    self.preprocessors[name].adapt(map(_as_rows, arrays))
                bar.add(1)
        self._forget_graph()
        self.build_from_config({})

    def _encoder(self, name: str) -> layers.Layer:
        if name not in self._kerasish_encoders:
            source = (self.preprocessors | self.crossers)[name]
            if (width := getattr(source, "_width", None)) is None:
                raise ValueError(
                    f"{describe(self)}: {name!r} has output_mode='one_hot', but the number of ids "
                    f"of {describe(source)} is not known. Encode them in it, and use 'float'."
                )
            self._kerasish_encoders[name] = layers.CategoryEncoding(width, "multi_hot")
        return self._kerasish_encoders[name]

    def __call__(self, data: Any, **kwargs: Any) -> Nest:
        with _parquet(data) as source:
            if paths.is_path(data):
                source = source.to_table([_check_in(source.schema, x)[0] for x in self.features])
            return self.call(source)

    def call(self, data: Any) -> Nest:
        self._require_adapted()
        given = _columns(data, list(self.features))
        columns = {name: self._as_tensor(name, column) for name, column in given.items()}
        counts = {name: x.shape[0] if x.ndim else 1 for name, x in columns.items()}
        if len(set(counts.values()) - {None}) > 1:
            raise ValueError(f"{describe(self)}: got the lengths {counts}, expected one length.")
        values = {}
        for name, column in columns.items():
            with self._naming(name):
                values[name] = self.preprocessors[name](_as_rows(column))
        for cross in self.crosses:
            values[cross.name] = self.crossers[cross.name]([values[x] for x in cross.feature_names])
        outputs = {}
        for name, part in self._outputs().items():
            x = self._encoder(name)(values[name]) if part.output_mode == "one_hot" else values[name]
            is_cast = part.output_mode == "float" and not dtypes.is_float(x.dtype)
            outputs[name] = ops.cast(x, dtypes.floatx()) if is_cast else x
        is_one_row = not all(x.ndim for x in columns.values())
        if self.output_mode == "dict":
            return {name: x[0] for name, x in outputs.items()} if is_one_row else outputs
        joined = ops.concatenate(list(outputs.values()), -1)
        return joined[0] if is_one_row else joined

    def _symbols(self) -> tuple[dict[str, KerasTensor], Nest]:
        if self._kerasish_symbols is None:
            inputs = {
                name: layers.Input((1,), dtype=feature.dtype, name=name)
                for name, feature in self.features.items()
            }
            self._kerasish_symbols = inputs, self.call(inputs)
        return self._kerasish_symbols

    def get_inputs(self) -> dict[str, KerasTensor]:
        """An `Input` for each feature, for a model that takes raw columns."""
        return self._symbols()[0]

    def get_encoded_features(self) -> Nest:
        """The symbolic outputs for `get_inputs()`, on which to build a model."""
        return self._symbols()[1]

    def get_config(self) -> Config:
        config = super().get_config()
        return {key: value for key, value in config.items() if key not in ("trainable", "dtype")}

    def get_build_config(self) -> Config | None:
        built = {name: layer.get_build_config() for name, layer in self.preprocessors.items()}
        return {name: config or {} for name, config in built.items()} if self.built else None

    def _kerasish_before_calls(self) -> Config:
        return {"build_config": registry.serialize(self.get_build_config())}

    def build_from_config(self, config: Config) -> None:
        for name, layer in self.preprocessors.items():
            if not layer.built and config.get(name):
                layer.build_from_config(config[name])
        self.built = True

    def save(self, filepath: PathLike) -> None:  # type: ignore[override]
        """Writes a `.keras` file, which `load_model` reads."""
        self._require_adapted()
        save_model(self, filepath, include_optimizer=False)


def _as_rows(column: Tensor) -> Tensor:
    return (
        column.reshape(1, 1) if not column.ndim else column[:, None] if column.ndim == 1 else column
    )
