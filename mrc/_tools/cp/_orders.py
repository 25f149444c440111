"""What both ends are told about a copy."""

import dataclasses
import os


def as_text(path: str) -> str:
    """A path's bytes, in a form that survives JSON and a different locale."""
    return os.fsencode(path).decode("latin-1")


@dataclasses.dataclass(frozen=True)
class Orders:
    sources: list[str]  # by `as_text`
    source_host: str  # as the user wrote it; empty for the user's own
    destination: str
    destination_host: str
    recursive: bool
    several: bool  # the command names more than one source, so the destination must be a folder
    count: bool  # add up the sizes, for a progress bar
    secret: str
    interfaces: str | None

    def source_paths(self) -> list[bytes]:
        return [path.encode("latin-1") for path in self.sources]

    def destination_path(self) -> bytes:
        path = self.destination.encode("latin-1")
        return os.path.expanduser(path) if self.destination_host else path
