"""mrc's errors as torch's."""

from types import TracebackType

import torch.distributed as dist

from mrc._errors import Error


class backend_errors:
    """A context manager. One made from a generator is several times slower, and every call uses it."""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Error | TimeoutError):
            raise backend_error(error) from error


def backend_error(error: Exception) -> Exception:
    """A RuntimeError, which is what torch's callers catch."""
    converted: Exception = dist.DistBackendError(f"mrc: {error}")
    converted.__cause__ = error
    return converted
