"""The MRC_* variables, which give defaults to the tools and to groups."""

import logging
import math
import os
import socket
from typing import Any

from mrc._address import DEFAULT_PORT

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def default_port() -> int:
    text = _variable("MRC_PORT") or str(DEFAULT_PORT)
    if not (text.isascii() and text.isdigit() and int(text) < 65536):
        raise ValueError(f"MRC_PORT is {text!r}; allowed: 0 to 65535")
    return int(text)


def select_interfaces(pattern: str, names: list[str]) -> list[str]:
    """NCCL's syntax: a list of prefixes, after `^` to exclude them or `=` for whole names. Addresses pass."""
    excludes = pattern.startswith("^")
    exact = pattern.removeprefix("^").startswith("=")
    words = [word.strip() for word in pattern.removeprefix("^").removeprefix("=").split(",") if word.strip()]
    matched = [name for name in names if (name in words if exact else name.startswith(tuple(words)))]
    if excludes:
        chosen = [name for name in names if name not in matched]
    else:
        chosen = matched + [word for word in words if ":" in word or word.replace(".", "").isdigit()]
    if not chosen:
        raise ValueError(f"MRC_INTERFACES is {pattern!r}, which selects none of {', '.join(names)}")
    return chosen


def _peer_timeout(text: str) -> float:
    try:
        timeout = float(text)
    except ValueError:
        timeout = math.nan
    if not 0.01 <= timeout < math.inf:
        raise ValueError(f"MRC_PEER_TIMEOUT is {text!r}; allowed: seconds, at least 0.01")
    return timeout


def _apply_log_level() -> None:
    text = _variable("MRC_LOG_LEVEL")
    if text is None:
        return
    level = "WARNING" if text.upper() == "WARN" else text.upper()
    if level not in _LEVELS:
        raise ValueError(f"MRC_LOG_LEVEL is {text!r}; allowed: {', '.join(_LEVELS)}")
    logger = logging.getLogger("mrc")
    logger.setLevel(level)
    if all(isinstance(handler, logging.NullHandler) for handler in logger.handlers + logging.root.handlers):
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s mrc %(levelname)s %(message)s"))
        logger.addHandler(handler)


def endpoint_options(**given: Any) -> dict[str, Any]:
    """Keyword arguments for an Endpoint: those given, and the variables' values for any that is None."""
    _apply_log_level()
    options = {name: value for name, value in given.items() if value is not None}
    if "interfaces" not in options and (pattern := _variable("MRC_INTERFACES")):
        options["interfaces"] = select_interfaces(pattern, [name for _, name in socket.if_nameindex()])
    if "secret" not in options and (secret := os.environ.get("MRC_SECRET")):
        options["secret"] = secret
    if "peer_timeout" not in options and (timeout := _variable("MRC_PEER_TIMEOUT")):
        options["peer_timeout"] = _peer_timeout(timeout)
    if "profile" not in options and (profile := _variable("MRC_PROFILE")):
        options["profile"] = profile
    return options
