import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    """The tests' endpoints share a key, which is not the user's."""
    os.environ["XDG_CONFIG_HOME"] = folder = tempfile.mkdtemp(prefix="mrc-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def _fail_skip_in_ci(report):
    """Users may lack root or a system tool. CI has everything, so a skip there hides a test."""
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))
