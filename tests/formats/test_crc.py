import io
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

from kerasish import Input, Sequential, layers
from kerasish.formats import crc


def test_any_series_of_writes_gives_zlibs_checksum(rng, monkeypatch):
    monkeypatch.setattr(crc, "_LARGE", 50)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(50):
            file = io.BytesIO()
            window = crc.ChecksummedWindow(file, 7, pool)
            for _ in range(rng.integers(1, 8)):
                window.seek(int(rng.integers(500)))
                window.write(rng.bytes(rng.integers(1, 120)))
            window.truncate(window.size - int(rng.integers(2)))
            assert window.crc() == zlib.crc32(file.getvalue()[7:])


def test_zipfile_accepts_an_archive_with_large_arrays(tmp_path):
    Sequential([Input((600,)), layers.Dense(600), layers.Dense(600)]).save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive:
        assert archive.testzip() is None
