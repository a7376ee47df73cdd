"""Local paths and fsspec's URLs behind one interface. `atomic.py` writes to both.

A path is kept as a string, since `pathlib` and `os.path.abspath` spoil a URL. Only what the user
passes may come here: a URL that a loaded file holds is never fetched.
"""

import errno
import glob as local_glob
import os
import re
import shutil
import string
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, TypeGuard
from urllib.parse import unquote

from kerasish.base.types import PathLike

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# A scheme has two letters or more, unlike a drive. Before it may stand "simplecache::" and its kin.
_URL = re.compile(r"((?:\w+::)*)([A-Za-z][\w+.-]+):(//|/|\\)(.*)", re.DOTALL)
_BURIED_URL = re.compile(r"[/\\]([a-z][a-z0-9]+):(?=[/\\])")
_HOST_IS_OPTIONAL = "hdfs", "arrow_hdfs", "viewfs", "dbfs"
_DRIVERS = {
    "gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "s3a": "s3fs", "az": "adlfs", "abfs": "adlfs",
    "http": "aiohttp requests", "https": "aiohttp requests",
}  # fmt: skip


def is_path(target: object) -> TypeGuard[PathLike]:
    """As opposed to a file object. A URL is one."""
    return isinstance(target, str | bytes | os.PathLike)


def resolve(path: PathLike) -> str:
    """A local path or a whole URL. `file://` is local, and `Path("gs://a")` gets its slash back."""
    text = os.fsdecode(path)
    if not (match := _URL.fullmatch(text)):
        _refuse_buried_url(text)
        return text
    chain, scheme, slashes, rest = match[1], match[2].lower(), match[3], match[4]
    if slashes == "\\":
        rest = rest.replace("\\", "/")
    if scheme in ("file", "local") and not chain:
        rest = re.sub("^localhost/", "/", rest) if slashes == "//" else f"/{rest}"
        return unquote(re.sub("^/(?=[A-Za-z]:)", "", rest) if os.name == "nt" else rest)
    if slashes != "//" and scheme in _HOST_IS_OPTIONAL:
        raise ValueError(
            f"{text!r} is a URL that has lost a slash, as in a pathlib.Path, so its host cannot be "
            f"told from a folder. Pass a string: '{scheme}://host/...' or '{scheme}:///...'."
        )
    return f"{chain}{scheme}://{rest}"


def _refuse_buried_url(text: str) -> None:
    for match in _BURIED_URL.finditer(text):
        import fsspec

        is_known = match[1] in fsspec.registry or match[1] in fsspec.available_protocols()
        if is_known and not os.path.isdir(text[: match.end()]):
            raise ValueError(
                f"{text!r} is a {match[1]}:// URL that was joined to a local folder, as "
                "os.path.abspath and Path.resolve do. Pass the URL itself, as a string."
            )


def is_url(path: object) -> bool:
    """Whether it is a path that only fsspec can reach."""
    return is_path(path) and _URL.fullmatch(resolve(path)) is not None


def shown(path: PathLike) -> str:
    """For messages: without a URL's password or signature."""
    text = os.fsdecode(path)
    if not _URL.fullmatch(text):
        return text
    text = re.sub(r"(://?[^/:@]*):[^/]*@", r"\1:***@", text)
    return re.sub(r"(https?:/[^?]*)\?.*", r"\1", text)


def local(path: PathLike, owner: str) -> str:
    """For what can only be on this machine. Refuses a URL in the name of `owner`."""
    if is_url(path):
        raise ValueError(f"{owner}: got the URL {shown(path)!r}, expected a path on this machine.")
    return resolve(path)


def file_system(url: PathLike) -> "tuple[AbstractFileSystem, str]":
    """The driver of a URL, and the path in its terms. Raises if there is no such driver."""
    import fsspec

    url = resolve(url)
    for scheme in re.findall(r"(?:^|::)([\w+.-]+)://", url):
        try:
            fsspec.get_filesystem_class(scheme)
        except ImportError as error:
            fix = f"Run: pip install {_DRIVERS[scheme]}" if scheme in _DRIVERS else error
            raise ImportError(
                f"{shown(url)!r} needs fsspec's driver for {scheme}://, which could not be "
                f"imported. {fix}"
            ) from error
        except ValueError:
            raise ValueError(
                f"{shown(url)!r} is a URL, and fsspec has no driver for {scheme}://. Check the "
                "spelling, or install one. If it is a local folder, pass its absolute path."
            ) from None
    system, inner = fsspec.core.url_to_fs(url)
    system.invalidate_cache()  # Another process may have written since the last listing.
    return system, inner


