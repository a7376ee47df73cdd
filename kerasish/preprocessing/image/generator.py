"""`ImageDataGenerator`: which random changes to make to images, and how to standardize them."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes
from kerasish.base.errors import warn
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import DType, PathLike
from kerasish.preprocessing.image import transforms
from kerasish.preprocessing.image.files import DataFrameIterator, DirectoryIterator
from kerasish.preprocessing.image.iterators import NumpyArrayIterator, checked_images
from kerasish.preprocessing.image.seeding import seeded
from kerasish.tensors.convert import as_array

_EPSILON = 1e-6
_AFFINE = ("theta", "tx", "ty", "shear", "zx", "zy")
_OTHERS = ("flip_horizontal", "flip_vertical", "channel_shift_intensity", "brightness")


def _either_way(limit: float) -> float:
    return np.random.uniform(-limit, limit) if limit else 0


def _checked_shift(owner: object, name: str, limit: Any) -> Any:
    if limit is not None and (np.ndim(limit) > 1 or np.asarray(limit).dtype.kind not in "biuf"):
        raise checks.refuse(owner, name, limit, "a number, or a list of numbers")
    return limit


def _draw_shift(limit: Any, size: int) -> float:
    if not np.any(limit):
        return 0
    if np.ndim(limit) or checks.is_int(limit):
        shift = np.random.choice(limit) * np.random.choice([-1, 1])
    else:
        shift = _either_way(limit)
    return shift * size if np.max(limit) < 1 else shift


class ImageDataGenerator:
    """Makes batches of images, each changed at random and then standardized.

    Args:
        featurewise_center, featurewise_std_normalization: Use each channel's mean and deviation
            over the images given to `fit`.
        samplewise_center, samplewise_std_normalization: Use each image's own mean and deviation.
        zca_whitening: Decorrelate the pixels, by a matrix that `fit` finds.
        zca_epsilon: Added to the singular values that whitening divides by.
        rotation_range, shear_range: The largest angle, in degrees.
        width_shift_range, height_shift_range: The largest shift, or a list to choose from. Below 1
            it is a fraction of the image, and otherwise pixels.
        brightness_range: The least and the greatest factor.
        zoom_range: The least and the greatest zoom, or `z` for `(1 - z, 1 + z)`. Below 1 enlarges.
        channel_shift_range: The most that is added to, or taken from, the values.
        fill_mode: What lies beyond the edges: "nearest", "reflect", "wrap", or "constant" `cval`.
        cval: The value beyond the edges when `fill_mode` is "constant".
        horizontal_flip, vertical_flip: Whether to mirror half of the images that way.
        rescale: A factor, applied after `preprocessing_function`.
        preprocessing_function: Applied to each image after the random changes.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        validation_split: The fraction that `subset="validation"` takes, from the start.
        interpolation_order: 0 for the nearest pixel, 1 for linear, and up to 5 for splines.
        dtype: Of the batches. By default `floatx()`.

    >>> generator = kerasish.preprocessing.image.ImageDataGenerator(rescale=0.5, vertical_flip=True)
    >>> batch = next(generator.flow(np.full((5, 4, 4, 3), 8), batch_size=2))
    >>> batch.shape, float(batch.max())
    ((2, 4, 4, 3), 4.0)
    """

    @checks.known_keywords
    def __init__(
        self,
        featurewise_center: bool = False,
        samplewise_center: bool = False,
        featurewise_std_normalization: bool = False,
        samplewise_std_normalization: bool = False,
        zca_whitening: bool = False,
        zca_epsilon: float = 1e-6,
        rotation_range: float = 0,
        width_shift_range: float | Sequence[float] = 0.0,
        height_shift_range: float | Sequence[float] = 0.0,
        brightness_range: Sequence[float] | None = None,
        shear_range: float = 0.0,
        zoom_range: float | Sequence[float] = 0.0,
        channel_shift_range: float = 0.0,
        fill_mode: str = "nearest",
        cval: float = 0.0,
        horizontal_flip: bool = False,
        vertical_flip: bool = False,
        rescale: float | None = None,
        preprocessing_function: Callable[[np.ndarray], Any] | None = None,
        data_format: str | None = None,
        validation_split: float = 0.0,
        interpolation_order: int = 1,
        dtype: DType = None,
    ) -> None:
        if isinstance(featurewise_center, float) and 0 < featurewise_center < 1:
            raise ValueError(
                f"ImageDataGenerator: its first argument is featurewise_center. To scale the "
                f"images, write rescale={featurewise_center:g}."
            )
        if zca_whitening and featurewise_std_normalization:
            warn("ImageDataGenerator: zca_whitening replaces featurewise_std_normalization.")
        self.zca_whitening, self.zca_epsilon = zca_whitening, zca_epsilon
        self.featurewise_center = (
            featurewise_center or featurewise_std_normalization or zca_whitening
        )
        self.featurewise_std_normalization = featurewise_std_normalization and not zca_whitening
        self.samplewise_center = samplewise_center or samplewise_std_normalization
        self.samplewise_std_normalization = samplewise_std_normalization
        self.rotation_range = checks.number(self, "rotation_range", rotation_range or 0, -np.inf)
        self.shear_range = checks.number(self, "shear_range", shear_range or 0, -np.inf)
        self.channel_shift_range = checks.number(
            self, "channel_shift_range", channel_shift_range or 0
        )
        self.width_shift_range = _checked_shift(self, "width_shift_range", width_shift_range)
        self.height_shift_range = _checked_shift(self, "height_shift_range", height_shift_range)
        if isinstance(zoom_range, Real):
            zoom_range = [1 - float(zoom_range), 1 + float(zoom_range)]
        self.zoom_range = transforms.bounds(self, "zoom_range", zoom_range)
        if brightness_range is not None:
            transforms.bounds(self, "brightness_range", brightness_range)
        self.brightness_range = brightness_range
        self.fill_mode = checks.choice(self, "fill_mode", fill_mode, transforms.FILL_MODES)
        self.interpolation_order = checks.choice(
            self, "interpolation_order", interpolation_order, range(6)
        )
        self.horizontal_flip, self.vertical_flip, self.cval = horizontal_flip, vertical_flip, cval
        if preprocessing_function is not None and not callable(preprocessing_function):
            raise checks.refuse(
                self, "preprocessing_function", preprocessing_function, "a function"
            )
        self.rescale, self.preprocessing_function = rescale, preprocessing_function
        self._validation_split = checks.fraction(self, "validation_split", validation_split or 0)
        self.dtype = dtype or dtypes.floatx()
        self.data_format = resolve_data_format(self, data_format)
        axes = (1, 2, 3) if self.data_format == "channels_last" else (2, 3, 1)
        self.row_axis, self.col_axis, self.channel_axis = axes  # Of a batch.
        self.mean: Any = None
        self.std: Any = None
        self.zca_whitening_matrix: Any = None

    def get_random_transform(
        self, img_shape: Sequence[int], seed: int | None = None
    ) -> dict[str, Any]:
        """Draws the parameters of one change, for `apply_transform`."""
        with seeded(seed):  # The draws are in Keras's order, so that a seed gives its images.
            drawn: dict[str, Any] = {
                "theta": _either_way(self.rotation_range),
                "tx": _draw_shift(self.width_shift_range, img_shape[self.col_axis - 1]),
                "ty": _draw_shift(self.height_shift_range, img_shape[self.row_axis - 1]),
                "shear": _either_way(self.shear_range),
            }
            drawn["zx"], drawn["zy"] = transforms.draw_zooms(self.zoom_range)
            drawn["flip_horizontal"] = np.random.random() < 0.5 and bool(self.horizontal_flip)
            drawn["flip_vertical"] = np.random.random() < 0.5 and bool(self.vertical_flip)
            drawn["channel_shift_intensity"] = _either_way(self.channel_shift_range) or None
            limits = self.brightness_range
            drawn["brightness"] = (
                None if limits is None else np.random.uniform(limits[0], limits[1])
            )
        return drawn

    def apply_transform(self, x: np.ndarray, transform_parameters: Mapping[str, Any]) -> np.ndarray:
        """Changes one image. Any key of `get_random_transform` may be left out."""
        given = {name: value for name, value in transform_parameters.items() if value is not None}
        for name in given.keys() - {*_AFFINE, *_OTHERS}:
            raise checks.unknown_argument("apply_transform", name, _AFFINE + _OTHERS)
        rows, columns, channels = self.row_axis - 1, self.col_axis - 1, self.channel_axis - 1
        x = transforms.apply_affine_transform(
            as_array(x), **{name: given[name] for name in _AFFINE if name in given},
            row_axis=rows, col_axis=columns, channel_axis=channels,
            fill_mode=self.fill_mode, cval=self.cval, order=self.interpolation_order,
        )  # fmt: skip
        if "channel_shift_intensity" in given:
            x = transforms.apply_channel_shift(x, given["channel_shift_intensity"])
        if given.get("flip_horizontal"):
            x = np.flip(x, columns)
        if given.get("flip_vertical"):
            x = np.flip(x, rows)
        if "brightness" in given:
            x = transforms.brighten(x, given["brightness"], False, channels)
        return x

    def random_transform(self, x: np.ndarray, seed: int | None = None) -> np.ndarray:
        """Changes one image at random."""
        return self.apply_transform(x, self.get_random_transform(x.shape, seed))

    def _fitted(self, option: str, statistic: Any) -> Any:
        if statistic is None:
            raise ValueError(
                f"ImageDataGenerator: {option} needs the data's statistics. Call .fit(images) "
                "first, on a test set's generator too, or leave the option out."
            )
        return statistic

    def standardize(self, x: np.ndarray) -> np.ndarray:
        """Standardizes an image or a batch. As in Keras, an array of floats is changed in place."""
        x = as_array(self.preprocessing_function(x) if self.preprocessing_function else x)
        if x.dtype.kind != "f" or not x.flags.writeable:
            x = x.astype(dtypes.floatx())
        image_axes = tuple(range(x.ndim))[-3:]
        if self.rescale:
            x *= self.rescale
        if self.samplewise_center:
            x -= x.mean(image_axes, keepdims=True)
        if self.samplewise_std_normalization:
            x /= x.std(image_axes, keepdims=True) + _EPSILON
        if self.featurewise_center:
            x -= self._fitted("featurewise_center", self.mean)
        if self.featurewise_std_normalization:
            x /= np.add(self._fitted("featurewise_std_normalization", self.std), _EPSILON)
        if self.zca_whitening:
            matrix = self._fitted("zca_whitening", self.zca_whitening_matrix)
            x = (x.reshape(*x.shape[:-3], -1) @ matrix).reshape(x.shape)
        return x

    def fit(self, x: Any, augment: bool = False, rounds: int = 1, seed: int | None = None) -> None:
        """Finds the featurewise statistics. `augment` takes them over `rounds` changed copies."""
        x = checked_images("ImageDataGenerator.fit", x, self.data_format)
        if not self.featurewise_center:
            return
        x = x.astype(self.dtype if np.dtype(self.dtype).kind == "f" else dtypes.floatx())
        if self.rescale:
            x *= self.rescale
        if augment:
            with seeded(seed):
                x = np.stack([self.random_transform(image) for _ in range(rounds) for image in x])
        # Sums in float32 stall over millions of pixels.
        over = {"axis": (0, self.row_axis, self.col_axis), "keepdims": True, "dtype": "float64"}
        self.mean = x.mean(**over)[0].astype(x.dtype)
        x -= self.mean
        if self.featurewise_std_normalization:
            self.std = np.sqrt(np.square(x).mean(**over))[0].astype(x.dtype)
        if self.zca_whitening:
            _, spreads, directions = np.linalg.svd(x.reshape(len(x), -1), full_matrices=False)
            gains = len(x) ** 0.5 / (spreads + self.zca_epsilon)
            self.zca_whitening_matrix = (directions.T * gains) @ directions

    @checks.known_keywords
    def flow(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        shuffle: bool = True,
        sample_weight: Any = None,
        seed: int | None = None,
        save_to_dir: PathLike | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        ignore_class_split: bool = False,
        subset: str | None = None,
    ) -> NumpyArrayIterator:
        """Batches from an array of images, or from `(images, other inputs)`."""
        return NumpyArrayIterator(
            x, y, self, batch_size, shuffle, sample_weight, seed, self.data_format, save_to_dir,
            save_prefix, save_format, subset, ignore_class_split, self.dtype,
        )  # fmt: skip

    @checks.known_keywords
    def flow_from_directory(
        self,
        directory: PathLike,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: PathLike | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
    ) -> DirectoryIterator:
        """Batches from a folder that has a folder of images for each class.

        Args:
            classes: The folders to use, in the order of their labels. By default all, sorted.
            class_mode: The targets: "categorical", "binary", "sparse", "input", or None for none.
        """
        return DirectoryIterator(
            directory, self, target_size, color_mode, classes, class_mode, batch_size, shuffle,
            seed, self.data_format, save_to_dir, save_prefix, save_format, follow_links, subset,
            interpolation, keep_aspect_ratio, self.dtype,
        )  # fmt: skip

    @checks.known_keywords
    def flow_from_dataframe(
        self,
        dataframe: Any,
        directory: PathLike | None = None,
        x_col: str = "filename",
        y_col: Any = "class",
        weight_col: str | None = None,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[Any] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: PathLike | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        interpolation: str = "nearest",
        validate_filenames: bool | None = None,
        keep_aspect_ratio: bool = False,
        *,
        has_ext: bool = True,
        sort: bool = False,
        drop_duplicates: bool = False,
    ) -> DataFrameIterator:
        """Batches from a pandas table, or a dict of columns, of file names and targets.

        Args:
            class_mode: As in `flow_from_directory`, or "raw" for the values of `y_col`, or
                "multi_output" for a list with those of each of its columns.
            validate_filenames: Rows that name no image are refused. True leaves them out, and False
                does not look.
            has_ext, sort, drop_duplicates: From early versions. Only the defaults are accepted.
        """
        checks.choice("flow_from_dataframe", "has_ext", has_ext, (True,))
        checks.unsupported("flow_from_dataframe", sort=sort, drop_duplicates=drop_duplicates)
        class_mode = "raw" if class_mode == "other" else class_mode  # Its older name.
        return DataFrameIterator(
            dataframe, directory, self, x_col, y_col, weight_col, target_size, color_mode, classes,
            class_mode, batch_size, shuffle, seed, self.data_format, save_to_dir, save_prefix,
            save_format, subset, interpolation, keep_aspect_ratio, self.dtype, validate_filenames,
        )  # fmt: skip
