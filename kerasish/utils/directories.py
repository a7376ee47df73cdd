"""Data sets of the files in a directory, with a folder for each class."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerasish.base import checks, extras, paths
from kerasish.base.digests import digest
from kerasish.base.errors import FileError, warn
from kerasish.base.printing import say
from kerasish.base.settings import resolve_data_format
from kerasish.base.types import PathLike
from kerasish.data import subsets, wav
from kerasish.data.dataset import AUTOTUNE, Dataset, passes, splitting
from kerasish.data.dataset.stage import Files
from kerasish.layers.preprocessing.vocabulary_file import decoded_lines
from kerasish.ops.image.resizing import INTERPOLATIONS
from kerasish.utils import images

_IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _files_in(folder: str, follow_links: bool) -> list[str]:
    """In Keras's order, which labels given as a list rely on."""

    def fail(error: OSError) -> None:
        raise error

    if paths.is_url(folder):
        names = [x for x in paths.files_under(folder) if not any(map(_is_hidden, x.split("/")))]
        return [paths.join(folder, x) for x in sorted(names, key=lambda x: x.rpartition("/")[::2])]
    found = {}
    for root, folders, files in os.walk(folder, onerror=fail, followlinks=follow_links):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        found[root] = sorted(name for name in files if not _is_hidden(name))
    return [os.path.join(root, name) for root in sorted(found) for name in found[root]]


@dataclass
class _Listing:
    """The files of a directory, and their classes."""

    owner: str
    directory: str
    paths: list[str]
    labels: np.ndarray | None
    class_names: list[str] | None
    skipped: list[str]

    def report(self) -> None:
        classes = f" belonging to {len(self.class_names)} classes" if self.class_names else ""
        say(f"Found {len(self.paths)} files{classes}.")
        if self.skipped:
            say(f"Skipped {len(self.skipped)} other files, such as {self.skipped[0]!r}.")

    def targets(self, label_mode: str | None) -> np.ndarray | None:
        if self.labels is None or label_mode == "int":
            return self.labels
        count = len(self.class_names or ())
        if label_mode == "binary" and count != 2:
            raise ValueError(
                f"{self.owner}: label_mode='binary' needs 2 classes, but there are {count}: "
                f"{self.class_names!r:.200}. Choose two with class_names, or use label_mode='int'."
            )
        if not np.isin(self.labels, range(count)).all():
            expected = f"classes from 0 to {count - 1}, for label_mode={label_mode!r}"
            raise checks.refuse(self.owner, "labels", np.unique(self.labels), expected)
        wanted = 1 if label_mode == "binary" else np.arange(count)
        return (self.labels[:, None] == wanted).astype("float32")


def _list(
    owner: str, directory: str, suffixes: tuple, labels: Any, class_names: Any, follow_links: bool
) -> _Listing:
    if not paths.is_dir(directory):
        raise FileNotFoundError(f"{owner}: {paths.shown(directory)!r} is not a directory.")
    is_inferred, folders, loose = isinstance(labels, str), [""], []
    if is_inferred:
        checks.choice(owner, "labels", labels, ("inferred", None))
        names = [name for name in paths.list_dir(directory) if not _is_hidden(name)]
        folders = [name for name in names if paths.is_dir(paths.join(directory, name))]
        loose = [paths.join(directory, name) for name in names if name not in folders]
        if class_names is not None:
            if len(set(class_names) & set(folders)) < len(class_names):
                expected = f"some of the folders {folders!r:.300}, each once"
                raise checks.refuse(owner, "class_names", class_names, expected)
            folders = list(class_names)
    elif class_names is not None:
        raise ValueError(f"{owner}: got class_names, which goes only with labels='inferred'.")
    files, classes, skipped = [], [], []
    for number, folder in enumerate(folders):
        for path in _files_in(paths.join(directory, folder), follow_links):
            if path.lower().endswith(suffixes):
                files.append(path)
                classes.append(number)
            else:
                skipped.append(path)
    if not files:
        fix = " Put each class in a folder of its own, or pass labels=None." if loose else ""
        raise ValueError(
            f"{owner}: found no files that end in {', '.join(suffixes)} in "
            f"{'the folders of ' * is_inferred}{paths.shown(directory)!r}.{fix}"
        )
    if is_inferred:
        labels, class_names = np.array(classes, "int32"), folders
    elif labels is not None:
        labels = np.asarray(labels)
        if labels.shape != (len(files),) or labels.dtype.kind not in "biuf":
            raise ValueError(
                f"{owner}: got labels of shape {labels.shape} and dtype {labels.dtype}, expected a "
                f"number for each of the {len(files)} files, in the order of their paths."
            )
        class_names = list(map(str, np.unique(labels)))
        narrow = labels.astype("float32" if labels.dtype.kind == "f" else "int32")
        labels = narrow if labels.dtype.kind == "f" or (narrow == labels).all() else labels
    return _Listing(owner, directory, files, labels, class_names, skipped + loose)


