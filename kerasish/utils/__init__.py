"""Keras's utilities."""

from kerasish.base.registry import (
    custom_object_scope,
    get_custom_objects,
    register_keras_serializable,
)
from kerasish.data.batch import pack_x_y_sample_weight, unpack_x_y_sample_weight
from kerasish.utils import layer_utils
from kerasish.utils.numerical import to_categorical
from kerasish.utils.seeding import set_random_seed
