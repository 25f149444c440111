"""`mrc key`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from mrc.cli import main

KEY = "mrc1-" + "0123456789abcdef" * 4


@pytest.fixture
def key(capsys):
    def run(*words, status=0):
        assert main(["key", *map(str, words), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def offered(tmp_path):
    (tmp_path / "offered").write_text(f"\ufeff {KEY}\r\n")
    return tmp_path / "offered"


def test_a_pipe_carries_the_key_to_another_home(key, path, tmp_path, monkeypatch):
    def command(action, **options):
        words = [sys.executable, "-m", "mrc.cli", "key", action]
        return subprocess.run(words, capture_output=True, text=True, check=True, **options).stdout

    exported, here = command("export"), key()
    assert exported == path.read_text() and here["source"] == str(path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other"))
    there = str(tmp_path / "other/mrc/key")
    assert command("import", input=exported).split() == ["Fingerprint", here["fingerprint"], "Source", there]
    assert key("show") == {**here, "source": there}


@pytest.mark.parametrize("secret", [KEY, "a passphrase"])
def test_the_variable_wins_and_equals_the_same_text_in_the_file(key, path, save, monkeypatch, secret):
    with monkeypatch.context() as patch:
        patch.setenv("MRC_SECRET", secret)
        shown = key()
        assert shown["source"] == "MRC_SECRET" and key("export") == {"key": secret}
    assert not path.exists()
    save(f"{secret}\n".encode())
    assert key() == {**shown, "source": str(path)}


def test_a_variable_that_would_arrive_changed_is_not_exported(key, monkeypatch):
    monkeypatch.setenv("MRC_SECRET", "passphrase\n")
    assert "cannot hold" in key("export", status=2)["error"]
    monkeypatch.setenv("MRC_SECRET", f"{KEY}\r\n")
    assert key("export") == {"key": KEY}


def test_a_different_key_is_replaced_only_by_force_and_is_kept(key, path, offered):
    fingerprint, old = key()["fingerprint"], path.read_text()
    error = key("import", offered, status=1)["error"]
    assert fingerprint in error and "--force" in error and path.read_text() == old
    copy = Path(key("import", "--force", offered)["previous"])
    assert (path.read_text(), copy.read_text(), copy.stat().st_mode & 0o777) == (f"{KEY}\n", old, 0o600)
    assert key("import", offered) == key("import", "--force", offered) == key()
    assert set(path.parent.iterdir()) == {path, copy}


def test_force_mends_a_damaged_file_but_takes_no_damaged_key(key, path, save, offered, tmp_path):
    save(KEY[:20].encode(), 0o644)
    (tmp_path / "empty").touch()
    assert "is empty" in key("import", "-f", tmp_path / "empty", status=2)["error"]
    assert list(path.parent.iterdir()) == [path] and path.read_text() == KEY[:20]
    key("import", "-f", offered)
    assert key("export") == {"key": KEY}


def test_importing_says_when_the_variable_hides_the_file(offered, monkeypatch, capsys):
    monkeypatch.setenv("MRC_SECRET", "another")
    assert main(["key", "import", str(offered)]) == 0
    assert "MRC_SECRET is set" in capsys.readouterr().err


def test_a_key_given_in_place_of_a_file_is_not_repeated(key):
    error = key("import", KEY, status=2)["error"]
    assert "standard input" in error and KEY not in error


def test_generated_keys_differ_and_are_kept_nowhere(key, path):
    assert key("generate") != key("generate") and not path.exists()