def _split(
    listing: _Listing, fraction: float, subset: str, shuffle: bool, seed: int | None
) -> dict[str, Any]:
    """The same files as in Keras. Without `shuffle`, validation has the last ones."""
    owner, order = listing.owner, np.arange(len(listing.paths))
    if shuffle:
        np.random.RandomState(seed).shuffle(order)
    held_out = int(checks.fraction(owner, "validation_split", fraction) * len(order))
    if not held_out:
        raise ValueError(
            f"{owner}: validation_split={fraction} of {len(order)} files holds out none. Raise it."
        )
    parts = {"training": order[:-held_out], "validation": order[-held_out:]}
    labels: Any = listing.labels
    has_classes = labels is not None and labels.dtype.kind == "i"
    if not shuffle and has_classes and set(labels[:-held_out]) != set(labels[-held_out:]):
        problem = (
            f"{owner}: with shuffle=False, validation_split ignores the seed and holds out the "
            "last files, which do not have the same classes as the others. Pass shuffle=True, a "
            "seed and subset='both', which leaves the validation files in one order."
        )
        if seed is not None and subset != "both":  # The other may be shuffled, in another script.
            raise ValueError(problem)
        warn(problem)
    return parts if subset == "both" else {subset: parts[subset]}


def _datasets(
    listing: _Listing,
    read: Callable[[str], Any],
    threads: int | None,
    label_mode: str | None,
    batch_size: int | None,
    shuffle: bool,
    seed: int | None,
    validation_split: float | None,
    subset: str | None,
    verbose: bool,
    batched: Callable[[Dataset, int], Dataset] = Dataset.batch,
) -> Any:
    owner = listing.owner
    checks.choice(owner, "label_mode", label_mode, ("int", "categorical", "binary", None))
    subset = checks.choice(owner, "subset", subset, ("training", "validation", "both", None))
    if bool(validation_split) != bool(subset):
        raise ValueError(f"{owner}: got only one of validation_split and subset, expected both.")
    if subset and shuffle and seed is None:
        raise ValueError(
            f"{owner}: got validation_split without a seed. Pass one, so that the training and "
            "validation subsets never share files."
        )
    targets, parts = listing.targets(label_mode), {"all": np.arange(len(listing.paths))}
    if verbose:
        listing.report()
    if validation_split and subset:
        parts = _split(listing, validation_split, subset, shuffle, seed)

    def load(path: str, *target: Any) -> Any:
        return (read(path), *target) if target else read(path)

    def by_row(listed: Dataset, rows: np.ndarray, size: int) -> Files:
        def sample(place: int) -> Any:
            row = rows[place]
            return load(listing.paths[row], *([] if targets is None else [targets[row]]))

        names = [paths.split(listing.paths[row])[1] for row in rows]
        mark = digest(repr([names, None if targets is None else digest(targets[rows])]).encode())
        count = passes.thread_count(owner, "threads", threads)
        return Files(listed.batch(size)._kerasish_stage, sample, count, mark)

    datasets = []
    for name, rows in parts.items():
        if verbose and subset:
            say(f"Using {len(rows)} files for {name}.")
        files = [listing.paths[row] for row in rows]
        dataset: Any = Dataset.from_tensor_slices(
            files if targets is None else (files, targets[rows])
        )
        if subset:
            is_paired = subset == "both"
            check = subsets.note(owner, listing.directory, name, files, listing.paths, is_paired)
            dataset = Dataset(splitting.checked_first(dataset._kerasish_stage, check))
        if shuffle and (subset, name) != ("both", "validation"):
            dataset = dataset.shuffle(len(files), seed)
        listed, dataset = dataset, dataset.map(load, threads, name=owner)
        if batch_size is not None:
            dataset = batched(dataset, batch_size)
            if batched is Dataset.batch:  # Padding needs all of a batch's rows.
                stage = replace(dataset._kerasish_stage, files=by_row(listed, rows, batch_size))
                dataset = Dataset(stage)
        dataset = dataset.prefetch(AUTOTUNE)
        dataset.class_names, dataset.file_paths = listing.class_names, files
        datasets.append(dataset)
    return datasets if subset == "both" else datasets[0]


