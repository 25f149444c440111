"""The process's endpoints. Groups with the same key and settings share one."""

import dataclasses
import threading
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from mrc._collectives import SharedEndpoint, confining_loopback
from mrc._transport import endpoint_options, key_fingerprint
from mrc.torch._options import Options
from mrc.torch._store import host_of, job_key

_open: list[tuple[dict[str, Any], str | None, SharedEndpoint]] = []
_lock = threading.Lock()


class Settings:
    """What an endpoint is opened with. A secret of the user's never goes into the store."""

    def __init__(self, options: Options, store: Store) -> None:
        self._arguments = endpoint_options(**dataclasses.asdict(options))
        self._has_secret = "secret" in self._arguments
        if not self._has_secret and not self._arguments.get("public"):
            self._arguments["secret"] = job_key(store)
        self._store_host = host_of(store)

    def loopback(self, size: int) -> str | None:
        """The address to keep to, if all that this rank knows says that the job is on one host."""
        if self._store_host is None or self._arguments.keys() & {"interfaces", "profile"}:
            return None
        with _lock:
            wide = self._reuse(None)
        if wide:  # so another group of this job spans hosts
            wide.release()
            return None
        return confining_loopback(self._store_host, dist.get_world_size() if dist.is_initialized() else size)

    def acquire(self, loopback: str | None) -> SharedEndpoint:
        with _lock:
            if (shared := self._reuse(loopback)) is None:
                shared = SharedEndpoint(loopback, **self._arguments)
                _open.append((self._arguments, loopback, shared))
            return shared

    def card(self, shared: SharedEndpoint) -> tuple[dict[str, Any], Any]:
        """What the other ranks need to know of this one, and the tunnel that it has to stay in, if any."""
        tunnel = shared.tunnel_to(self._store_host) if self._store_host else None
        secret = self._arguments.get("secret", b"")
        key = secret.encode(errors="surrogateescape") if isinstance(secret, str) else bytes(secret)
        return {
            "address": shared.address_record(tunnel).decode(),
            "has_secret": self._has_secret,
            "key": key_fingerprint(key) if key else "none (public)",
            "encrypt": bool(self._arguments.get("encrypt", True)),
        }, tunnel

    def _reuse(self, loopback: str | None) -> SharedEndpoint | None:
        """Also forgets those that have closed."""
        found = None
        for entry in list(_open):
            if not (shared := entry[2]).acquire():
                _open.remove(entry)
            elif entry[:2] == (self._arguments, loopback):
                found = shared
            else:
                shared.release()
        return found