# --- Names. None of these touches a file.


def _pieces(url: str) -> tuple[str, str, str]:
    """What is before a URL's path, the path, and what follows, as in "zip://a/b::gs://c.zip"."""
    head, _, rest = url.partition("://")
    path = re.split(r"::(?=\w+:|/)", rest, maxsplit=1)[0]
    return f"{head}://", path, rest[len(path) :]


def absolute(path: PathLike) -> str:
    """Names the same file after a `chdir`."""
    return resolve(path) if is_url(path) else os.path.join(os.getcwd(), resolve(path))


def join(folder: PathLike, *names: str) -> str:
    if not is_url(folder):
        return os.path.join(resolve(folder), *names)
    head, path, tail = _pieces(resolve(folder))
    for name in (name.removeprefix("./") for name in names if name != "."):
        path += name if not path or path.endswith("/") else f"/{name}"
    return head + path + tail


def split(path: PathLike) -> tuple[str, str]:
    """The folder and the last name, as from `os.path.split`."""
    if not is_url(path):
        return os.path.split(resolve(path))
    head, inner, tail = _pieces(resolve(path))
    folder, slash, name = inner.rpartition("/")
    return head + (folder or slash) + tail, name


def as_name(text: str, folder: PathLike) -> str:
    """`text` with "_" for whatever would make it more than a part of one name inside `folder`."""
    special = r"[/\\\0:?#]" if is_url(folder) or os.name == "nt" else r"[/\\\0]|:+$|::"
    return re.sub(special, "_", text)


def fill(template: str, fields: Mapping[str, object]) -> str:
    """`template.format(**fields)`, but no field's value can lead to another folder."""
    template, marked = resolve(template), ""
    for literal, field, spec, conversion in string.Formatter().parse(template):
        marked += literal
        if field is not None:
            alone = f"{{{field}{f'!{conversion}' if conversion else ''}:{spec}}}"
            marked += "\0" + as_name(alone.format_map(fields), template)
    # A name that has a field in it must not come out as "", "." or "..".
    return re.sub(r"(?<![^/\\])\.*\0[.\0]*(?![^/\\])", "_", marked).replace("\0", "")


# --- Files and folders.


def _info(url: PathLike) -> dict:
    """Empty only if nothing is there: fsspec's `exists` also says no when the network is down."""
    system, inner = file_system(url)
    try:
        return system.info(inner)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def exists(path: PathLike) -> bool:
    return bool(_info(path)) if is_url(path) else os.path.exists(resolve(path))


def is_file(path: PathLike) -> bool:
    return _info(path).get("type") == "file" if is_url(path) else os.path.isfile(resolve(path))


def is_dir(path: PathLike) -> bool:
    """In a bucket, a folder exists only while it holds a file."""
    return _info(path).get("type") == "directory" if is_url(path) else os.path.isdir(resolve(path))


def size(path: PathLike) -> int:
    if not is_url(path):
        return os.path.getsize(resolve(path))
    system, inner = file_system(path)
    return system.size(inner)


def _below(inner: str, found: list[str]) -> list[str]:
    """Names from a listing, relative to its folder. A bucket's key may hold "..", or end in "/"."""
    prefix = f"{inner.strip('/')}/".lstrip("/")
    names = {name.lstrip("/")[len(prefix) :] for name in found}
    return sorted(name for name in names if not {"", ".", ".."} & set(re.split(r"[/\\]", name)))


def list_dir(folder: PathLike) -> list[str]:
    """The names in a folder, sorted. There are none if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not is_url(folder):
            return sorted(os.listdir(resolve(folder) or "."))
        system, inner = file_system(folder)
        # Without `detail`, some drivers give whole paths and others bare names.
        return _below(inner, [x["name"].rstrip("/") for x in system.ls(inner, detail=True)])
    return []


def files_under(folder: PathLike, follow_links: bool = False) -> list[str]:
    """The files at any depth, sorted, as names to `join` to `folder`."""
    if is_url(folder):
        system, inner = file_system(folder)
        return _below(inner, system.find(inner))
    return sorted(_walk(resolve(folder) or ".", follow_links, ())) if is_dir(folder) else []


def _walk(folder: str, follow_links: bool, above: tuple[str, ...]) -> Iterator[str]:
    """Unlike `os.walk`, it raises for a folder that it may not read, and goes round no circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield entry.name
        elif follow_links or not entry.is_symlink():
            for name in _walk(entry.path, follow_links, (*above, real)):
                yield os.path.join(entry.name, name)


