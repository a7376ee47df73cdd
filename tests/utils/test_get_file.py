import hashlib
import io
import os
import socket
import tarfile
import zipfile
from pathlib import Path

import pytest

from kerasish.utils import get_file
from tests.utils.loopback import serving

CONTENT = bytes(range(256)) * 1000
SHA256, MD5 = hashlib.sha256(CONTENT).hexdigest(), hashlib.md5(CONTENT).hexdigest()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home" / "datasets"


@pytest.fixture
def server(monkeypatch, cache):
    with serving(monkeypatch, cache.parent) as server:
        server.files["data.bin"] = CONTENT
        yield server


def tar_of(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    "check", [{}, {"file_hash": SHA256}, {"file_hash": MD5}, {"md5_hash": MD5}]
)
def test_downloads_once(server, cache, check, capsys):
    for _ in range(2):
        assert get_file(origin=server.address + "data.bin?v=1", **check) == str(cache / "data.bin")
    assert files_in(cache) == {"data.bin": CONTENT}
    assert server.requests == ["data.bin"]
    assert "256000/256000" in capsys.readouterr().out
    get_file(origin=server.address + "data.bin", force_download=True)
    assert len(server.requests) == 2


def test_the_default_folder_is_under_home(server, tmp_path, monkeypatch):
    monkeypatch.delenv("KERAS_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    server.states_length = False
    path = get_file("w.h5", server.address + "data.bin", cache_subdir="models")
    assert path == str(tmp_path / ".keras" / "models" / "w.h5")
    assert Path(path).read_bytes() == CONTENT


def test_a_cached_file_with_another_checksum_is_replaced(server, cache):
    cache.mkdir(parents=True)
    (cache / "data.bin").write_bytes(b"stale")
    get_file(origin=server.address + "data.bin", file_hash=SHA256.upper())
    assert files_in(cache) == {"data.bin": CONTENT}


def test_a_failed_download_leaves_the_cache_as_it_was(server, cache):
    origin = server.address + "data.bin"
    with pytest.raises(ValueError, match=f"checksum {SHA256}, expected 0000"):
        get_file(origin=origin, file_hash="0" * 64)
    assert not files_in(cache)
    get_file(origin=origin)
    server.stops_after = 100
    with pytest.raises(ConnectionError, match="after 100 of 256000 bytes"):
        get_file(origin=origin, force_download=True)
    with pytest.raises(ConnectionError, match="404"):
        get_file("data.bin", server.address + "gone", force_download=True)
    assert files_in(cache) == {"data.bin": CONTENT}


def test_offline_the_error_says_which_file_to_put_where(server, cache):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{deaf.getsockname()[1]}/pets.zip"
        with pytest.raises(ConnectionError) as error:
            get_file(origin=origin, extract=True)
        assert origin in str(error.value)
        Path(str(error.value).rpartition("save it as ")[2]).write_bytes(zip_of({"cat": b"1"}))
        assert files_in(Path(get_file(origin=origin, extract=True))) == {"cat": b"1"}


@pytest.mark.parametrize(
    "origin, options",
    [
        ("a.tar.gz", {"extract": True}),
        ("a.tar.gz", {"fname": "photos", "untar": True}),
        ("a.tar.gz", {"fname": "photos.tar.gz", "extract": True, "cache_subdir": "x/y"}),
        ("a.zip", {"fname": "b.zip", "extract": True, "archive_format": "zip"}),
        ("a.zip", {"fname": "b.zip"}),
    ],
)
def test_archives_are_laid_out_as_keras_does(keras, server, tmp_path, origin, options):
    files = {"top/a.txt": b"a", "top/inner/b.txt": b"b"}
    server.files |= {"a.tar.gz": tar_of(files), "a.zip": zip_of(files)}
    results = []
    for name, function in ("ours", get_file), ("theirs", keras.utils.get_file):
        (home := tmp_path / name).mkdir()
        path = function(origin=server.address + origin, cache_dir=str(home), **options)
        results.append((os.path.relpath(path, home), files_in(home)))
    assert results[0] == results[1]


def test_extracting_again_restores_files_and_keeps_the_users(server):
    server.files["a.zip"] = zip_of({"top/a": b"a", "top/b": b"b"})
    folder = Path(get_file(origin=server.address + "a.zip", extract=True))
    (folder / "top/a").rename(folder / "top/mine")
    get_file(origin=server.address + "a.zip", extract=True)
    assert files_in(folder) == {"top/a": b"a", "top/b": b"b", "top/mine": b"a"}


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize("name", ["../../outside", "{tmp_path}/outside"])
def test_a_member_outside_the_folder_is_refused(server, cache, tmp_path, pack, name):
    server.files["a"] = pack({"fine": b"1", name.format(tmp_path=tmp_path): b"2"})
    with pytest.raises(ValueError, match="points outside"):
        get_file(origin=server.address + "a", extract=True)
    assert list(files_in(tmp_path)) == []


def test_links_become_copies_or_are_skipped(server, tmp_path):
    links = [("top/alias", "a"), ("top/out", str(tmp_path))]
    server.files["a"] = tar_of({"top/a": b"a"}, links)
    with pytest.warns(UserWarning, match="Skipped 'top/out'"):
        folder = Path(get_file(origin=server.address + "a", extract=True))
    assert files_in(folder) == {"top/a": b"a", "top/alias": b"a"}
    assert not any(path.is_symlink() for path in folder.rglob("*"))


def test_a_damaged_archive_is_named(server, cache, rng):
    server.files["a"] = tar_of({"fine": b"1", "big": rng.bytes(100_000)})[:50_000]
    with pytest.raises(ValueError, match="/a' is damaged.*not kept"):
        get_file(origin=server.address + "a", extract=True)
    assert list(files_in(cache)) == []
    with pytest.raises(ValueError, match="not a tar or zip archive"):
        get_file(origin=server.address + "data.bin", extract=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"origin": None}, "expected a URL"),
        ({"fname": "a/b"}, "without a folder"),
        ({"fname": ".."}, "without a folder"),
        ({"file_hash": "abc"}, "64 hex digits"),
        ({"file_hash": MD5, "hash_algorithm": "sha256"}, "64 hex digits"),
        ({"extract": True, "archive_format": "rar"}, "'tar', 'zip'"),
        ({"cachedir": "."}, "Did you mean 'cache_dir'"),
    ],
)
def test_bad_arguments_are_refused_before_downloading(server, options, message):
    with pytest.raises(ValueError, match=message):
        get_file(**{"origin": server.address + "data.bin"} | options)
    assert not server.requests
