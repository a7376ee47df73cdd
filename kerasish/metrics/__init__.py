"""Metrics, as classes that accumulate over batches and as functions of one batch."""

from kerasish.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_squared_error,
    sparse_categorical_crossentropy,
)
from kerasish.metrics.accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
)
from kerasish.metrics.confusion import Precision, Recall
from kerasish.metrics.from_losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    MeanAbsoluteError,
    MeanSquaredError,
    SparseCategoricalCrossentropy,
)
from kerasish.metrics.means import Mean, MeanMetricWrapper, Sum
from kerasish.metrics.metric import Metric, deserialize, get, serialize
