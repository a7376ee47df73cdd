"""What the applications share: their arguments, their two ends, and the loading of weights."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from kerasish import activations, layers
from kerasish.applications import published
from kerasish.applications.imagenet_utils import CLASSES, correct_pad
from kerasish.base import checks, paths, settings
from kerasish.base.errors import warn
from kerasish.base.types import Activation, Function, PathLike, Shape
from kerasish.graph.symbol import KerasTensor
from kerasish.models import Model
from kerasish.utils.layer_utils import get_source_inputs

Weights = PathLike | None

_ARGUMENTS = {
    "include_top": "Whether to end in a classifier. Without one, the model gives features.",
    "weights": '"imagenet" for the published file, the path of a file, or None for random ones.',
    "input_tensor": "A symbolic tensor to build on, in place of a new `Input`.",
    "input_shape": "Of one image, without the batch axis.",
    "pooling": 'Without the top: "avg" or "max" for a vector per image, None for a feature map.',
    "classes": "With the top: how many outputs.",
    "classifier_activation": "With the top: None gives logits.",
    "include_preprocessing": "Whether the model scales pixels from 0 to 255 itself.",
    "alpha": "Multiplies each layer's width.",
    "minimalistic": "Leaves out squeeze-and-excite, hard swish and kernels of 5 by 5.",
    "dropout_rate": "The rate in the top.",
    "name": "The model's name.",
}


class Application(Protocol):
    """What editors show for the functions that `application` makes."""

    def __call__(
        self,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        name: str = ...,
    ) -> Model: ...


def channel_axis(last: int = -1) -> int:
    """`last` is how to spell the last axis, which shows in configs."""
    return 1 if settings.image_data_format() == "channels_first" else last


def channels_of(x: KerasTensor) -> int:
    return x.shape[channel_axis()] or 0


def rounded(filters: float) -> int:
    """The nearest multiple of 8 that is no more than a tenth less."""
    nearest = max(int(filters + 4) // 8 * 8, 8)
    return nearest + 8 if nearest < 0.9 * filters else nearest


def sides(shape: Shape) -> tuple:
    """The height and the width, from the shape of an image or of a batch."""
    return tuple(shape[-2:] if channel_axis() == 1 else shape[-3:-1])


def image_shape(height: int | None, width: int | None, channels: int) -> tuple:
    return (channels, height, width) if channel_axis() == 1 else (height, width, channels)


def pad_for_halving(x: KerasTensor, kernel_size: int, name: str) -> KerasTensor:
    return layers.ZeroPadding2D(correct_pad(x, kernel_size), name=name)(x)


@dataclass
class Frame:
    """The arguments that every application takes. `owner` names the application in errors."""

    owner: str
    include_top: bool
    weights: Weights
    input_tensor: KerasTensor | None
    input_shape: Shape
    pooling: str | None
    classes: int
    classifier_activation: Activation

    def __post_init__(self) -> None:
        owner, weights = self.owner, self.weights
        is_path = paths.is_path(weights) and paths.exists(weights)
        if not (weights is None or self.is_imagenet or is_path):
            expected = "'imagenet', None, or the path of a file that exists"
            raise checks.refuse(owner, "weights", weights, expected)
        self.pooling = checks.choice(owner, "pooling", self.pooling, (None, "avg", "max"))
        if self.include_top:
            self._check_top()
        if self.input_shape is not None:
            self.input_shape = self._checked_shape()
        if self.input_tensor is not None:
            self._check_tensor()

    @property
    def is_imagenet(self) -> bool:
        return self.weights == "imagenet"

    def _check_top(self) -> None:
        checks.integer(self.owner, "classes", self.classes)
        activation = activations.get(self.classifier_activation)
        if self.is_imagenet and self.classes != CLASSES:
            raise self._unlike_imagenet("classes", CLASSES)
        if self.is_imagenet and activation not in (activations.softmax, activations.linear):
            raise self._unlike_imagenet("classifier_activation", "'softmax' or None")

    def _unlike_imagenet(self, argument: str, expected: object) -> ValueError:
        given, wanted = getattr(self, argument), f"{expected} for the top of weights='imagenet'"
        fix = "Pass include_top=False, and add a top of your own."
        return checks.refuse(self.owner, argument, given, wanted, fix)

    def _checked_shape(self) -> tuple:
        shape = tuple(self.input_shape) if hasattr(self.input_shape, "__iter__") else ()
        if len(shape) != 3 or not all(size is None or checks.is_int(size) for size in shape):
            layout = "channels, height, width" if channel_axis() == 1 else "height, width, channels"
            raise checks.refuse(self.owner, "input_shape", self.input_shape, f"({layout})")
        return shape

    def _check_tensor(self) -> None:
        x = self.input_tensor
        if not isinstance(x, KerasTensor) or len(x.shape) != 4:
            raise ValueError(
                f"{self.owner}: got input_tensor={x!r:.80}, expected a symbolic batch of images. "
                "Pass kerasish.Input((224, 224, 3)), or what a layer makes of one."
            )
        sizes = zip(self.input_shape or (), x.shape[1:], strict=False)
        if any(m != n and None not in (m, n) for m, n in sizes):
            expected, fix = f"input_tensor's {x.shape[1:]}", "Leave input_shape out."
            raise checks.refuse(self.owner, "input_shape", self.input_shape, expected, fix)

    def _check_images(self, argument: str, shape: tuple, least: int) -> None:
        channels = (None, *shape)[channel_axis()]
        if self.is_imagenet and channels != 3:
            expected, fix = "3 channels for weights='imagenet'", "Repeat a gray channel 3 times."
        elif channels is None:
            expected, fix = "a known number of channels", ""
        elif any(size is not None and size < least for size in sides(shape)):
            expected, fix = f"at least {least} by {least} pixels", "Enlarge them with Resizing."
        else:
            return
        raise ValueError(
            f"{self.owner}: got images of shape {shape} from {argument}, expected {expected}. {fix}"
        )

    def check_alpha(self, alpha: float, published_alphas: Collection[float]) -> None:
        if not checks.number(self.owner, "alpha", alpha):
            raise checks.refuse(self.owner, "alpha", alpha, "a positive number")
        if self.is_imagenet and alpha not in published_alphas:
            expected = f"one of {published_alphas} for weights='imagenet'"
            raise checks.refuse(self.owner, "alpha", alpha, expected)

    def require_fixed_size(self, x: KerasTensor, reason: str) -> None:
        if None in sides(x.shape):
            expected = f"a fixed height and width, since {reason}"
            raise checks.refuse(self.owner, "input_shape", x.shape[1:], expected)

    def begin_at_one_of(self, sizes: Collection[int]) -> tuple[KerasTensor, int]:
        """The images, and the size of the published weights that Keras picks for them."""

        def picked(shape: Shape) -> int:
            height, width = (None, None) if shape is None else sides(shape)
            return height if height == width and height in sizes else 224

        x = self.begin(picked(self.input_shape or getattr(self.input_tensor, "shape", None)))
        size = picked(self.input_shape)
        if self.is_imagenet and sides(x.shape) not in ((size, size), (None, None)):
            warn(
                f"{self.owner} loads the weights trained at {size} by {size} pixels, for images of "
                f"{sides(x.shape)}. An input_shape that is a square of {sizes} gets its own."
            )
        return x, size

    def begin(self, size: int | None, least: int = 32) -> KerasTensor:
        """The images. The published top is for `size` pixels a side, or for any with None."""
        usual = image_shape(size, size, 3)
        if self.input_shape is None:
            self.input_shape = usual if self.include_top else image_shape(None, None, 3)
        if size and self.include_top and self.is_imagenet and self.input_shape != usual:
            raise self._unlike_imagenet("input_shape", usual)
        if self.input_tensor is None:
            self._check_images("input_shape", self.input_shape, least)
            self.inputs: Any = layers.Input(self.input_shape)
            return self.inputs
        self._check_images("input_tensor", self.input_tensor.shape[1:], least)
        sources = get_source_inputs(self.input_tensor)
        self.inputs = sources[0] if len(sources) == 1 else sources
        return self.input_tensor

    def pool(self, x: KerasTensor, named: bool = False) -> KerasTensor:
        """How a model without its top ends."""
        if self.pooling is None:
            return x
        kind = layers.GlobalAveragePooling2D if self.pooling == "avg" else layers.GlobalMaxPooling2D
        return kind(name=f"{self.pooling}_pool" if named else None)(x)

    def classify(self, x: KerasTensor, name: str = "predictions", **options: Any) -> KerasTensor:
        return layers.Dense(self.classes, self.classifier_activation, name=name, **options)(x)

    def end(self, x: KerasTensor, named: bool = False) -> KerasTensor:
        """The usual top, or else `pool`."""
        if not self.include_top:
            return self.pool(x, named)
        return self.classify(layers.GlobalAveragePooling2D(name="avg_pool")(x))

    def finish(self, x: KerasTensor, name: str, variant: str) -> Model:
        """The model with its weights. `published` knows them by `variant`."""
        model = Model(self.inputs, x, name=name)
        file = published.file_of(variant, self.include_top)
        if self.weights is not None:
            path = published.fetch(file) if self.is_imagenet else self.weights
            # The oldest published files do not name their backend, and it need not be guessed.
            is_published = self.is_imagenet or published.is_copy_of(file, path)
            model.load_weights(path, written_by="tensorflow" if is_published else None)
        return model


def public(function: Function, owner: str, module: str, doc: str) -> Function:
    """Makes the function for one variant of a family look as if it had been defined by itself."""
    function.__name__ = function.__qualname__ = owner
    entries = (f"    {name}: {_ARGUMENTS[name]}" for name in inspect.signature(function).parameters)
    function.__module__, function.__doc__ = module, "\n".join([doc, "", "Args:", *entries])
    return checks.known_keywords(function)


def application(
    owner: str, variant: str, doc: str, build: Callable[..., KerasTensor], *details: Any
) -> Application:
    """One with the usual arguments. `build(frame, *details)` gives its output."""

    def make(
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: KerasTensor | None = None,
        input_shape: Shape = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: Activation = "softmax",
        name: str = variant,
    ) -> Model:
        frame = Frame(
            owner, include_top, weights, input_tensor, input_shape, pooling, classes,
            classifier_activation,
        )  # fmt: skip
        return frame.finish(build(frame, *details), name, variant)

    return public(make, owner, build.__module__, doc)
