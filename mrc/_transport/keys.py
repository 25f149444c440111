"""The user's key file, and the fingerprints of secrets."""

from collections.abc import Callable
from pathlib import Path

from mrc._transport.native import check, decode, ffi, lib


def _text(call: Callable[..., int], *arguments: object) -> str:
    buffer = ffi.new("char[]", lib.MRC_KEY_TEXT_SIZE)
    check(call(*arguments, buffer, len(buffer)))
    return decode(buffer)


def key_path() -> Path:
    return Path(_text(lib.mrc_key_path))


def export_key() -> str:
    """The key in the file, which is made if there is none."""
    return _text(lib.mrc_key_export)


def import_key(text: bytes, *, replace: bool) -> bool:
    """False, with nothing changed, if the file holds a different key and may not be replaced."""
    status = lib.mrc_key_import(text, len(text), replace)
    if status == lib.MRC_E_EXISTS:
        return False
    check(status)
    return True


def generate_key() -> str:
    """A new secret, which is kept nowhere."""
    return _text(lib.mrc_key_generate)


def key_fingerprint(secret: bytes) -> str:
    return _text(lib.mrc_key_fingerprint, secret, len(secret))
