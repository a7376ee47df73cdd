"""Keras's utilities."""

import typing as _typing

from kerasish.base import lazy as _lazy
from kerasish.base import old_paths
from kerasish.base.dtypes import standardize_dtype
from kerasish.base.printing import (
    disable_interactive_logging,
    enable_interactive_logging,
    is_interactive_logging_enabled,
)
from kerasish.base.registry import (
    custom_object_scope,
    get_custom_objects,
    get_registered_name,
    get_registered_object,
    register_keras_serializable,
)
from kerasish.data.batch import pack_x_y_sample_weight, unpack_x_y_sample_weight
from kerasish.data.sequence import PyDataset, Sequence
from kerasish.graph.symbol import is_symbol as is_keras_tensor
from kerasish.saving.serialization import deserialize_keras_object, serialize_keras_object
from kerasish.utils import layer_utils
from kerasish.utils.layer_utils import get_source_inputs
from kerasish.utils.numerical import normalize, pad_sequences, to_categorical
from kerasish.utils.progbar import Progbar
from kerasish.utils.seeding import set_random_seed
from kerasish.utils.session import clear_session

if _typing.TYPE_CHECKING:
    from kerasish.utils import bounding_boxes, legacy
    from kerasish.utils.directories import (
        audio_dataset_from_directory,
        image_dataset_from_directory,
        text_dataset_from_directory,
    )
    from kerasish.utils.downloads import get_file
    from kerasish.utils.feature_space import FeatureSpace
    from kerasish.utils.hyperparameters import Config
    from kerasish.utils.images import array_to_img, img_to_array, load_img, save_img
    from kerasish.utils.plotting import model_to_dot, plot_model
    from kerasish.utils.slicing import split_dataset, timeseries_dataset_from_array

CustomObjectScope = custom_object_scope

__all__ = [
    "Config", "CustomObjectScope", "FeatureSpace", "Progbar", "PyDataset", "Sequence",
    "array_to_img", "audio_dataset_from_directory", "bounding_boxes", "clear_session",
    "custom_object_scope", "deserialize_keras_object", "disable_interactive_logging",
    "enable_interactive_logging", "get_custom_objects", "get_file", "get_registered_name",
    "get_registered_object", "get_source_inputs", "image_dataset_from_directory", "img_to_array",
    "is_interactive_logging_enabled", "is_keras_tensor", "layer_utils", "legacy", "load_img",
    "model_to_dot", "normalize", "pack_x_y_sample_weight", "pad_sequences", "plot_model",
    "register_keras_serializable", "save_img", "serialize_keras_object", "set_random_seed",
    "split_dataset", "standardize_dtype", "text_dataset_from_directory",
    "timeseries_dataset_from_array", "to_categorical", "unpack_x_y_sample_weight",
]  # fmt: skip

old_paths.serve_old_names(__name__)
_lazy.offer(
    __name__,
    {
        "bounding_boxes": "",
        "directories": "audio_dataset_from_directory "
        "image_dataset_from_directory text_dataset_from_directory",
        "downloads": "get_file",
        "feature_space": "FeatureSpace",
        "hyperparameters": "Config",
        "images": "array_to_img img_to_array load_img save_img",
        "legacy": "",
        "plotting": "model_to_dot plot_model",
        "slicing": "split_dataset timeseries_dataset_from_array",
    },
)
