"""Endless batches of images that an `ImageDataGenerator` has changed."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from kerasish.base import checks, dtypes, paths
from kerasish.base.docstrings import shares_arguments
from kerasish.base.errors import warn
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import DType, PathLike
from kerasish.data.lining_up import HandPasses
from kerasish.preprocessing.batches import Batches
from kerasish.preprocessing.image.seeding import seeded
from kerasish.tensors.convert import as_array, numeric_array
from kerasish.utils.images import save_img


def checked_images(owner: str, x: Any, data_format: str) -> np.ndarray:
    images = numeric_array(as_array(x), "images")
    if images.ndim != 4 or not len(images):
        raise ValueError(
            f"{owner}: got shape {images.shape}, expected a batch of images, with four axes. "
            "For one image pass x[None], and give grayscale images a channel axis."
        )
    if (channels := images.shape[1 if data_format == "channels_first" else 3]) not in (1, 3, 4):
        warn(f"{owner}: as {data_format}, shape {images.shape} means {channels} channels.")
    return images


def rows_of_subset(generator: Any, subset: str | None, count: int) -> slice:
    """Validation takes the first rows, and training the rest."""
    owner = "ImageDataGenerator"
    subset = checks.choice(owner, "subset", subset, (None, "training", "validation"))
    fraction = getattr(generator, "_validation_split", 0)
    if subset == "validation" and not fraction:
        raise ValueError(f"{owner}: subset='validation' needs a validation_split, such as 0.2.")
    at = int(count * fraction)
    return {None: slice(None), "training": slice(at, None), "validation": slice(at)}[subset]


@shares_arguments
class Iterator(Batches):
    """Batches of `n` samples. `fit` reads one pass an epoch, and `next` or `for` never ends.

    A subclass defines `_get_batches_of_transformed_samples(index_array)`.

    Args:
        n: The number of samples.
        shuffle: Whether each pass has a new order.
        seed: Makes the orders and the random changes repeat from run to run.

    >>> class Rows(kerasish.preprocessing.image.Iterator):
    ...     def _get_batches_of_transformed_samples(self, index_array):
    ...         return index_array.tolist()
    >>> rows = Rows(3, batch_size=2, shuffle=False, seed=None)
    >>> [next(rows) for _ in range(3)]
    [[0, 1], [2], [0, 1]]
    """

    def __init__(
        self, n: int, batch_size: int, shuffle: bool, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(batch_size, **kwargs)
        self.n, self.shuffle = n, shuffle
        self.seed = None if seed is None else checks.integer(self, "seed", seed, least=0)
        self.total_batches_seen = 0
        self.index_array: np.ndarray | None = None
        self._by_hand, self._read_batches = HandPasses(), set[int]()
        self._is_lined_up = False  # Whether `predict` has left the samples in source order.

    def _get_batches_of_transformed_samples(self, index_array: np.ndarray) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} must define _get_batches_of_transformed_samples."
        )

    def _next_seed(self) -> int | None:
        return None if self.seed is None else self.seed + self.total_batches_seen

    def _order(self) -> np.ndarray:
        return np.random.permutation(self.n) if self.shuffle else np.arange(self.n)

    def __len__(self) -> int:
        return -(-self.n // self.batch_size)

    def __getitem__(self, index: int) -> Any:
        rows = self._rows_of_batch(index)
        with seeded(self._next_seed()):
            self.total_batches_seen += 1
            if self.index_array is None:
                self.index_array = self._order()
            self._read_batches.add(rows.start)
            if len(self._read_batches) == len(self):
                self._by_hand.was_read(not self._is_lined_up)
                self._read_batches.clear()
            return self._get_batches_of_transformed_samples(self.index_array[rows])

    def _kerasish_skip(self, count: int) -> None:
        self.total_batches_seen += count

    def _kerasish_line_up(self) -> None:
        if self.shuffle:
            self._by_hand.predicts(type(self).__name__)
            self._start_order(np.arange(self.n), is_lined_up=True)
            self.reset()

    def _start_order(self, order: np.ndarray | None, is_lined_up: bool = False) -> None:
        self.index_array, self._is_lined_up = order, is_lined_up
        self._read_batches.clear()

    def _reorder(self) -> None:
        self._by_hand.forget()
        with seeded(self._next_seed()):
            self._start_order(self._order())

    def on_epoch_begin(self) -> None:
        # Here, or each of several threads might draw its own order.
        if self.index_array is None or self._is_lined_up:
            self._reorder()

    def on_epoch_end(self) -> None:
        self._reorder()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.batch_index == 0 and not self._by_hand.follows_predict:
            self._start_order(None)
        return super().__next__()


@shares_arguments
class ImageIterator(Iterator):
    """What arrays and files share: each image is changed, standardized, and perhaps saved.

    Args:
        image_data_generator: The `ImageDataGenerator` that changes the images. None leaves them as
            they are.
        save_to_dir: A folder in which each changed image is saved too, for a look at it.
        save_prefix: The start of the saved images' names.
        save_format: The suffix of the saved images, such as "png" or "jpeg".
        subset: "training" or "validation", for a generator that has a `validation_split`.
        dtype: Of the batches. None is `floatx()`.
    """

    def _set_processing(
        self,
        image_data_generator: Any,
        data_format: str | None,
        dtype: DType,
        save_to_dir: PathLike | None,
        save_prefix: str,
        save_format: str,
    ) -> None:
        self.image_data_generator = image_data_generator
        self.data_format = resolve_data_format(self, data_format)
        self.dtype = dtype or dtypes.floatx()
        self.save_to_dir, self.save_prefix, self.save_format = save_to_dir, save_prefix, save_format

    def _processed(
        self, images: Iterable[np.ndarray], rows: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        batch, generator = np.empty((len(rows), *shape), self.dtype), self.image_data_generator
        for position, image in enumerate(images):
            if generator is not None:
                image = generator.standardize(generator.random_transform(image))
            if image.shape != shape and image.shape != (1, *shape):
                raise ValueError(
                    f"ImageDataGenerator: preprocessing_function gave shape {image.shape}, "
                    f"expected {shape}, as it was given."
                )
            batch[position] = image
        if self.save_to_dir:
            paths.make_dirs(folder := self.save_to_dir)
            for row, image in zip(rows, batch, strict=True):
                name = f"{self.save_prefix}_{row}_{np.random.randint(10**7)}.{self.save_format}"
                save_img(paths.join(folder, paths.as_name(name, folder)), image, self.data_format)
        return batch


@shares_arguments
class NumpyArrayIterator(ImageIterator):
    """What `ImageDataGenerator.flow` gives.

    Args:
        x: A batch of images, or a pair of that and other inputs, which pass unchanged.
        y: The targets, or None for batches of images alone.
        sample_weight: A weight for each sample, which comes third in a batch.
        ignore_class_split: Whether to allow subsets that hold different values of `y`.

    >>> generator = kerasish.preprocessing.image.ImageDataGenerator()
    >>> images, labels = next(generator.flow(np.ones((5, 4, 4, 3)), np.arange(5), batch_size=2))
    >>> images.shape, labels.shape
    ((2, 4, 4, 3), (2,))
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        image_data_generator: Any,
        batch_size: int = 32,
        shuffle: bool = False,
        sample_weight: Any = None,
        seed: int | None = None,
        data_format: str | None = None,
        save_to_dir: PathLike | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        ignore_class_split: bool = False,
        dtype: DType = None,
    ) -> None:
        self._set_processing(
            image_data_generator, data_format, dtype, save_to_dir, save_prefix, save_format
        )
        others: list[Any] = []
        if isinstance(x, list | tuple) and len(x) > 1 and np.ndim(x[0]) == 4:
            x, others = x[0], x[1] if len(x) == 2 and isinstance(x[1], list) else list(x[1:])
        images = checked_images("flow", x, self.data_format)
        rows = rows_of_subset(image_data_generator, subset, len(images))

        def part(name: str, values: Any) -> Any:
            if values is not None and len(values) != len(images):
                raise ValueError(
                    f"flow: got {len(images)} images and {len(values)} rows of {name}, "
                    "expected a row for each image."
                )
            return None if values is None else as_array(values)[rows]

        self.x, self.x_misc = images[rows], [part("another input", other) for other in others]
        self.y, self.sample_weight = part("y", y), part("sample_weight", sample_weight)
        if not len(self.x):
            raise ValueError(f"flow: the {subset} subset of {len(images)} images is empty.")
        if subset and y is not None and not ignore_class_split:
            rest = np.delete(as_array(y), rows, axis=0)
            if len(rest) and not np.array_equal(np.unique(self.y), np.unique(rest)):
                raise ValueError(
                    "flow: the training and validation subsets hold different classes. Shuffle the "
                    "arrays first, or pass ignore_class_split=True if y is not classes."
                )
        super().__init__(len(self.x), batch_size, shuffle, seed)

    def _get_batches_of_transformed_samples(self, index_array: np.ndarray) -> Any:
        copies = (self.x[row].astype(self.dtype) for row in index_array)
        images = self._processed(copies, index_array, self.x.shape[1:])
        x = [images, *(other[index_array] for other in self.x_misc)] if self.x_misc else images
        if self.y is None:
            return x
        weights = () if self.sample_weight is None else (self.sample_weight[index_array],)
        return x, self.y[index_array], *weights
