import re
import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT, run_python

DEMO = """
    import runpy, sys
    import kerasish
    assert kerasish.__file__.startswith(sys.argv.pop(1))
    runpy.run_module("kerasish", run_name="__main__")
"""


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT / "kerasish", source / "kerasish", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    assert (installed / "kerasish/py.typed").exists()

    printed = run_python(DEMO, installed, "demo", "--output", "kept.h5", cwd=installed).stdout
    assert float(re.search(r"held-out digits: ([\d.]+)%", printed)[1]) >= 95
    assert "temperature (Variable)" in printed and "Epoch 15/15" in printed
    assert "predictions are equal" in printed and (installed / "kept.h5").exists()
