"""The package as users get it: built from its sdist, and run far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]
SOURCES = ["LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py", "csrc", "mrc"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for name in SOURCES:
        if (TOP / name).is_dir():
            shutil.copytree(TOP / name, tree / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        else:
            shutil.copy(TOP / name, tree)
    # With neither --sdist nor --wheel, the wheel is built from the sdist.
    command = [sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check", tree]
    built = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert built.returncode == 0, built.stdout + built.stderr
    return next((tree / "dist").glob("mrc_transport-*.whl"))


@pytest.mark.timeout(300)
def test_the_wheel_has_every_file_of_the_package(wheel):
    tracked = {
        str(path.relative_to(TOP))
        for path in (TOP / "mrc").rglob("*")
        if path.is_file() and path.suffix not in (".so", ".pyc")
    }
    assert tracked <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.timeout(300)
def test_the_installed_package_runs_the_main_job(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path / "site")}, "text": True}
    where = "import mrc; print(mrc._core.__file__); print(mrc.Endpoint(0).port)"
    extension, port = subprocess.check_output([sys.executable, "-c", where], timeout=60, **options).split()
    assert Path(extension).is_relative_to(tmp_path)

    perf = [sys.executable, "-m", "mrc.perf", "-p", port]
    with subprocess.Popen([*perf, "-s", "-1"], stdout=subprocess.DEVNULL, **options) as server:
        try:
            client = [*perf, "-c", "127.0.0.1", "-n", "64M", "--verify", "-J"]
            report = json.loads(subprocess.check_output(client, timeout=60, **options))
        finally:
            server.kill()
    assert report["end"]["sum_received"]["bytes"] == 64 << 20
