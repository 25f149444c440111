"""asyncio's own TLS on a stream, for programs that pass `ssl=`."""

import asyncio
from asyncio import sslproto
from typing import Any, Self, cast

_KEYWORDS = "server_hostname", "ssl_handshake_timeout", "ssl_shutdown_timeout"


class Tls:
    def __init__(self, context: Any, settings: dict[str, Any]) -> None:
        self._context, self._settings = context, settings

    @classmethod
    def take(cls, keywords: dict[str, Any], host: str | None) -> Self | None:
        """Removes its keywords. A server has no `host`."""
        context = keywords.pop("ssl", None)
        given = {name: value for name in _KEYWORDS if (value := keywords.pop(name, None)) is not None}
        if not context:
            if given:
                raise ValueError(f"{next(iter(given))} is only meaningful with ssl")
            return None
        if context is True and host is None:
            raise TypeError("ssl argument must be an SSLContext or None")
        return cls(
            None if context is True else context,
            {"server_side": host is None, "server_hostname": host, **given},
        )

    def around(
        self, protocol: asyncio.BaseProtocol, secured: asyncio.Future[None] | None
    ) -> asyncio.BaseProtocol:
        loop, waiter = asyncio.get_running_loop(), cast(Any, secured)
        return sslproto.SSLProtocol(loop, protocol, self._context, waiter, **self._settings)

    @staticmethod
    def transport_of(outer: Any) -> asyncio.Transport:
        return cast(asyncio.Transport, outer._app_transport)
