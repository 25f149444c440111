"""The checks on what an exporter is asked to watch."""

from mrc._endpoint import BaseEndpoint
from mrc._engine import Engine
from mrc._native import lib
from mrc._options import whole_number
from mrc._snapshot import MOST_WITH_PATHS


def engine_of(endpoint: BaseEndpoint) -> Engine:
    """Exporters hold the engine alone, so that watching an endpoint does not keep it open."""
    if not isinstance(endpoint, BaseEndpoint):
        raise TypeError(f"expected an mrc.Endpoint or mrc.aio.Endpoint, not {type(endpoint).__name__}")
    return endpoint._engine


def checked_limits(connections: int, paths: int) -> tuple[int, int]:
    return (
        whole_number("connections", connections, 0, lib.MRC_MAX_CONNECTIONS * lib.MRC_MAX_SHARDS),
        whole_number("paths", paths, 0, MOST_WITH_PATHS),
    )
