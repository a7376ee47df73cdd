"""Files that go with a saved object."""

import os

from kerasish.base import checks, paths
from kerasish.base.types import PathLike


class Asset:
    """On an attribute, it has `save` copy a file into the folder.

    Args:
        path: The file's path or URL.

    Attributes:
        asset_path: The file's absolute path, or its URL. After `load`, that of the copy.

    >>> kerasish.saved_model.Asset("/data/words.txt")
    Asset('/data/words.txt')
    """

    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            raise checks.refuse("Asset", "path", path, "the path of a file")
        self.asset_path = (
            paths.absolute(path) if paths.is_url(path) else os.path.abspath(paths.resolve(path))
        )

    def __fspath__(self) -> str:
        return self.asset_path

    def __repr__(self) -> str:
        return f"Asset({self.asset_path!r})"
