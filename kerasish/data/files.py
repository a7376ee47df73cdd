"""Data sets of the lines or records in files."""

from collections.abc import Callable, Iterator
from typing import Any

from kerasish.base import checks, paths
from kerasish.base.docstrings import shares_arguments
from kerasish.base.errors import FileError
from kerasish.base.types import Nest
from kerasish.data import records
from kerasish.data.dataset import Dataset, elements, nesting, passes
from kerasish.data.dataset.headers import Headers
from kerasish.data.dataset.passes import Pass
from kerasish.graph.spec import TensorSpec

_STRING = TensorSpec((), "string")


@shares_arguments
class FileDataset(Dataset):
    """What `read` yields for each of the paths in `filenames`.

    Args:
        filenames: A path or URL, a list of them, or a `Dataset` of them.
        num_parallel_reads: How many files take turns, an element each. `AUTOTUNE` is 8.
        compression_type: None, "GZIP" or "ZLIB".
        buffer_size, name: Accepted as in `tf.data`, with no effect.
    """

    def __init__(
        self,
        filenames: Any,
        read: Callable[[str], Iterator[Nest]],
        num_parallel_reads: int | None,
        spec: Nest = _STRING,
    ) -> None:
        owner = type(self).__name__

        def checked(name: Any) -> str:
            if not paths.is_path(name):
                got = elements.summary(name)
                raise TypeError(f"{owner}: got {got} among filenames, expected a path.")
            return paths.resolve(name)

        def expand(run: Pass, index: int, name: Nest) -> Iterator[Nest]:
            try:
                yield from read(checked(name))
            except Exception as error:
                if not run.ignores(error):
                    raise

        if not isinstance(filenames, Dataset):
            given = filenames if paths.is_path(filenames) else list(filenames)
            names = elements.to_array(elements.to_leaf(given)).ravel()
            filenames = Dataset.from_tensor_slices(list(map(checked, names)))
        count = passes.thread_count(owner, "num_parallel_reads", num_parallel_reads, for_order=True)
        changes = {"spec": lambda: spec, "headers": Headers(), "is_batched": False}
        super().__init__(nesting.interleaved(filenames._stage, expand, count, 1, 1, **changes))


@shares_arguments
class TextLineDataset(FileDataset):
    r"""The lines of UTF-8 files, without their ends.

    A line ends at a line feed, and has under 256 MiB. Every carriage return and a byte order mark
    are dropped, and other bytes are kept. UTF-16, and a file with only carriage returns between its
    lines, are refused.

    >>> with open("poem.txt", "w") as file:
    ...     print("roses", "violets", sep="\n", file=file)
    >>> list(kerasish.data.TextLineDataset("poem.txt").as_numpy_iterator())
    [b'roses', b'violets']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        compression = records.compression_of("TextLineDataset", compression_type)

        def read(path: str) -> Iterator[str]:
            for line in records.lines(path, compression):
                if line.strip(b"\r"):  # What follows the last line's end is no line.
                    yield elements.to_text(line.translate(None, b"\r\n"))

        super().__init__(filenames, read, num_parallel_reads)


@shares_arguments
class TFRecordDataset(FileDataset):
    """The records of TFRecord files, as bytes. Each is checked against its checksum.

    A record has under 2 GiB. Like `TFRecordWriter`, this needs the `tensorflow` extra.

    >>> with kerasish.data.TFRecordWriter("data.tfrecord") as writer:
    ...     writer.write(b"first")
    >>> list(kerasish.data.TFRecordDataset("data.tfrecord").as_numpy_iterator())
    [b'first']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        kind = records.compression_of("TFRecordDataset", compression_type)
        super().__init__(filenames, lambda path: records.tf_records(path, kind), num_parallel_reads)


@shares_arguments
class FixedLengthRecordDataset(FileDataset):
    """Pieces of equal length, as bytes, from between each file's header and footer.

    Args:
        record_bytes: The length of a piece. A file must hold a whole number of them.
        header_bytes: How many bytes to leave out at the start of each file.
        footer_bytes: How many bytes to leave out at the end of each file.

    >>> np.frombuffer(b"#aabb", "uint8").tofile("pairs.bin")
    >>> pairs = kerasish.data.FixedLengthRecordDataset("pairs.bin", 2, header_bytes=1)
    >>> list(pairs.as_numpy_iterator())
    [b'aa', b'bb']
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        owner = "FixedLengthRecordDataset"
        compression = records.compression_of(owner, compression_type)
        size = checks.integer(owner, "record_bytes", record_bytes)
        header = checks.integer(owner, "header_bytes", header_bytes or 0, 0)
        footer = checks.integer(owner, "footer_bytes", footer_bytes or 0, 0)

        def read(path: str) -> Iterator[bytes]:
            with records.reading(path, compression) as file:
                held = records.read_up_to(file, header + footer)[header:]
                while len(held := held + records.read_up_to(file, size)) == footer + size:
                    yield held[:size]
                    held = held[size:]
            if len(held) != footer:
                raise FileError(
                    f"{paths.shown(path)!r} does not end with a whole record of {size} bytes. "
                    "Check record_bytes, header_bytes and footer_bytes."
                )

        super().__init__(filenames, read, num_parallel_reads)
