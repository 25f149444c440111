"""The MRC_* variables, which the library reads, as defaults for the tools and for groups."""

import logging
from typing import Any

from mrc._transport.native import lib
from mrc._transport.options import Options


def default_port() -> int:
    return int(Options().from_environment("port") or lib.MRC_DEFAULT_PORT)


def _apply_log_level(level: str) -> None:
    logger = logging.getLogger("mrc")
    logger.setLevel(level.upper())
    if all(isinstance(handler, logging.NullHandler) for handler in logger.handlers + logging.root.handlers):
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s mrc %(levelname)s %(message)s"))
        logger.addHandler(handler)


def endpoint_options(**given: Any) -> dict[str, Any]:
    """Keyword arguments for an Endpoint: those given, and the variables' values for any that is None."""
    variables = Options()
    if level := variables.from_environment("log_level"):
        _apply_log_level(level)
    options = {name: value for name, value in given.items() if value is not None}
    for key in ("interfaces", "secret", "peer_timeout", "profile"):
        if key not in options and (text := variables.from_environment(key)):
            options[key] = (
                text.split(",") if key == "interfaces" else float(text) if key == "peer_timeout" else text
            )
    return options
