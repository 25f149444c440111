"""The key file, for `mrc key`."""

from mrc._transport import export_key, generate_key, import_key, key_fingerprint, key_path

__all__ = ["export_key", "generate_key", "import_key", "key_fingerprint", "key_path"]