@checks.known_keywords
def image_dataset_from_directory(
    directory: PathLike,
    labels: str | Sequence[float] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    color_mode: str = "rgb",
    batch_size: int | None = 32,
    image_size: int | Sequence[int] = (256, 256),
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    interpolation: str = "bilinear",
    follow_links: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    data_format: str | None = None,
    format: str = "tf",
    verbose: bool = True,
) -> Any:
    """A `Dataset` of `(images, labels)`, with `class_names` and `file_paths`.

    Pixels go from 0 to 255. Files that end in bmp, gif, jpeg, jpg or png are read, in either case.

    Grey, RGBA, palette, CMYK and 16-bit images are converted to `color_mode`, and resized as in
    TensorFlow. As there, EXIF orientation is ignored. This needs the `images` extra.

    Args:
        directory: A path or URL, with a folder for each class if the labels are inferred.
        labels: "inferred" from the folders, None, or a number for each file in the order of paths.
        label_mode: "int", "categorical" (one-hot), "binary" (a column), or None for images alone.
        class_names: The folders to read, in the order of their labels.
        color_mode: "rgb", "rgba" or "grayscale". Every file is converted to it.
        batch_size: None gives single images.
        image_size: The (height, width) to resize to.
        shuffle: Whether each pass has a new order. Otherwise the files come sorted.
        seed: Chooses the orders and the split. Shuffled subsets need one.
        validation_split: The fraction of the files that is held out. `seed` chooses them.
        subset: "training", "validation", or "both" for a list of the two.
        interpolation: "nearest", "bilinear", "bicubic", "lanczos3", "lanczos5" or "area".
        follow_links: Whether to go into links to folders, inside those of the classes.
        crop_to_aspect_ratio: Whether to cut the edges off, instead of stretching.
        pad_to_aspect_ratio: Whether to add black borders, instead of stretching.
        data_format: "channels_last" or "channels_first". By default `config.image_data_format()`.
        format: Only "tf", for a `Dataset`, is offered.
        verbose: Whether to print how many files were found.
    """
    owner = "image_dataset_from_directory"
    checks.choice(owner, "format", format, ("tf",))
    color_mode = checks.choice(owner, "color_mode", color_mode, images.COLOR_MODES)
    interpolation = checks.choice(owner, "interpolation", interpolation, INTERPOLATIONS)
    size = images.height_and_width(owner, "image_size", image_size)
    channels_first = resolve_data_format(owner, data_format) == "channels_first"
    if crop_to_aspect_ratio and pad_to_aspect_ratio:
        raise ValueError(f"{owner}: got crop_to_aspect_ratio and pad_to_aspect_ratio. Choose one.")

    def read(path: str) -> np.ndarray:
        pixels = images.read_pixels(path, color_mode)
        if crop_to_aspect_ratio:
            left, top, right, bottom = images.central_box(pixels.shape[0], pixels.shape[1], size)
            pixels = pixels[top:bottom, left:right]
        fit = images.resized_with_borders if pad_to_aspect_ratio else images.resized
        pixels = fit(pixels, size, interpolation)
        return pixels.transpose(2, 0, 1) if channels_first else pixels

    labels = None if label_mode is None else labels
    listing = _list(
        owner, paths.resolve(directory), _IMAGE_SUFFIXES, labels, class_names, follow_links
    )
    split = validation_split, subset
    return _datasets(
        listing, read, AUTOTUNE, label_mode, batch_size, shuffle, seed, *split, verbose
    )