def glob(pattern: PathLike) -> list[str]:
    """The paths that match, sorted. `**` matches folders at any depth."""
    if not is_url(pattern):
        return sorted(local_glob.glob(resolve(pattern), recursive=True))
    system, inner = file_system(pattern)
    folder = resolve(pattern)
    while local_glob.has_magic(_pieces(folder)[1]):
        folder = split(folder)[0]
    if folder == resolve(pattern):
        return [folder] * exists(folder)
    return [join(folder, name) for name in _below(file_system(folder)[1], system.glob(inner))]


def make_dirs(folder: PathLike) -> None:
    if is_url(folder):
        system, inner = file_system(folder)
        # A bucket has no folders, and its driver would try to make the bucket.
        if not is_bucket(system) and not is_dir(folder):
            system.makedirs(inner, exist_ok=True)
    else:
        os.makedirs(resolve(folder) or ".", exist_ok=True)


def is_bucket(system: "AbstractFileSystem") -> bool:
    """Whether it is a store of objects, each of which appears whole or not at all."""
    protocols = {system.protocol} if isinstance(system.protocol, str) else set(system.protocol)
    return system.async_impl and not protocols.isdisjoint(("gs", "gcs", "s3", "abfs", "az"))


def remove(path: PathLike) -> None:
    """Deletes a file, if it is there."""
    with suppress(FileNotFoundError):
        if is_url(path):
            system, inner = file_system(path)
            system.rm_file(inner)
        else:
            os.unlink(resolve(path))


def remove_if_empty(folder: PathLike) -> None:
    with suppress(OSError):
        if not is_url(folder):
            os.rmdir(resolve(folder))
        elif not list_dir(folder):
            system, inner = file_system(folder)
            if not is_bucket(system):  # It might be the bucket itself.
                system.rmdir(inner)


# --- Reading.


@contextmanager
def _fetching(url: PathLike) -> Iterator[None]:
    """Drivers raise these with only their own spelling of the path."""
    try:
        yield
    except FileNotFoundError as error:
        code = errno.EISDIR if is_dir(url) else errno.ENOENT
        raise OSError(code, os.strerror(code), shown(url)) from error
    except Exception as error:
        error.add_note(f"This was while reading {shown(url)!r}.")
        raise


def read_bytes(path: PathLike, most: int | None = None) -> bytes:
    if not is_url(path):
        with open(resolve(path), "rb") as file:
            return file.read(most)
    system, inner = file_system(path)
    with _fetching(path):
        return system.cat_file(inner, end=most)[:most]


def _download(url: PathLike, target: str) -> None:
    system, inner = file_system(url)
    with _fetching(url):
        expected = system.size(inner) or 0
        if system.protocol == "memory":  # Readers of memory:// share one position, even in threads.
            with open(target, "wb") as file:
                file.write(system.cat_file(inner))
        else:
            system.get_file(inner, target)
        if (got := os.path.getsize(target)) < expected:
            raise ConnectionError(f"Only {got:,} of {expected:,} bytes came. Try again.")


@contextmanager
def local_copy(path: PathLike) -> Iterator[str]:
    """A local path as it is, or a temporary copy of the file or folder at a URL.

    What then goes wrong in reading is the file's fault, and not the network's.
    """
    if not is_url(path):
        yield resolve(path)
        return
    scratch = tempfile.mkdtemp(prefix="kerasish-")
    try:
        copy = os.path.join(scratch, re.sub(r"[^\w.-]|^\.*$", "_", split(shown(path))[1])[-60:])
        if is_dir(path):
            os.mkdir(copy)
            for name in files_under(path):
                os.makedirs(os.path.dirname(target := os.path.join(copy, name)), exist_ok=True)
                _download(join(path, name), target)
        else:
            _download(path, copy)
        yield copy
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def open_read(path: PathLike) -> Iterator[BinaryIO]:
    """`open(path, "rb")`. A URL's file is fetched whole first."""
    if is_url(path) and is_dir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), shown(path))
    with local_copy(path) as copy, open(copy, "rb") as file:
        yield file
