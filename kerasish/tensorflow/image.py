"""`tf.image`. Images have their channels last."""

from kerasish.tensorflow import image_random as _random
from kerasish.tensorflow.image_boxes import *  # noqa: F403
from kerasish.tensorflow.image_colors import *  # noqa: F403
from kerasish.tensorflow.image_geometry import *  # noqa: F403
from kerasish.tensorflow.image_measures import *  # noqa: F403
from kerasish.tensorflow.image_random import adjust_jpeg_quality  # noqa: F401
from kerasish.tensorflow.io_images import *  # noqa: F403

globals().update(_random.FUNCTIONS)
