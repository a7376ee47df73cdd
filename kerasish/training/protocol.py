"""What training needs of a model."""

from collections.abc import Callable
from typing import Any

from kerasish.base.types import Logs, Nest, Tensor
from kerasish.layers.layer import Layer
from kerasish.metrics import Metric


class Trainable(Layer, built_in=True):
    """A layer that also has these. `Model` provides them."""

    optimizer: Any
    history: Any
    stop_training: bool
    stop_evaluating: bool
    stop_predicting: bool
    _kerasish_compiled: Any  # A `compiled.Compiled`, or None.
    _kerasish_graph: Any  # A `models.graph.Graph`, or None.

    compute_loss: Callable[..., Tensor]
    compute_metrics: Callable[..., Logs]
    predict_step: Callable[..., Nest]
    reset_metrics: Callable[..., None]
    get_metrics_result: Callable[..., Logs]
    _kerasish_runs_graph: Callable[..., bool]
    _kerasish_split_inputs: Callable[..., Nest]
    _kerasish_all_metrics: Callable[..., list[Metric]]
    _kerasish_try_data: Callable[..., None]
    _kerasish_data_needs: Callable[..., tuple[bool, bool, bool]]
