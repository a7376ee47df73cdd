import zipfile

from kerasish import Input, Sequential, layers


def test_zipfile_accepts_an_archive_with_large_arrays(tmp_path):
    Sequential([Input((600,)), layers.Dense(600), layers.Dense(600)]).save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive:
        assert archive.testzip() is None
