"""A loss over the pairs of samples in a batch."""

from typing import Any

from kerasish import ops
from kerasish.base import checks
from kerasish.base.types import DType, Tensor
from kerasish.graph import tags
from kerasish.graph.casting import wide_float
from kerasish.graph.op import op
from kerasish.losses.loss import FunctionLoss, family
from kerasish.tensors.convert import as_tensor

_LEFT_OUT = -1e30  # An infinity would give a row without pairs a NaN gradient.


def _labelled(labels: Any, embeddings: Any) -> tuple[Tensor, Tensor]:
    labels, embeddings = as_tensor(labels), wide_float(embeddings)
    rows = embeddings.shape[:1]
    if embeddings.ndim != 2 or tuple(labels.shape) not in ((*rows,), (*rows, 1)):
        raise ValueError(
            f"circle: got labels of shape {tuple(labels.shape)} for embeddings of shape "
            f"{tuple(embeddings.shape)}, expected a label and a vector for each sample."
        )
    return ops.ravel(labels), embeddings


@family.register
@op
def circle(
    y_true: Any,
    y_pred: Any,
    ref_labels: Any = None,
    ref_embeddings: Any = None,
    remove_diagonal: bool = True,
    gamma: float = 80,
    margin: float = 0.4,
) -> Tensor:
    """Pairs each sample with the references, which are by default the batch itself.

    A sample whose loss is 0, as without a pair of either kind, is masked out of a mean.
    """
    labels, embeddings = _labelled(y_true, y_pred)
    other_labels, others = _labelled(
        labels if ref_labels is None else ref_labels,
        embeddings if ref_embeddings is None else ref_embeddings,
    )
    distances = ops.relu(1 - ops.matmul(embeddings, ops.transpose(others)))
    alike = ops.equal(labels[:, None], other_labels[None])
    unlike = ~alike
    if remove_diagonal:
        alike = alike & (ops.arange(len(labels))[:, None] != ops.arange(len(other_labels))[None])
    pulls = gamma * ops.relu(distances + margin) * (distances - margin)
    pushes = gamma * ops.relu(1 + margin - distances) * (1 - margin - distances)
    pull = ops.logsumexp(ops.where(alike, pulls, _LEFT_OUT), 1)
    values = ops.softplus(pull + ops.logsumexp(ops.where(unlike, pushes, _LEFT_OUT), 1))
    return tags.with_mask(values, ~(values <= 0))


@family.register
class Circle(FunctionLoss, built_in=True):
    """Draws embeddings of one label together, and others apart. They should have length 1.

    Args:
        gamma: How much the worst pairs outweigh the others.
        margin: The cosine distance that alike pairs should stay under.
        remove_diagonal: Whether a sample is not paired with itself.

    Shapes: `(batch,)` labels and `(batch, features)` embeddings.

    >>> loss, embeddings = kerasish.losses.Circle(), [[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]
    >>> float(loss([0, 0, 1], embeddings)) < 0.001 < float(loss([0, 1, 1], embeddings))
    True
    """

    _function = circle
    _options = ("gamma", "margin", "remove_diagonal")
    _elementwise = False

    def __init__(
        self,
        gamma: float = 80.0,
        margin: float = 0.4,
        remove_diagonal: bool = True,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.gamma = checks.number(self, "gamma", gamma)
        self.margin, self.remove_diagonal = checks.number(self, "margin", margin), remove_diagonal

    def _kerasish_is_by_row(self, y_pred: Any) -> bool:
        return False
