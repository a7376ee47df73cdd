"""Pretrained models with a head, which come compiled."""

from typing import Any, ClassVar

from kerasish import losses, optimizers
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Tensor
from kerasish.hub.backbone import Backbone, TaskBackbone, registered
from kerasish.hub.pretrained import Pretrained


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


class Task(Pretrained, built_in=True):
    """A preset with a head that gives logits.

    Args:
        compile: Whether it comes compiled, with Adam and the cross-entropy of its logits.
    """

    _kerasish_learning_rate: ClassVar[float] = 5e-5
    _kerasish_metrics: ClassVar[tuple[str, ...]] = ("sparse_categorical_accuracy",)
    _kerasish_backbone: TaskBackbone | None = None

    def __init__(
        self, module: Any, preprocessor: Any = None, compile: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(module, preprocessor, **kwargs)
        if compile:
            self.compile()

    @classmethod
    def from_config(cls, config: Any, custom_objects: Any = None) -> Any:
        return super().from_config(config | {"compile": False})  # A file says how, if at all.

    @property
    def backbone(self) -> Backbone:
        """The part below the head, over the same weights."""
        if self._kerasish_backbone is None:
            if (body := self.module.base_model) is self.module or not hasattr(body, "config"):
                raise AttributeError(
                    f"{describe(self)}: a {type(self.module).__name__} has no separate backbone. "
                    "Freeze parts of its `module` with requires_grad_(False)."
                )
            self._kerasish_backbone = TaskBackbone(self)
        return self._kerasish_backbone

    def _kerasish_adapted(self, settings: Any) -> None:
        super()._kerasish_adapted(settings)
        if self._kerasish_backbone is not None:  # Thawing it must not undo what LoRA has frozen.
            self._kerasish_backbone._kerasish_held_back = ()

    def compile(  # type: ignore[override]
        self, optimizer: Any = "auto", loss: Any = "auto", *, metrics: Any = "auto", **kwargs: Any
    ) -> None:
        """As `Model.compile`. "auto" is Adam, the cross-entropy of logits, and its metrics."""
        if _is_auto(optimizer):
            optimizer = optimizers.Adam(self._kerasish_learning_rate)
        if _is_auto(loss):
            loss = losses.SparseCategoricalCrossentropy(from_logits=True)
        if _is_auto(metrics):
            takes_labels = getattr(loss, "_kerasish_takes_labels", False)
            metrics = list(self._kerasish_metrics) if takes_labels else None
        super().compile(optimizer, loss, metrics=metrics or None, **kwargs)

    def call(self, inputs: Nest) -> Tensor:
        return self._kerasish_run(self.module, self.preprocessor(inputs))[0]


@registered
class TextClassifier(Task, built_in=True):
    """From strings, or pairs of them, to logits of shape `(batch, num_classes)`."""

    _kerasish_auto_class = "AutoModelForSequenceClassification"

    def __init__(self, module: Any, preprocessor: Any = None, **kwargs: Any) -> None:
        super().__init__(module, preprocessor, **kwargs)
        tokenizer = self.preprocessor.tokenizer
        if tokenizer is not None and getattr(module.config, "pad_token_id", None) is None:
            module.config.pad_token_id = tokenizer.pad_token_id  # A decoder reads the one before.


@registered
class ImageClassifier(Task, built_in=True):
    """From images to logits of shape `(batch, num_classes)`.

    It takes Pillow images, paths of files, or arrays with channels last and pixels from 0 to 255.
    In a list, their sizes may differ.
    """

    _kerasish_auto_class = "AutoModelForImageClassification"
