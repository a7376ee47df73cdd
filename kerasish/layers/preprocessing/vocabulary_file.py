"""Text files with one token on each line."""

import codecs
import os
import re

from kerasish.base.errors import FileError, describe, warn
from kerasish.base.types import PathLike

# UTF-32's first, since one of them starts with one of UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decoded_lines(where: str, content: bytes, encoding: str) -> list[str]:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), encoding)
    fix = "Save it as UTF-8, or pass its encoding as encoding=."
    try:
        decoded = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{where} is not {encoding} text at line {line}. {fix}") from None
    if "\0" in decoded:
        raise FileError(f"{where} has NUL bytes, so it is not {encoding} text. {fix}")
    # Not `splitlines`, which also breaks at characters that a token may hold.
    return re.split(r"\r*\n|\r", decoded)


def read_tokens(layer: object, path: PathLike, encoding: str, kind: type, specials: list) -> list:
    """The first line may be empty where that is a special token. Empty last lines are ignored."""
    where = f"{describe(layer)}: the vocabulary file {os.fspath(path)!r}"
    try:
        with open(path, "rb") as file:
            lines = decoded_lines(where, file.read(), encoding)
    except FileNotFoundError:
        raise FileError(f"{where} does not exist. Pass a path, or a list of tokens.") from None
    # A single space is a token of a vocabulary of characters.
    while lines and not lines[-1].strip() and (kind is int or len(lines[-1]) != 1):
        lines.pop()
    if not lines:
        raise FileError(f"{where} is empty, expected one token on each line.")
    for number, line in enumerate(lines, 1):
        if not line and (number > 1 or specials[:1] != [""]):
            raise FileError(
                f"{where} has an empty line {number}, which would shift the ids after it. "
                "Remove it."
            )
        if kind is int and not re.fullmatch(r"[-+]?[0-9]+", line.strip()):
            raise FileError(f"{where} has {line!r:.60} on line {number}, expected one integer.")
    if kind is int:
        return list(map(int, lines))
    for number, line in enumerate(lines, 1):
        if len(line) > 1 and (line != line.strip() or "\t" in line):
            warn(
                f"{where} has {line!r:.60} on line {number}. A whole line is the token, spaces "
                "and tabs included. If that is meant, pass the tokens as a list."
            )
            break
    return lines
