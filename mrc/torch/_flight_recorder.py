"""The flight recorder for torch 2.13, whose own takes entries only from C++.

Calls are kept here in torch's format, and its two Python functions that dump a trace add them.
"""

import functools
import inspect
import itertools
import json
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from mrc.torch._c10d import c10d
from mrc.torch._calls import Calls
from mrc.torch._dispatch import OPERATORS

T = TypeVar("T", bound=type)
Shapes = list[tuple[torch.Size, torch.dtype]]

_DEFAULT_SIZE = 2000  # as torch's
_MESSAGES = ("send", "recv", "recvAnySource")


class _Call(NamedTuple):
    number: int
    created_ns: int
    thread: threading.Thread
    group: tuple[str, str]
    ranks: list[int]
    name: str
    sequence: int
    timeout: float
    inputs: Shapes
    outputs: Shapes


_numbers = itertools.count()


def recording(group: T) -> T:
    """For mrc's ProcessGroup."""
    for name, method in vars(Calls).items():
        if inspect.isfunction(method) and method.__name__ in OPERATORS:
            setattr(group, name, _recorded(method))
    return group


@functools.cache
def _calls() -> deque[_Call]:
    size = os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
    try:
        return deque(maxlen=max(int(size or _DEFAULT_SIZE), 0))
    except ValueError:
        raise ValueError(f"TORCH_FR_BUFFER_SIZE must be a whole number, not {size!r}") from None


def _shapes(value: Any) -> Shapes:
    if isinstance(value, Tensor):
        return [(value.shape, value.dtype)]
    return [each for item in value for each in _shapes(item)] if isinstance(value, list) else []


def _recorded(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(group: Any, *arguments: Any, **named: Any) -> Any:
        work = method(group, *arguments, **named)
        if not work.recorded:  # by a call that this one has made
            work.recorded = True
            # The outputs come first. A call that works in place has no other tensors.
            outputs, inputs = (*arguments, None, None)[:2]
            _calls().append(
                _Call(
                    next(_numbers),
                    time.time_ns(),
                    threading.current_thread(),
                    (group._name, group._description),
                    group._global_ranks,
                    work.name,
                    work._sequence,
                    group._comm.timeout,
                    _shapes(inputs if isinstance(inputs, Tensor | list) else outputs),
                    _shapes(outputs),
                )
            )
        return work

    return functools.wraps(method)(call)


def _sizes_and_types(side: str, shapes: Shapes) -> Iterator[tuple[str, Any]]:
    yield f"{side}_sizes", [list(shape) for shape, _ in shapes]
    yield f"{side}_dtypes", [_type_name(dtype) for _, dtype in shapes]


@functools.cache
def _type_name(dtype: torch.dtype) -> str:
    return torch.empty(0, dtype=dtype, device="cpu").type().removeprefix("torch.").removesuffix("Tensor")


def _entry(call: _Call, group_id: int) -> dict[str, Any]:
    is_message = call.name in _MESSAGES
    return {
        "record_id": call.number,
        "pg_id": group_id,
        "process_group": call.group,
        "thread_name": call.thread.name,
        "thread_id": str(call.thread.ident),
        "collective_seq_id": 0 if is_message else call.sequence,
        "p2p_seq_id": call.sequence if is_message else 0,
        "op_id": call.sequence,
        "profiling_name": f"mrc:{call.name}",
        "time_created_ns": call.created_ns,
        **dict(_sizes_and_types("input", call.inputs)),
        **dict(_sizes_and_types("output", call.outputs)),
        "state": "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": None,
        "retired": False,
        "timeout_ms": int(call.timeout * 1000),
        "is_p2p": is_message,
    }


def _extended(dump: Callable[..., bytes], loads: Any, dumps: Callable[[Any], bytes]) -> Callable[..., bytes]:
    @functools.wraps(dump)
    def extended(includeCollectives: bool = True, *arguments: Any, **named: Any) -> bytes:
        original, calls = dump(includeCollectives, *arguments, **named), _calls().copy()
        if not calls:
            return original
        trace = loads(original)
        groups = trace["pg_config"] = trace.get("pg_config") or {}
        for call in calls:
            name, description = call.group
            groups[name] = {"name": name, "desc": description, "ranks": str(call.ranks)}
        if includeCollectives is not False:
            ids = {name: index for index, name in enumerate(groups)}
            entries = [*trace.get("entries", []), *(_entry(call, ids[call.group[0]]) for call in calls)]
            trace["entries"] = sorted(entries, key=lambda entry: entry["time_created_ns"])
        return dumps(trace)

    return extended


@functools.cache
def extend_dumps() -> None:
    _calls()  # so that a bad size is refused before there is any work
    c10d._dump_fr_trace = _extended(c10d._dump_fr_trace, pickle.loads, pickle.dumps)
    c10d._dump_fr_trace_json = _extended(
        c10d._dump_fr_trace_json, json.loads, lambda trace: json.dumps(trace).encode()
    )
