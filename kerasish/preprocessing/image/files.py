"""Iterators over image files, which are listed by folder or in a table."""

import contextvars
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import PurePath
from typing import Any

import numpy as np

from kerasish.base import checks, paths
from kerasish.base.docstrings import shares_arguments
from kerasish.base.errors import warn
from kerasish.base.naming import suggest
from kerasish.base.types import DType, PathLike
from kerasish.data import subsets
from kerasish.data.dataset.passes import AUTOTUNE, thread_count
from kerasish.preprocessing.image.iterators import ImageIterator, rows_of_subset
from kerasish.utils import images

_CHANNELS = {"grayscale": 1, "rgb": 3, "rgba": 4}
_CLASS_MODES = ("categorical", "binary", "sparse")


def _is_hidden(name: str) -> bool:
    """True of what other programs leave behind, such as `.ipynb_checkpoints` and `._cat.jpg`."""
    return name.startswith(".") or name == "__MACOSX"


@shares_arguments
class FileIterator(ImageIterator):
    """Reads each batch from `filepaths`, and gives it the targets that `class_mode` asks for.

    Args:
        target_size: The (height, width) to resize to.
        color_mode: "rgb", "rgba" or "grayscale". Every file is converted to it.
        interpolation: "nearest", "bilinear", "bicubic", "hamming", "box" or "lanczos".
        keep_aspect_ratio: Whether to crop the middle before resizing, so as not to stretch.
    """

    white_list_formats: tuple[str, ...] = ("png", "jpg", "jpeg", "bmp", "ppm", "tif", "tiff")
    class_mode: str | None
    subset: str | None
    class_indices: dict[Any, int]
    labels: Any
    sample_weight: np.ndarray | None = None

    def _set_loading(
        self, target_size: Sequence[int], color_mode: str, interpolation: str, keep_ratio: bool
    ) -> None:
        self.target_size = images.height_and_width(self, "target_size", target_size)
        self.color_mode = checks.choice(self, "color_mode", color_mode, _CHANNELS)
        self.interpolation = checks.choice(
            self, "interpolation", interpolation, images.INTERPOLATIONS
        )
        self.keep_aspect_ratio = keep_ratio
        channels, size = _CHANNELS[self.color_mode], self.target_size
        is_last = self.data_format == "channels_last"
        self.image_shape = (*size, channels) if is_last else (channels, *size)

    def _set_files(self, directory: PathLike, filenames: list[str]) -> None:
        self.directory, self.filenames, self.samples = directory, filenames, len(filenames)
        self.filepaths = [paths.join(directory, name) for name in filenames]

    def _refuse_overlap(self, owner: str, every: list[str]) -> None:
        if self.subset:
            folder = paths.resolve(self.directory)
            all_files = [paths.join(folder, name) for name in every]
            subsets.note(owner, folder, self.subset.lower(), self.filepaths, all_files)

    def _has_image_suffix(self, name: str) -> bool:
        return os.path.splitext(name)[1][1:].lower() in self.white_list_formats

    def _read(self, row: int) -> np.ndarray:
        image = images.load_img(
            self.filepaths[row], self.color_mode, self.target_size, self.interpolation,
            self.keep_aspect_ratio,
        )  # fmt: skip
        return images.img_to_array(image, self.data_format)

    def _targets(self, rows: np.ndarray) -> Any:
        if self.class_mode == "multi_output":
            return [column[rows] for column in self.labels]
        if self.class_mode == "raw":
            return self.labels[rows]
        if self.class_mode != "categorical":
            return np.array([self.labels[row] for row in rows], self.dtype)
        hot = np.zeros((len(rows), len(self.class_indices)), self.dtype)
        for position, row in enumerate(rows):
            hot[position, self.labels[row]] = 1
        return hot

    def _get_batches_of_transformed_samples(self, index_array: np.ndarray) -> Any:
        # Pillow decodes beside other threads. The random changes stay on this one, in order.
        with ThreadPoolExecutor(thread_count(type(self).__name__, "threads", AUTOTUNE)) as pool:
            scope = contextvars.copy_context()
            read = pool.map(lambda row: scope.copy().run(self._read, row), index_array)
            x = self._processed(read, index_array, self.image_shape)
        if self.class_mode is None:
            return x
        y = x.copy() if self.class_mode == "input" else self._targets(index_array)
        return (x, y) if self.sample_weight is None else (x, y, self.sample_weight[index_array])


