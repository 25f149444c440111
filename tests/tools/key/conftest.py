import pytest


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    """The key file of a user who has none yet."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "MRC_SECRET"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / ".config" / "mrc" / "key"


@pytest.fixture
def save(path):
    def write(content, mode=0o600):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)

    return write
