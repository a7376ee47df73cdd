"""A file system for tests that is as bare as a bucket: no folders, no appending, no renaming."""

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile


class _Object(AbstractBufferedFile):
    def _initiate_upload(self):
        self.parts = []

    def _upload_chunk(self, final=False):
        self.parts.append(self.buffer.getvalue())
        if final:
            Flat.objects[self.path] = b"".join(self.parts)

    def _fetch_range(self, start, end):
        return Flat.objects[self.path][start:end]


class Flat(AbstractFileSystem):
    protocol = "flat"
    objects = {}

    def ls(self, path, detail=True, **kwargs):
        path, found = self._strip_protocol(path), {}
        prefix = f"{path}/".lstrip("/")
        for key, content in self.objects.items():
            if key == path or key.startswith(prefix):
                name = key if key == path else prefix + key[len(prefix) :].split("/")[0]
                kind = "file" if name == key else "directory"
                found[name] = {"name": name, "type": kind, "size": len(content) * (name == key)}
        if not found and path:
            raise FileNotFoundError(path)
        return list(found.values() if detail else found)

    def _open(self, path, mode="rb", **kwargs):
        if mode not in ("rb", "wb"):
            raise NotImplementedError(mode)
        return _Object(self, path, mode)

    def cp_file(self, old, new, **kwargs):
        self.objects[new] = self.objects[old]

    def _rm(self, path):
        if self.objects.pop(path, None) is None:
            raise FileNotFoundError(path)