@shares_arguments
class DirectoryIterator(FileIterator):
    """What `ImageDataGenerator.flow_from_directory` gives.

    Args:
        directory: Has a folder of images for each class.
        classes: The folders to use, in the order of their labels. By default all, sorted.
        class_mode: The targets: "categorical" (one-hot), "binary" or "sparse" (indices), "input"
            (the images again), or None for none.
        follow_links: Whether to go into links to folders, inside those of the classes.

    >>> import os
    >>> os.makedirs("pets/cat")
    >>> kerasish.utils.save_img("pets/cat/1.png", np.zeros((4, 4, 3)))
    >>> kerasish.preprocessing.image.ImageDataGenerator().flow_from_directory("pets").class_indices
    Found 1 images belonging to 1 classes.
    {'cat': 0}
    """

    def __init__(
        self,
        directory: PathLike,
        image_data_generator: Any,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        data_format: str | None = None,
        save_to_dir: PathLike | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
        dtype: DType = None,
    ) -> None:
        owner = "flow_from_directory"
        self._set_processing(
            image_data_generator, data_format, dtype, save_to_dir, save_prefix, save_format
        )
        self._set_loading(target_size, color_mode, interpolation, keep_aspect_ratio)
        self.class_mode = checks.choice(
            owner, "class_mode", class_mode, (*_CLASS_MODES, "input", None)
        )
        self.subset = subset
        names = self._class_names(directory, classes)
        self.class_indices = {name: index for index, name in enumerate(names)}
        self.num_classes = len(names)
        found = [self._list_images(directory, name, follow_links) for name in names]
        if not any(found):
            raise ValueError(
                f"{owner}: found no images in the folders of {paths.shown(directory)!r}, expected "
                "a folder for each class, with files that end in "
                f"{', '.join(self.white_list_formats)}. For images without classes, "
                "pass classes=['.'] and class_mode=None."
            )
        kept = [files[rows_of_subset(image_data_generator, subset, len(files))] for files in found]
        if not any(kept):
            raise ValueError(f"{owner}: the {subset} subset is empty. Raise validation_split.")
        if self.class_mode == "binary" and len(names) > 2:
            raise ValueError(
                f"{owner}: class_mode='binary' needs two classes, got {names!r:.80}. Choose two "
                "with classes=, or pass class_mode='sparse' for labels above 1."
            )
        self._set_files(directory, [name for files in kept for name in files])
        self._refuse_overlap(owner, [name for files in found for name in files])
        counts = [len(files) for files in kept]
        self.classes = self.labels = np.arange(len(names), dtype="int32").repeat(counts)
        super().__init__(self.samples, batch_size, shuffle, seed)
        print(f"Found {self.samples} images belonging to {self.num_classes} classes.")

    @staticmethod
    def _class_names(directory: PathLike, classes: Sequence[str] | None) -> list[str]:
        def is_folder(name: str) -> bool:
            return paths.is_dir(paths.join(directory, name))

        if not paths.is_dir(directory):
            raise FileNotFoundError(
                f"flow_from_directory: {paths.shown(directory)!r} is no folder."
            )
        present = paths.list_dir(directory)
        if classes is None or not len(classes):
            return [name for name in present if is_folder(name) and not _is_hidden(name)]
        if missing := [name for name in classes if not is_folder(name)]:
            warn(f"flow_from_directory: {paths.shown(directory)!r} has no folders named {missing}.")
        return list(dict.fromkeys(classes))

    def _list_images(self, directory: PathLike, folder: str, follow_links: bool) -> list[str]:
        """Paths from `directory`, sorted by folder and then by name."""
        found = [
            os.path.split(os.path.join(folder, name))
            for name in paths.files_under(paths.join(directory, folder), follow_links)
            if self._has_image_suffix(name) and not any(map(_is_hidden, PurePath(name).parts))
        ]
        return [os.path.join(*parts) for parts in sorted(found)]


def _column(table: Any, argument: str, name: Any) -> list[Any]:
    if isinstance(name, list) or name not in table:
        hint = suggest(name, map(str, table))
        raise checks.refuse("flow_from_dataframe", argument, name, "a column's name", hint)
    return list(table[name])


def _labels_in(cell: Any) -> list[Any]:
    return list(cell) if isinstance(cell, list | tuple) else [cell]


