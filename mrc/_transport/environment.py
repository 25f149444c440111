"""The MRC_* variables, which the library reads, as Python needs them."""

import logging
import os
from collections.abc import Callable
from typing import Any

from mrc._transport.native import lib
from mrc._transport.options import Options
from mrc._util.units import parse_duration


def default_port() -> int:
    return int(Options().from_environment("port") or lib.MRC_DEFAULT_PORT)


def nobody_logs() -> bool:
    handlers = logging.getLogger("mrc").handlers + logging.root.handlers
    return all(isinstance(handler, logging.NullHandler) for handler in handlers)


def _apply_log_level(level: str) -> None:
    logger = logging.getLogger("mrc")
    logger.setLevel(logging.CRITICAL if level.upper() == "OFF" else level.upper())
    if nobody_logs():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s mrc %(levelname)s %(message)s"))
        logger.addHandler(handler)


def read_own_variables(profile: str | os.PathLike[str] | None) -> str | os.PathLike[str] | None:
    """Applies the log level, and gives the profile to use."""
    variables = Options()
    if level := variables.from_environment("log_level"):
        _apply_log_level(level)
    return variables.from_environment("profile") if profile is None else profile


def _is_on(text: str) -> bool:
    return text.lower() in ("1", "true", "yes", "on")  # the library has refused any other word


_READERS: dict[str, Callable[[str], object]] = {
    "interfaces": lambda text: text.split(","),
    "secret": str,
    "public": _is_on,
    "encrypt": _is_on,
    "peer_timeout": parse_duration,
    "profile": str,
}


def endpoint_options(**given: Any) -> dict[str, Any]:
    """Keyword arguments for an Endpoint: those given, and the variables' values for any that is None."""
    options = {name: value for name, value in given.items() if value is not None}
    variables = Options({"secret": options.get("secret")})
    read_own_variables("")
    for key, read in _READERS.items():
        if key not in options and (text := variables.from_environment(key)):
            options[key] = read(text)
    return options
