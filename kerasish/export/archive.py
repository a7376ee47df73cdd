"""`ExportArchive`."""

from collections.abc import Callable, Iterable
from typing import Any

from kerasish.base import checks, registry
from kerasish.base.types import PathLike
from kerasish.export.functions import Function
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable


class ExportArchive:
    """Collects functions, and writes them with their variables for `saved_model.load`.

    Args:
        format: Keras's "tf_saved_model" too gets our folder, which TensorFlow does not read.

    >>> archive = kerasish.export.ExportArchive()
    >>> _ = archive.add_endpoint("double", lambda x: x * 2, [kerasish.TensorSpec((None,))])
    >>> archive.write_out("served", verbose=False)
    >>> kerasish.saved_model.load("served").double(np.array([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """

    def __init__(self, format: str = "saved_model") -> None:
        checks.choice(self, "format", format, ("saved_model", "tf_saved_model"))
        self._root: Any = Trackable()
        self._tracked: Any = Trackable()
        self._tracked.resources = []
        self._endpoints: dict[str, Function] = {}

    @property
    def variables(self) -> list[Variable]:
        """Of what is tracked."""
        return self._tracked.variables

    @property
    def trainable_variables(self) -> list[Variable]:
        """Of what is tracked."""
        return self._tracked.trainable_variables

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """Of what is tracked."""
        return self._tracked.non_trainable_variables

    def track(self, resource: Any) -> None:
        """Has the variables of a built layer or model saved, also those that no endpoint uses."""
        if not isinstance(resource, Trackable | Variable) or not getattr(resource, "built", True):
            raise checks.refuse(self, "resource", resource, "a built layer or model, or a variable")
        self._tracked.resources = [*self._tracked.resources, resource]

    def _add(self, name: str, value: Any) -> None:
        if hasattr(self._root, name) or name in ("signatures", "saved"):
            raise checks.refuse(self, "name", name, "one that is not taken")
        setattr(self._root, name, value)

    def add_endpoint(self, name: str, fn: Callable[..., Any], input_signature: Any = None) -> Any:
        """Makes `fn` a method of the loaded object. Returns it as a `kerasish.function`.

        Args:
            input_signature: A list with a `TensorSpec` for each argument. A `kerasish.function`
                that has one, or that has been called, needs none.
        """
        if input_signature is not None:
            fn = Function(fn, input_signature)
        elif not isinstance(fn, Function):
            raise checks.refuse(self, "input_signature", None, "a list of specs, for this function")
        self._add(name, fn)
        self._endpoints[name] = fn
        return fn

    def track_and_add_endpoint(
        self, name: str, resource: Any, input_signature: Any, **kwargs: Any
    ) -> Any:
        """For a layer's call, with these keywords, such as `training=False`."""
        self.track(resource)
        return self.add_endpoint(name, lambda *args: resource(*args, **kwargs), input_signature)

    def add_variable_collection(self, name: str, variables: Iterable[Variable]) -> None:
        """Makes the list an attribute of the loaded object."""
        variables = list(variables)
        if not all(isinstance(x, Variable) for x in variables):
            raise checks.refuse(self, "variables", variables, "a list of variables")
        self._add(name, variables)

    def write_out(self, filepath: PathLike, options: Any = None, verbose: bool = True) -> None:
        """Each endpoint is a signature too, and the first one also "serving_default"."""
        if not self._endpoints:
            raise ValueError("ExportArchive: it has no endpoints. Call add_endpoint first.")
        traces = {
            name: [*map(fn._kerasish_trace, fn._kerasish_signatures())]
            for name, fn in self._endpoints.items()
        }
        used = [x for found in traces.values() for trace in found for x in trace.variables]
        self._root.saved = unique([*self._tracked.weights, *used])
        served = {name: found[0] for name, found in traces.items()}
        served.setdefault("serving_default", next(iter(served.values())))
        save = registry.namespace("saved_model").save
        save(self._root, filepath, signatures=served, options=options)
        if verbose:
            print(f"Saved the endpoints {', '.join(self._endpoints)} to {filepath}")
