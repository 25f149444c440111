"""The checks on what an exporter is asked to list."""

from mrc._transport import MOST_CONNECTIONS, MOST_WITH_PATHS, whole_number


def checked_limits(connections: int, paths: int) -> tuple[int, int]:
    return whole_number("connections", connections, 0, MOST_CONNECTIONS), whole_number(
        "paths", paths, 0, MOST_WITH_PATHS
    )
