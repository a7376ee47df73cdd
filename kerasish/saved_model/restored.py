"""What loaded objects are made of, in place of the classes that were saved."""

from typing import Any, NoReturn

from kerasish.base import nest, policies
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import DType, Nest
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.functions import is_within
from kerasish.export.signatures import Mismatch, spec_of
from kerasish.graph.op import op
from kerasish.layers import Layer
from kerasish.models import Model
from kerasish.saved_model.training import Modes, Traced, frozen_among
from kerasish.tensors import batch
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.walk import Holding, StateHolder

# Format version 1 had no training calls, and listed by these keys what they would have done.
_LOST = {
    "draws": "dropout or other random draws",
    "mode": "what its call did only in training, such as updating statistics",
    "losses": "its regularizers and added losses",
    "constraints": "the constraints on its weights",
}
_OR_ELSE = "Call it with training=False, or train it from a .keras file."


class MissingFunction:
    """Stands for a regularizer, a constraint or an added loss that could not be saved."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __call__(self, *args: Any) -> NoReturn:
        raise ValueError(f"{self.message} To train the model, load it from a .keras file.")


class LoadedFunction:
    """A call runs the first of `concrete_functions` that its arguments fit."""

    def __init__(self, name: str, concrete_functions: list[ConcreteFunction]) -> None:
        self.name, self.concrete_functions = name, concrete_functions

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        def loaded_function(*args: Any, **kwargs: Any) -> Nest:
            reasons = []
            for concrete in self._by_preference(args, kwargs):
                try:
                    inputs = concrete._kerasish_inputs(args, kwargs, use_defaults=True)
                except Mismatch as error:
                    reasons.append(f"\n  {concrete._kerasish_heading()}: {error}.")
                else:
                    return concrete._kerasish_run(inputs)
            raise Mismatch(f"{self.name} was not saved for these arguments:{''.join(reasons)}")

        return op(loaded_function)(*args, **kwargs)

    def _exact(self, args: tuple, kwargs: dict) -> list[ConcreteFunction]:
        """Those that take the arguments without a cast."""
        signature = self.concrete_functions[0]._kerasish_signature
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError:
            return []
        call.apply_defaults()
        specs = nest.map_leaves(spec_of, dict(call.arguments))
        return [f for f in self.concrete_functions if is_within(specs, f._kerasish_specs)]

    def _by_preference(self, args: tuple, kwargs: dict) -> list[ConcreteFunction]:
        functions = self.concrete_functions
        return (len(functions) > 1 and self._exact(args, kwargs)) or functions

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The saved trace for these specs. With only one, they may be left out."""
        is_only = not args and not kwargs and len(self.concrete_functions) == 1
        for concrete in self.concrete_functions if is_only else self._exact(args, kwargs):
            return concrete
        saved = "".join(f"\n  {f._kerasish_heading()}" for f in self.concrete_functions)
        raise Mismatch(f"{self.name} cannot be traced again, and was saved only as:{saved}")

    def __repr__(self) -> str:
        return f"<loaded function {self.name}>"


class LoadedHolder(StateHolder, built_in=True):
    """Stands for a metric, or for anything else whose variables are not weights."""

    _kerasish_saved: tuple[Holding, ...] = ()

    def _kerasish_holdings(self) -> list[Holding]:
        saved = {id(item) for _, item in self._kerasish_saved}
        added = super()._kerasish_holdings()
        return [*self._kerasish_saved, *(new for new in added if id(new.item) not in saved)]

    def __setattr__(self, name: str, value: Any) -> None:
        before = vars(self).get(name)
        if value is not before and any(before is item for _, item in self._kerasish_saved):
            raise AttributeError(
                f"{describe(self)}: its saved functions would go on using the old {name!r}. To "
                "change a variable, use `assign`."
            )
        super().__setattr__(name, value)


class LoadedObject(LoadedHolder, Trackable, built_in=True):
    """Stands for a `Trackable`. It is callable if its `__call__` was a `kerasish.function`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        if "__call__" not in vars(self):
            raise TypeError("This loaded object has no saved `__call__`. Call its functions.")
        return vars(self)["__call__"](*args, **kwargs)


class LoadedLayer(LoadedHolder, Layer, built_in=True):
    """Stands for a layer. A call runs the graph that was saved for its mode."""

    _kerasish_inference: ConcreteFunction | str = ""  # Or why there is none.
    _kerasish_modes = Modes()
    _kerasish_runs_trace = True

    def __init__(self, name: str, policy: str, lost: list[str]) -> None:
        saved = policies.get(policy)
        # The graph has its own casts, so no policy, the global one least of all, may add any.
        super().__init__(name=name, autocast=False, dtype="float32")
        self._kerasish_policy, self._kerasish_lost = saved, [key for key in _LOST if key in lost]
        self.built = True

    @property
    def dtype_policy(self) -> policies.DTypePolicy:
        return vars(self).get("_kerasish_policy", self._dtype_policy)

    @dtype_policy.setter
    def dtype_policy(self, policy: DType) -> None:
        raise AttributeError(f"{describe(self)}: its dtypes were fixed when it was saved.")

    def _training_call(self) -> Traced | None:
        modes, is_frozen = self._kerasish_modes, getattr(context.call, "frozen", False)
        if lost := [_LOST[key] for key in self._kerasish_lost if key == "draws" or not is_frozen]:
            return f"It was saved without: {'; '.join(lost)}. Export it again."
        frozen = [is_frozen or flag for flag in frozen_among(modes.watched, self)]
        return next(
            (traced for key, traced in modes.training if key == frozen),
            "What it computes depends on which of its layers are frozen, and it was saved only "
            "with all, none, or those that were frozen then. Freeze them before exporting.",
        )

    def call(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Nest:
        if isinstance(self._kerasish_inference, str):
            raise TypeError(f"{describe(self)} cannot be called. {self._kerasish_inference}")
        traced = self._training_call() if training else self._kerasish_modes.evaluation
        if traced is None or (isinstance(traced, str) and not training):
            return self._kerasish_inference(*args, **kwargs)
        if batch.is_divided():
            traced = "Its graph would see only this process's rows."
        if isinstance(traced, str):
            raise ValueError(f"{describe(self)} cannot run in training. {traced} {_OR_ELSE}")
        outputs, losses = traced(*args, **kwargs)
        self.add_loss(losses)
        return outputs

    def get_config(self) -> NoReturn:
        raise NotImplementedError(
            f"{describe(self)} came from a saved model and has no config. Save it with "
            "kerasish.saved_model.save, or its weights with save_weights."
        )


class LoadedModel(LoadedLayer, Model, built_in=True):
    """Stands for a model, and can be compiled and fitted."""

    def serve(self, *args: Any, **kwargs: Any) -> Nest:
        """The inference call, by the name that Keras's exports have for it."""
        return self(*args, **kwargs, training=False)


CLASSES: dict[str, type[LoadedHolder]] = {
    "model": LoadedModel, "layer": LoadedLayer, "object": LoadedObject, "holder": LoadedHolder,
}  # fmt: skip
