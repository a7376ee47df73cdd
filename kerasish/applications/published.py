"""The files that Keras publishes: their addresses and checksums."""

from pathlib import Path

from kerasish.base import paths
from kerasish.base.types import PathLike
from kerasish.utils.downloads import Checksum, get_file

ADDRESS = "https://storage.googleapis.com/"
_FOLDERS = {
    "efficientnetb0": "keras-applications",
    "imagenet": "download.tensorflow.org/data",
    "mobilenet": "tensorflow/keras-applications/mobilenet_v2",
    "resnet50": "tensorflow/keras-applications/resnet",
    "vgg16": "tensorflow/keras-applications/vgg16",
    "xception": "tensorflow/keras-applications/xception",
}
# Keras states none for MobileNetV2.
CHECKSUMS = {
    "efficientnetb0.h5": "902e53a9f72be733fc0bcb005b3ebbac",
    "efficientnetb0_notop.h5": "50bc09e76180e00e4465e1a485ddc09d",
    "imagenet_class_index.json": "c2c37ea517e94d9795004a39431a14cb",
    "resnet50_weights_tf_dim_ordering_tf_kernels.h5": "2cb95161c43110f7111970584f804107",
    "resnet50_weights_tf_dim_ordering_tf_kernels_notop.h5": "4d473c1dd8becc155b73f8504c6f6626",
    "vgg16_weights_tf_dim_ordering_tf_kernels.h5": "64373286793e3c8b2b4e3219cbf3544b",
    "vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5": "6d6bbae143d832006294945121d1f1fc",
    "xception_weights_tf_dim_ordering_tf_kernels.h5": "0a58e3b7378bc2990ea3b43d5981f1f6",
    "xception_weights_tf_dim_ordering_tf_kernels_notop.h5": "b0042744bf5b25fce3cb969f33bebb97",
}


def fetch(name: str) -> str:
    """The path of the published file `name` in Keras's cache, where it is put if need be."""
    folder = _FOLDERS[Path(name).stem.partition("_")[0]]
    origin = f"{ADDRESS}{folder}/{name}"
    return get_file(name, origin, file_hash=CHECKSUMS.get(name), cache_subdir="models")


def is_copy_of(name: str, path: PathLike) -> bool:
    """Whether `path` is known to hold the published file `name`."""
    return (
        name in CHECKSUMS and paths.is_file(path) and Checksum.parse(CHECKSUMS[name]).matches(path)
    )
