"""Downloads from a server that misbehaves, and archives that do."""

import gzip
import hashlib
import os
import zlib
from pathlib import Path

import pytest

from kerasish.base.atomic import write_bytes
from kerasish.utils import get_file
from tests.utils.loopback import serving
from tests.utils.test_get_file import files_in, tar_of, zip_of

BODY = hashlib.shake_128().digest(1000)
PACKED = gzip.compress(BODY, mtime=0)  # The time would get into the ids of tests.


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving(monkeypatch, tmp_path) as server:
        yield server


def reply(body=b"", status=200, length=True, **headers):
    if length:
        headers["Content_Length"] = len(body) if length is True else length
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


def part(body, start, stop, **headers):
    span = f"bytes {start}-{stop - 1}/{len(body)}"
    return reply(body[start:stop], 206, Content_Range=span, **headers)


def got(server, replies, name="a.bin", **options):
    server.replies += replies
    content = Path(get_file(origin=server.address + name, **options)).read_bytes()
    assert not server.replies
    return content


CUT = reply(BODY[:300], length=1000, ETag='"1"')
GZIP = {"Content_Encoding": "gzip"}
CHUNKED = {"length": False, "Transfer_Encoding": "chunked"}


@pytest.mark.parametrize(
    "replies",
    [
        [
            reply(status=503),
            reply(status=429),
            b"",
            b"nonsense\r\n",
            reply(status=204),
            reply(BODY),
        ],
        [CUT, reply(BODY)],
        [CUT, part(BODY, 100, 1000, ETag='"1"')],
        [CUT, part(BODY, 400, 1000, ETag='"1"'), reply(BODY)],
        [CUT, part(BODY[::-1], 300, 1000, ETag='"2"'), reply(BODY)],
        [CUT, reply(status=416), reply(BODY)],
        [part(BODY, start, start + 100) for start in range(0, 1000, 100)],
        [reply(b"5\r\nhello\r\n", **CHUNKED), reply(b"3e8\r\n%b\r\n0\r\n\r\n" % BODY, **CHUNKED)],
        [reply(PACKED, **GZIP)],
        [reply(gzip.compress(PACKED, mtime=0), Content_Encoding="GZIP, gzip")],
        [reply(PACKED[:300], length=len(PACKED), **GZIP), part(PACKED, 300, len(PACKED), **GZIP)],
        [reply(PACKED[:300], length=False, **GZIP), reply(PACKED, **GZIP)],
        [reply(zlib.compress(BODY), Content_Encoding="deflate")],
        [reply(zlib.compress(BODY, wbits=-15), Content_Encoding="deflate")],
        [reply(BODY, Content_Encoding="utf-8")],
    ],
    ids=lambda replies: "",
)
@pytest.mark.parametrize("checksum", [None, hashlib.md5(BODY).hexdigest()])
def test_the_whole_file_comes_however_it_is_sent(server, replies, checksum):
    assert got(server, replies, file_hash=checksum) == BODY


def test_a_download_goes_on_where_it_stopped_and_waits_as_long_as_asked(server):
    replies = [CUT, reply(status=429, Retry_After=7), part(BODY, 300, 1000, ETag='"1"')]
    assert got(server, replies) == BODY
    assert (server.asked[2]["Range"], server.asked[2]["If-Range"]) == ("bytes=300-", '"1"')
    assert server.pauses == [0.5, 7]


@pytest.mark.parametrize("sent", [PACKED, gzip.compress(PACKED, mtime=0)], ids=["once", "twice"])
@pytest.mark.parametrize("checksum", [None, hashlib.md5(PACKED).hexdigest()])
def test_a_gz_file_stays_one(server, sent, checksum):
    assert got(server, [reply(sent, **GZIP)], "a.tar.gz", file_hash=checksum) == PACKED


def test_a_wrong_checksum_gets_another_try(server):
    replies = [reply(BODY[::-1]), reply(BODY)]
    assert got(server, replies, file_hash=hashlib.md5(BODY).hexdigest()) == BODY


@pytest.mark.parametrize(
    "sent, tries, message",
    [
        (reply(status=500), 6, "500"),
        (reply(status=403), 1, "403"),
        (CUT, 6, "after 300 of 1000"),
        (reply(BODY, Content_Encoding="br"), 1, "compressed it with br"),
        (reply(b" <html>", Content_Type="text/html"), 1, "a web page"),
        (reply(zip_of({"a": BODY})[:500], length=False), 6, "before its end"),
        (reply(PACKED[:500], length=False), 6, "before its end"),
        (reply(b"\x89HDF\r\n\x1a\n", length=False), 6, "before its end"),
    ],
    ids=lambda value: "",
)
def test_nothing_damaged_is_cached(server, tmp_path, sent, tries, message):
    with pytest.raises(ConnectionError, match=message):
        got(server, [sent] * 9, "a.h5")
    assert len(server.asked) == tries and not files_in(tmp_path)


def test_fsspec_is_an_origin_but_no_cache(url, tmp_path):
    write_bytes(f"{url}/a.zip", zip_of({"top\\a": BODY}))
    folder = get_file(origin=f"{url}/a.zip", extract=True, cache_dir=tmp_path)
    assert files_in(Path(folder)) == {"top/a": BODY}
    with pytest.raises(ValueError, match="got the URL 'memory://"):
        get_file(origin=f"{url}/a.zip", cache_dir=url)


def unpacked(server, content):
    server.files["a"] = content
    return Path(get_file(origin=server.address + "a", extract=True, force_download=True))


def test_damage_that_tarfile_overlooks_leaves_the_earlier_download(server, tmp_path):
    sound = tar_of({"a": b"1", "b": b"2"})
    unpacked(server, sound)
    before, plain = files_in(tmp_path), gzip.decompress(sound)
    for content in sound[:-8] + bytes(8), plain[:1024] + b"x" * 512 + plain[1536:]:
        with pytest.raises(ValueError, match="damaged"):
            unpacked(server, content)
    assert files_in(tmp_path) == before


def test_a_link_to_a_folder_is_kept_only_inside_the_archive(server):
    links = [("top/same", "inner"), ("top/up", ".."), ("top/out", "up/.."), ("top/up/x", "..")]
    for _ in range(2):
        with pytest.warns(UserWarning, match="Skipped 'top/(up|out)'"):
            folder = unpacked(server, tar_of({"top/inner/a": b"1"}, links))
    assert (folder / "top/same/a").read_bytes() == b"1"
    assert all(path.resolve().is_relative_to(folder) for path in folder.rglob("*"))


def test_nothing_is_extracted_through_a_link_that_was_there(server, tmp_path):
    folder = unpacked(server, tar_of({"a": b"1"}))
    (tmp_path / "mine").mkdir()
    (folder / "top").symlink_to(tmp_path / "mine")
    with pytest.raises(ValueError, match="top' is a link"):
        unpacked(server, tar_of({"a": b"2", "top/b": b"2"}))
    assert not os.listdir(tmp_path / "mine") and (folder / "a").read_bytes() == b"1"


def test_deep_nesting_is_refused(server):
    with pytest.raises(ValueError, match="limit of 100 levels"):
        unpacked(server, zip_of({"a/" * 1500 + "b": b"1"}))