@shares_arguments
class DataFrameIterator(FileIterator):
    """What `ImageDataGenerator.flow_from_dataframe` gives.

    Args:
        dataframe: A pandas table, or a dict of columns.
        directory: What the file names start from. None takes them as they are.
        x_col: The column of file names.
        y_col: The column of targets, or for "raw" and "multi_output" a list of columns.
        weight_col: A column of sample weights.
        classes: The classes to use, in the order of their labels. By default all, sorted.
        class_mode: The targets: "categorical" (one-hot, or multi-hot for lists), "binary" or
            "sparse" (indices), "raw" (the values), "multi_output" (a list of columns), "input" (the
            images again), or None for none.
        data_format: "channels_last" or "channels_first". None is `config.image_data_format()`.
        validate_filenames: By default, rows that name no image are refused. True leaves them out,
            and False does not look.

    >>> kerasish.utils.save_img("1.png", np.zeros((4, 4, 3)))
    >>> table = {"filename": ["1.png"], "class": ["cat"]}
    >>> batches = kerasish.preprocessing.image.DataFrameIterator(table, target_size=(2, 2))
    Found 1 validated image filenames belonging to 1 classes.
    >>> next(batches)[0].shape
    (1, 2, 2, 3)
    """

    def __init__(
        self,
        dataframe: Any,
        directory: PathLike | None = None,
        image_data_generator: Any = None,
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
        data_format: str | None = "channels_last",
        save_to_dir: PathLike | None = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
        dtype: DType = "float32",
        validate_filenames: bool | None = None,
    ) -> None:
        owner, modes = "flow_from_dataframe", (*_CLASS_MODES, "raw", "multi_output", "input", None)
        self._set_processing(
            image_data_generator, data_format, dtype, save_to_dir, save_prefix, save_format
        )
        self._set_loading(target_size, color_mode, interpolation, keep_aspect_ratio)
        self.class_mode, self.subset = checks.choice(owner, "class_mode", class_mode, modes), subset
        given = [] if classes is None else list(dict.fromkeys(classes))
        has_classes = self.class_mode in _CLASS_MODES
        if given and not has_classes:
            warn(f"{owner}: class_mode={class_mode!r} makes no use of `classes`.")
        names = self._file_names(dataframe, x_col)
        rows = list(range(len(names)))
        if validates := validate_filenames is None or validate_filenames:
            rows = self._rows_with_images(directory or "", names, bool(validate_filenames))
        if has_classes:
            ids = self._class_ids(_column(dataframe, "y_col", y_col), rows, given)
            rows = list(ids)
        every = [names[row] for row in rows]
        rows = rows[rows_of_subset(image_data_generator, subset, len(rows))]
        if not rows:
            raise ValueError(
                f"{owner}: none of the {len(names)} rows is left, with classes={classes!r} and "
                f"subset={subset!r}."
            )
        self._set_files(directory or "", [names[row] for row in rows])
        if len(set(every)) == len(every):  # Otherwise a sample is a row, and not a file.
            self._refuse_overlap(owner, every)
        if has_classes:
            self.classes = self.labels = [ids[row] for row in rows]
        elif self.class_mode in ("raw", "multi_output"):
            self.labels = self._values(dataframe, y_col, rows)
        if weight_col is not None:
            self.sample_weight = np.array(_column(dataframe, "weight_col", weight_col))[rows]
            if self.sample_weight.dtype.kind not in "biuf":
                raise checks.refuse(owner, "weight_col", weight_col, "a column of numbers")
        super().__init__(self.samples, batch_size, shuffle, seed)
        kind = "validated" if validates else "non-validated"
        among = f" belonging to {len(self.class_indices)} classes" if has_classes else ""
        print(f"Found {self.samples} {kind} image filenames{among}.")

    @staticmethod
    def _file_names(table: Any, x_col: str) -> list[str]:
        names = _column(table, "x_col", x_col)
        for row, name in enumerate(names):
            if not isinstance(name, str | os.PathLike):
                raise TypeError(
                    f"flow_from_dataframe: got {name!r:.60} in row {row} of {x_col!r}, "
                    "expected a file's name."
                )
        return [os.fspath(name) for name in names]

    def _rows_with_images(self, directory: PathLike, names: list[str], skips: bool) -> list[int]:
        files = [paths.join(directory, name) for name in names]
        is_image = [self._has_image_suffix(path) and paths.is_file(path) for path in files]
        if not all(is_image):
            problem = (
                f"flow_from_dataframe: {is_image.count(False)} of {len(files)} rows name no image "
                f"file, such as {paths.shown(files[is_image.index(False)])!r}."
            )
            if not any(is_image):
                raise ValueError(f"{problem} Check `directory`, and that names have their suffix.")
            if not skips:
                raise ValueError(f"{problem} To leave them out, pass validate_filenames=True.")
            warn(f"{problem} They are left out.")
        return list(compress(range(len(files)), is_image))

    def _class_ids(self, cells: list[Any], rows: list[int], classes: list[Any]) -> dict[int, Any]:
        """By row, its class's index or a list of them. Rows outside `classes` are left out."""
        owner, takes_lists = "flow_from_dataframe", self.class_mode == "categorical"
        for row in rows:
            labels = _labels_in(cells[row]) if takes_lists else [cells[row]]
            if not all(isinstance(label, str | int | np.integer) for label in labels):
                raise TypeError(
                    f"{owner}: got the label {cells[row]!r:.60} in row {row}, expected a string or "
                    "an int. Lists need class_mode='categorical', and other numbers 'raw'."
                )
        names = classes or sorted({label for row in rows for label in _labels_in(cells[row])})
        if self.class_mode == "binary" and len(names) != 2:
            raise ValueError(f"{owner}: class_mode='binary' needs two classes, got {names!r:.80}.")
        self.class_indices = indices = {name: index for index, name in enumerate(names)}
        found: dict[int, Any] = {}
        for row in rows:
            ids = [indices[label] for label in _labels_in(cells[row]) if label in indices]
            if ids or not classes:
                found[row] = ids if isinstance(cells[row], list | tuple) else ids[0]
        return found

    def _values(self, table: Any, y_col: Any, rows: list[int]) -> Any:
        is_list = np.ndim(y_col) == 1
        if self.class_mode == "multi_output" and not is_list:
            raise checks.refuse("flow_from_dataframe", "y_col", y_col, "a list of columns")
        columns = [
            np.array(_column(table, "y_col", c))[rows] for c in (y_col if is_list else [y_col])
        ]
        if self.class_mode == "multi_output":
            return columns
        return np.stack(columns, axis=1) if is_list else columns[0]
