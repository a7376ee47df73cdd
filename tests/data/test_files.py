"""Text lines, CSV and TFRecord files."""

import contextlib
import gzip
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

from kerasish.base import crc32c
from kerasish.base.errors import FileError
from kerasish.data import (
    Dataset,
    FixedLengthRecordDataset,
    TextLineDataset,
    TFRecordDataset,
    TFRecordWriter,
)
from kerasish.data.experimental import CsvDataset, make_csv_dataset

RECORDS = [b"", b"first", bytes(range(256)) * 3]
UNPACK = {None: bytes, "GZIP": gzip.decompress, "ZLIB": zlib.decompress}


@pytest.fixture
def file(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read(ds):
    return list(ds.as_numpy_iterator())


def written(path, compression=None):
    with TFRecordWriter(path, compression) as writer:
        for record in RECORDS:
            writer.write(record)
            writer.flush()
    return path


@pytest.mark.parametrize("compression", UNPACK)
def test_records_are_framed_as_tensorboard_frames_them(compression, tmp_path):
    from tensorboard.summary.writer.record_writer import RecordWriter

    with open(tmp_path / "theirs", "wb") as theirs:
        list(map(RecordWriter(theirs).write, RECORDS))
    ours = written(tmp_path / "ours", compression)
    assert UNPACK[compression](ours.read_bytes()) == (tmp_path / "theirs").read_bytes()
    assert read(TFRecordDataset([ours, ours], compression)) == RECORDS * 2
    with pytest.raises(FileError, match=r"ours.*compression_type"):
        read(TFRecordDataset(ours, "ZLIB" if compression == "GZIP" else "GZIP"))


def test_records_at_a_url(url):
    ds = TFRecordDataset([written(f"{url}/a", "GZIP")] * 2, "GZIP", num_parallel_reads=2)
    assert read(ds) == [record for record in RECORDS for _ in "12"]


@pytest.mark.parametrize("compression", UNPACK)
def test_damage_never_gives_other_records(compression, tmp_path, file, rng):
    sound = written(tmp_path / "sound", compression).read_bytes()
    for _ in range(150):
        damaged = bytearray(sound)
        damaged[rng.integers(len(sound))] ^= 1 << rng.integers(8)
        found = []
        with contextlib.suppress(FileError):
            path = file(damaged if rng.random() < 0.7 else sound[: rng.integers(len(sound))])
            found.extend(TFRecordDataset(path, compression).as_numpy_iterator())
        assert found == RECORDS[: len(found)]


@pytest.mark.parametrize(("length", "words"), [(2**31 - 1, "cut off"), (2**60, "limit")])
def test_a_stated_length_is_not_allocated(length, words, file):
    header = struct.pack("<Q", length)
    ds = TFRecordDataset(file(header + struct.pack("<I", crc32c.masked(header)) + b"few"))
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=words):
            read(ds)
        assert tracemalloc.get_traced_memory()[1] < 1 << 23
    finally:
        tracemalloc.stop()


def test_ignoring_errors_keeps_what_comes_before_the_damage(tmp_path, file):
    sound = written(tmp_path / "sound")
    ds = TFRecordDataset([file(sound.read_bytes()[:-1]), sound])
    assert read(ds.ignore_errors()) == RECORDS[:2] + RECORDS


@pytest.mark.parametrize("content", [b"a\n\n\xe9 b", b"\xef\xbb\xbfa\r\n\r\n\xe9\r b\r\n"])
def test_lines(content, file):
    expected = [b"a", b"", b"\xe9 b"]
    assert read(TextLineDataset(file(content))) == expected
    assert read(TextLineDataset(file(zlib.compress(content)), "ZLIB")) == expected


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a\nb".encode("utf-16"), "UTF-16"),
        ("a\nb".encode("utf-16-le"), "UTF-16"),
        (b"a\rb\r", "between its lines"),
        (gzip.compress(b"a", mtime=0), "GZIP"),
    ],
)
def test_what_would_be_misread_as_lines_is_refused(content, words, file):
    with pytest.raises(FileError, match=words):
        read(TextLineDataset(file(content)))


def test_lines_of_shuffled_files_can_be_split(file, tmp_path):
    for n in range(6):
        file(f"{n}a\n{n}b\n{n}c\n", f"{n}.txt")
    lines = TextLineDataset(Dataset.list_files(f"{tmp_path}/*.txt"))
    assert read(lines) != read(lines)
    assert len(set(read(lines.take(7)) + read(lines.skip(7)))) == 18


def test_records_of_one_length(file):
    assert read(FixedLengthRecordDataset(file("Haabbfff"), 2, 1, 3)) == [b"aa", b"bb"]
    with pytest.raises(FileError, match="whole record"):
        read(FixedLengthRecordDataset(file("aab"), 2))


TABLE = 'id,big,x,name,y\r\n1,3000000000,0.5,"a,\nb",0\r\n\r\n2,1,,é,1\r\n'


def test_a_table_is_read_as_pandas_reads_it(file):
    pandas = pytest.importorskip("pandas")
    path, exported = file(TABLE), file(f"\ufeff{TABLE},,,,\r\n  ", "exported")
    frame = pandas.read_csv(path).fillna(0)
    ds = make_csv_dataset(exported, 5, label_name="y", num_epochs=1, shuffle=False)
    features, labels = ds.get_single_element()
    assert [x.dtype for x in features.values()] == ["int32", "int64", "float32", object]
    assert {k: x.tolist() for k, x in (features | {"y": labels}).items()} == frame.to_dict("list")
    rows = CsvDataset(path, [np.int64, 7.0], header=True, select_cols=[0, 2])
    assert read(rows) == [(1, 0.5), (2, 7)]
    endless = make_csv_dataset(path, 3, select_columns=["y", "id"])
    assert list(next(iter(endless))) == ["id", "y"]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("a;b\n1;2\n", {}, "field_delim"),
        ("a,b\n1,2\n3\n", {}, "line 3: Got 1 fields"),
        ("a,b\n1,2\n3,x\n", {"num_rows_for_inference": 1}, "line 3: Field 1: 'x'"),
        ('a,b\n1,"2\n', {}, "cannot be read as CSV"),
        ("a,a\n1,2\n", {}, "two columns"),
        ("size,b\n1,2\n", {"label_name": "sise"}, "size"),
    ],
)
def test_a_faulty_table_is_named(content, options, words, file):
    with pytest.raises(ValueError, match=words):
        read(make_csv_dataset(file(content), 2, num_epochs=1, **options))


def test_faulty_rows_can_be_left_out(file):
    ds = make_csv_dataset(file("a,b\n1,2\n3\n4,5\n"), 9, num_epochs=1, ignore_errors=True)
    assert sorted(ds.get_single_element()["a"].tolist()) == [1, 4]
