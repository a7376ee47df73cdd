import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from fsspec.registry import known_implementations

from kerasish.base import paths
from kerasish.base.atomic import atomic_write, name_of
from tests.stores import Flat


def write(path, content=b"x"):
    paths.make_dirs(paths.split(path)[0])
    with atomic_write(path) as file:
        file.write(content)


@pytest.mark.parametrize(
    "given, meant",
    [
        (Path("gs://bucket/a") / "b", "gs://bucket/a/b"),
        (b"S3://bucket/A", "s3://bucket/A"),
        ("gs:\\bucket\\a", "gs://bucket/a"),
        (Path("simplecache::s3://bucket/a"), "simplecache::s3://bucket/a"),
        (Path("/tmp/a b").as_uri(), "/tmp/a b"),
        (Path("file:///tmp/a"), "/tmp/a"),
        ("file://localhost/tmp/a", "/tmp/a"),
        ("C:/runs/a", "C:/runs/a"),
        ("runs/12:30:/a::b", "runs/12:30:/a::b"),
    ],
)
def test_a_url_is_told_from_a_local_path(given, meant):
    assert paths.resolve(given) == meant
    assert paths.is_url(given) == ("://" in meant)


@pytest.mark.parametrize(
    "path, message",
    [
        (os.path.abspath("gs://bucket/a"), "joined to a local folder"),
        (os.path.join("logs", "s3://bucket/a"), "joined to a local folder"),
        (Path("hdfs:///user/a"), "lost a slash"),
        ("nonesuch://bucket/a", "no driver for nonesuch://"),
    ],
)
def test_a_spoilt_url_is_refused(path, message, url):
    with pytest.raises(ValueError, match=message):
        write(path)


def test_a_missing_driver_is_named(url, monkeypatch):
    missing = {"class": "no_such_driver.FileSystem", "err": "Install no_such_driver"}
    monkeypatch.setitem(known_implementations, "absent", missing)
    with pytest.raises(ImportError, match="driver for absent://.*Install no_such_driver"):
        write("absent://bucket/a")


def test_messages_show_no_secret():
    assert name_of("sftp://me:secret@host/m.keras") == "sftp://me:***@host/m.keras"
    assert name_of("https://host/m.keras?signature=secret") == "https://host/m.keras"


def test_names_are_joined_and_split_inside_a_chain():
    assert paths.join("zip://a::gs://b/c.zip", "d") == "zip://a/d::gs://b/c.zip"
    assert paths.split("zip://a/d::gs://b/c.zip") == ("zip://a::gs://b/c.zip", "d")
    assert paths.split("hdfs:///a") == ("hdfs:///", "a")


@pytest.mark.parametrize("kind", ["local", "memory", "flat"])
def test_every_store_behaves_as_a_local_folder(kind, url, tmp_path):
    top = str(tmp_path / "top") if kind == "local" else url.replace("memory", kind)
    folder = paths.join(top, "run[1]")
    assert paths.list_dir(folder) == [] and not paths.exists(folder)
    for name in "a*", "b.txt", "sub/c.txt", "a*":
        write(paths.join(folder, name), name.encode())
    assert paths.list_dir(folder) == ["a*", "b.txt", "sub"]
    assert paths.files_under(folder) == ["a*", "b.txt", "sub/c.txt"]
    assert paths.glob(f"{top}/*/**/*.txt") == [f"{folder}/b.txt", f"{folder}/sub/c.txt"]
    assert paths.is_dir(folder) and not paths.is_file(folder)
    assert paths.read_bytes(f"{folder}/a*") == b"a*" and paths.size(f"{folder}/b.txt") == 5
    with paths.local_copy(folder) as copy:
        assert Path(copy, "sub/c.txt").read_bytes() == b"sub/c.txt"
    assert os.path.exists(copy) == (kind == "local")
    paths.remove(f"{folder}/a*")
    paths.remove(f"{folder}/a*")
    assert paths.list_dir(folder) == ["b.txt", "sub"]
    with pytest.raises(FileNotFoundError, match=r"run\[1\]/a\*"), paths.open_read(f"{folder}/a*"):
        pass
    with pytest.raises(IsADirectoryError):
        write(folder)


def test_a_key_cannot_lead_out_of_a_copied_folder(url):
    Flat.objects.update({"b/m/a": b"1", "b/m/../../escaped": b"2"})
    with paths.local_copy("flat://b/m") as copy:
        assert os.listdir(copy) == ["a"]
        assert not Path(copy, "../../escaped").exists()


def test_a_failed_upload_leaves_the_earlier_file(url, monkeypatch):
    write("flat://b/a", b"old")

    def cut(self, source, target):
        Flat.objects[target] = b"ne"
        raise ConnectionResetError

    monkeypatch.setattr(Flat, "put_file", cut)
    with pytest.raises(ConnectionResetError):
        write("flat://b/a", b"new")
    assert Flat.objects == {"b/a": b"old"}


@pytest.mark.parametrize("kind", ["renames", "never replaces", "only uploads", "bucket"])
def test_a_file_is_replaced_whatever_the_driver_can_do(kind, url, monkeypatch):
    def mv(self, old, new):
        if kind == "renames" or new not in self.objects:
            self.objects[new] = self.objects.pop(old)

    if kind == "only uploads":
        monkeypatch.delattr(Flat, "cp_file")
        monkeypatch.delattr(Flat, "_rm")
    elif kind == "bucket":
        monkeypatch.setattr(paths, "is_bucket", lambda system: True)
        monkeypatch.setattr(Flat, "ls", None)  # No right to look.
    else:
        monkeypatch.setattr(Flat, "mv", mv)
    write("flat://b/a", b"old")
    write("flat://b/a", b"new")
    assert Flat.objects == {"b/a": b"new"}


def test_threads_read_one_file_in_memory(url):
    def read(_):
        with paths.open_read(f"{url}/a") as file:
            return file.read() == content

    write(f"{url}/a", content := bytes(range(251)) * 50_000)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read, range(8)))


def test_a_walk_lists_no_file_twice_and_skips_no_folder_silently(tmp_path):
    write(tmp_path / "a/b")
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert paths.files_under(tmp_path, follow_links=True) == ["a/b"]
    with mock.patch("os.scandir", side_effect=PermissionError), pytest.raises(PermissionError):
        paths.files_under(tmp_path)


def test_a_read_only_file_is_not_replaced(tmp_path):
    write(tmp_path / "a", b"old")
    # Tests may run as root, to whom nothing is read-only.
    with mock.patch("os.access", return_value=False), pytest.raises(OSError, match="read-only"):
        write(tmp_path / "a", b"new")
    assert (tmp_path / "a").read_bytes() == b"old"
