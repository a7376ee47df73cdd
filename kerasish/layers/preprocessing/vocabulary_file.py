"""Text files with one token on each line."""

import re

from kerasish.base import paths
from kerasish.base.errors import FileError, describe
from kerasish.base.types import PathLike


def decoded_lines(where: str, content: bytes, encoding: str) -> list[str]:
    fix = "Save it as UTF-8, or pass its encoding as encoding=."
    try:
        decoded = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileError(f"{where} is not {encoding} text at line {line}. {fix}") from None
    if "\0" in decoded:
        raise FileError(f"{where} has NUL bytes, so it is not {encoding} text. {fix}")
    # Not `splitlines`, which also breaks at characters that a token may hold.
    return re.split(r"\r*\n|\r", decoded)


def read_tokens(layer: object, path: PathLike, encoding: str, kind: type, specials: list) -> list:
    """The first line may be empty where that is a special token. Empty last lines are ignored."""
    where = f"{describe(layer)}: the vocabulary file {paths.shown(path)!r}"
    try:
        lines = decoded_lines(where, paths.read_bytes(path), encoding)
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
            raise FileError(
                f"{where} has {line!r:.60} on line {number}. A whole line is the token, spaces "
                "and tabs included. Remove them or, if they are meant, pass the tokens as a list."
            )
    return lines
