"""The parts of TensorFlow that are not offered, each with what to use instead."""

from typing import Any, NoReturn

SPARSE = "Sparse tensors are not offered: use dense ones, or an Embedding for ids"
RAGGED = "Ragged tensors are not offered: pad the rows, as padded_batch does, and use a mask"
LITE = "TensorFlow Lite is not offered: use model.export(path, format='onnx')"
TPU = "TPUs are not offered: use a CPU or a GPU, with tf.distribute.get_strategy()"
ESTIMATORS = "Estimators are not offered: use a Keras model with compile and fit"
COLUMNS = "Feature columns are not offered: use layers such as StringLookup and Normalization"
GRAPHS = "Graph mode is not offered: call functions directly, and use tf.GradientTape"
CLUSTERS = "TensorFlow's clusters are not offered: start the script with torchrun"


class NotOfferedError(NotImplementedError, AttributeError, ValueError):
    """An AttributeError for `hasattr`, and a ValueError since scripts catch that to find a TPU."""


class _Refused(type):
    """A class, so that imports, annotations and `isinstance` work. Any real use raises."""

    _reason: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotOfferedError(f"tf.{cls.__name__}: {cls._reason}.")

    def __getattr__(cls, name: str) -> NoReturn:
        raise NotOfferedError(f"tf.{cls.__name__}.{name}: {cls._reason}.")


def refused(reason: str, names: str, **offered: Any) -> dict[str, Any]:
    """A stand-in for each of the names, by its last part. It has the attributes `offered`."""
    fields = {"_reason": reason} | offered
    return {name.rpartition(".")[2]: _Refused(name, (), fields) for name in names.split()}


def is_refused(x: object) -> bool:
    return isinstance(x, _Refused)


def _to_dense(sp_input: Any, default_value: Any = None, name: str | None = None) -> Any:
    """For what `tf.io.VarLenFeature` parses."""
    if not hasattr(sp_input, "to_dense"):
        raise NotOfferedError(f"tf.sparse.to_dense: {SPARSE}.")
    return sp_input.to_dense(default_value)


_OF_GRAPHS = """Graph GraphDef GraphKeys ConfigProto InteractiveSession Session get_default_graph
    get_variable global_variables_initializer gradients hessians import_graph_def placeholder
    reset_default_graph variable_scope"""
AT_TOP = {
    **refused(SPARSE, "sparse", to_dense=staticmethod(_to_dense)),
    **refused(SPARSE, "IndexedSlices SparseTensor SparseTensorSpec sets"),
    **refused(RAGGED, "ragged RaggedTensor RaggedTensorSpec"),
    **refused(LITE, "lite"),
    **refused(TPU, "tpu"),
    **refused(ESTIMATORS, "estimator"),
    **refused(COLUMNS, "feature_column"),
    **refused(GRAPHS, _OF_GRAPHS),
    **refused("TensorFlow's profiler is not offered: use torch.profiler", "profiler"),
}
