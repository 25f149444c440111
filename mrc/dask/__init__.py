"""Dask's `mrc://` addresses. Dask finds this by its entry point, so no program imports it."""

from mrc.dask._backend import Backend

__all__ = ["Backend"]
