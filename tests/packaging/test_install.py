"""The package as users get it: built from its sdist or a git URL, and run far from the checkout."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.needs import need_tools
from tests.packaging.plugins import run_both_from

TOP = Path(__file__).parents[2]
BUILT = ["*.so", "*.so.0", "*.pc", "__pycache__"]
SOURCES = [".ci", "LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py", "csrc", "mrc"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for name in SOURCES:
        if (TOP / name).is_dir():
            shutil.copytree(TOP / name, tree / name, ignore=shutil.ignore_patterns(*BUILT))
        else:
            shutil.copy(TOP / name, tree)
    return tree


@pytest.fixture(scope="module")
def wheel(tree, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(tree / ".ci" / "wheels", env={**os.environ, "PYTHON": sys.executable, "DIST": str(dist)})
    return next(dist.glob("mrc_transport-*.whl"))


def install_and_try(folder, requirement, **environment):
    """In a new virtual environment, which borrows only the dependencies."""
    venv.create(folder / "venv")
    python, options = folder / "venv/bin/python", {"cwd": folder, "env": {**os.environ, **environment}}
    borrowed = "\n".join(each for each in sys.path if each.endswith("site-packages"))
    next(folder.glob("venv/lib/*/site-packages")).joinpath("borrowed.pth").write_text(borrowed)
    flags = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"
    run(python, "-m", "pip", "install", *flags, requirement, **options)
    assert Path(run(python, Path(__file__).with_name("main_job.py"), **options)).is_relative_to(folder)


@pytest.mark.timeout(300)
def test_the_wheel_keeps_the_promises_of_its_tags(wheel):
    assert "-cp311-abi3-manylinux" in wheel.name and wheel.stem.endswith(platform.machine())
    assert max(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name))) <= 28
    shown = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)', shown)[1]) <= 28
    run(sys.executable, "-m", "abi3audit", "--strict", wheel)


@pytest.mark.timeout(300)
def test_a_wheel_is_made_for_another_architecture(tmp_path):
    """Of a project of one function, since the real one takes a minute."""
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    shutil.copytree(TOP / ".ci", tmp_path / ".ci")
    (tmp_path / "one.c").write_text("#include <stdio.h>\nint one(void) { return getchar(); }")
    (tmp_path / "setup.py").write_text(
        "from setuptools import Extension, setup\n"
        "setup(name='one', ext_modules=[Extension('one', ['one.c'], py_limited_api=True)])"
    )
    run(tmp_path / ".ci" / "wheels", other, env={**os.environ, "PYTHON": sys.executable, "DIST": "dist"})
    assert list(tmp_path.glob(f"dist/one-*-abi3-manylinux*_{other}.whl"))


@pytest.mark.timeout(300)
def test_the_wheel_needs_no_compiler(wheel, tmp_path):
    install_and_try(tmp_path, wheel, PATH=str(tmp_path))


@pytest.mark.timeout(300)
def test_a_git_url_installs_and_runs_nccl_and_mpi_jobs(tree, tmp_path, monkeypatch, request):
    """Only a build from source has the libfabric provider, which links against the host's libfabric."""
    need_tools("git", "cc")
    shutil.copytree(tree, tmp_path / "origin", ignore=shutil.ignore_patterns("*.egg-info"))
    shutil.copy(TOP / ".gitignore", tmp_path / "origin")
    for words in "init", "add .", "-c user.name=test -c user.email=test@localhost commit -m all":
        run("git", *words.split(), cwd=tmp_path / "origin")
    install_and_try(tmp_path, f"git+file://{tmp_path}/origin")
    site = shutil.move(next(tmp_path.glob("venv/lib/*/site-packages")), tmp_path / "a site")
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.chdir(tmp_path)
    run_both_from(request.getfixturevalue("lab"), site)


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
    where = "import mrc; print(mrc._transport._core.__file__); print(mrc.Endpoint(0).port)"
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


@pytest.mark.timeout(300)
def test_the_installed_package_builds_and_runs_a_c_program(wheel, tmp_path):
    need_tools("cc", "pkg-config")
    zipfile.ZipFile(wheel).extractall(tmp_path / "a site")
    (tmp_path / "which.c").write_text(
        "#include <mrc/transport.h>\n#include <stdio.h>\nint main(void) { puts(mrc_version()); }"
    )
    script = """
        eval "$("$0" -m mrc.cli env c)"
        eval "cc which.c $(pkg-config --cflags --libs mrc-transport) -o which"
        ./which; ldd which"""
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "a site")}
    output = subprocess.check_output(
        ["sh", "-ec", script, sys.executable], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines()[0] == wheel.name.split("-")[1]
    assert f"libmrc-transport.so.0 => {tmp_path}/a site/" in output
