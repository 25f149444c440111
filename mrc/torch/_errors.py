"""mrc's errors as torch's."""

import contextlib
from collections.abc import Iterator

import torch.distributed as dist

from mrc._errors import Error


@contextlib.contextmanager
def backend_errors() -> Iterator[None]:
    try:
        yield
    except (Error, TimeoutError) as error:
        raise backend_error(error) from error


def backend_error(error: Exception) -> Exception:
    """A RuntimeError, which is what torch's callers catch."""
    converted: Exception = dist.DistBackendError(f"mrc: {error}")
    converted.__cause__ = error
    return converted