@checks.known_keywords
def text_dataset_from_directory(
    directory: PathLike,
    labels: str | Sequence[float] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: str = "tf",
    verbose: bool = True,
    *,
    encoding: str = "utf-8",
) -> Any:
    """A `Dataset` of `(texts, labels)`, one for each .txt file. Line ends become line feeds.

    Args:
        directory: A path or URL, with a folder for each class if the labels are inferred.
        labels: "inferred" from the folders, None, or a number for each file in the order of paths.
        label_mode: "int", "categorical" (one-hot), "binary" (a column), or None for no labels.
        class_names: The folders to read, in the order of their labels.
        batch_size: The files in a batch. None gives them one by one.
        max_length: Where to cut a text, in bytes of UTF-8. No character is cut in two.
        shuffle: Whether each pass has a new order. Otherwise the files come sorted.
        seed: Chooses the orders and the split. Shuffled subsets need one.
        validation_split: The fraction of the files that is held out. `seed` chooses them.
        subset: "training", "validation", or "both" for a list of the two.
        follow_links: Whether to go into links to folders, inside those of the classes.
        format: Only "tf", for a `Dataset`, is offered.
        verbose: Whether to print how many files were found.
        encoding: That of all the files.
    """
    owner = "text_dataset_from_directory"
    checks.choice(owner, "format", format, ("tf",))
    most = None if max_length is None else checks.integer(owner, "max_length", max_length)

    def read(path: str) -> str:
        text = "\n".join(decoded_lines(repr(paths.shown(path)), paths.read_bytes(path), encoding))
        return text if most is None else text.encode()[:most].decode(errors="ignore")

    labels = None if label_mode is None else labels
    listing = _list(owner, paths.resolve(directory), (".txt",), labels, class_names, follow_links)
    split = validation_split, subset
    return _datasets(listing, read, None, label_mode, batch_size, shuffle, seed, *split, verbose)


@checks.known_keywords
def audio_dataset_from_directory(
    directory: PathLike,
    labels: str | Sequence[float] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    sampling_rate: int | None = None,
    output_sequence_length: int | None = None,
    ragged: bool = False,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    format: str = "tf",
    verbose: bool = True,
) -> Any:
    """A `Dataset` of `(audio, labels)`, with `(samples, channels)` from -1 to 1 for each .wav file.

    Files have integers of 8 to 32 bits or floats. Resampling uses SciPy's FFT method.

    Args:
        directory: A path or URL, with a folder for each class if the labels are inferred.
        labels: "inferred" from the folders, None, or a number for each file in the order of paths.
        label_mode: "int", "categorical" (one-hot), "binary" (a column), or None for no labels.
        class_names: The folders to read, in the order of their labels.
        batch_size: The files in a batch. None gives them one by one.
        sampling_rate: What to resample to. By default each file keeps its own.
        output_sequence_length: Where to cut a clip, or how far to pad it with zeros. By default
            each batch is padded to its longest.
        ragged: Not offered.
        shuffle: Whether each pass has a new order. Otherwise the files come sorted.
        seed: Chooses the orders and the split. Shuffled subsets need one.
        validation_split: The fraction of the files that is held out. `seed` chooses them.
        subset: "training", "validation", or "both" for a list of the two.
        follow_links: Whether to go into links to folders, inside those of the classes.
        format: Only "tf", for a `Dataset`, is offered.
        verbose: Whether to print how many files were found.
    """
    owner, rate, length = "audio_dataset_from_directory", sampling_rate, output_sequence_length
    checks.choice(owner, "format", format, ("tf",))
    checks.unsupported(owner, ragged=ragged)
    if length is not None:
        checks.integer(owner, "output_sequence_length", length)
    if rate is not None:
        checks.integer(owner, "sampling_rate", rate)
        signal = extras.require("scipy.signal", "images", "Resampling audio")

    def read(path: str) -> np.ndarray:
        try:
            audio, own_rate = wav.decode(paths.read_bytes(path))
        except ValueError as error:
            raise FileError(f"{paths.shown(path)!r} cannot be read: {error}.") from None
        if rate not in (None, own_rate) and len(audio):
            count = max(round(len(audio) * (rate or 0) / own_rate), 1)
            audio = signal.resample(audio, count).astype("float32")
        if length is None:
            return audio
        return np.pad(audio[:length], [(0, max(length - len(audio), 0)), (0, 0)])

    labels = None if label_mode is None else labels
    listing = _list(owner, paths.resolve(directory), (".wav",), labels, class_names, follow_links)
    options = label_mode, batch_size, shuffle, seed, validation_split, subset, verbose
    batched = Dataset.batch if length else Dataset.padded_batch
    return _datasets(listing, read, AUTOTUNE, *options, batched)
