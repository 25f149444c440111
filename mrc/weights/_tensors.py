"""Torch tensors and numpy arrays, in and out of a flat copy. Only a tensor makes this import torch."""

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mrc import Error

State: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]
Memory: TypeAlias = NDArray[np.uint8]

ALIGNMENT = 64
_MOST_NAMED = 10


class Mismatch(Error, ValueError):
    """The published tensors do not fit those given. Nothing has been changed."""


class Spec(NamedTuple):
    name: str
    dtype: str  # as both numpy and torch spell it
    shape: tuple[int, ...]
    is_torch: bool
    offset: int
    nbytes: int


def _is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _dtype(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.") if _is_torch(value) else str(value.dtype.name)


def _objection(value: Any) -> str | None:
    if _is_torch(value):
        if hasattr(value, "full_tensor"):
            return "is sharded; use its full_tensor()"
        if value.is_meta or value.is_quantized or value.is_nested or str(value.layout) != "torch.strided":
            return "is not a dense tensor with data"
    elif not isinstance(value, np.ndarray | np.generic):
        return f"is of type {type(value).__name__}, not a tensor or an array"
    elif value.dtype.kind not in "biufc" and value.dtype.type.__module__ != "ml_dtypes":
        return f"holds {value.dtype}, not numbers"
    return None


def named(state: State) -> dict[str, Any]:
    if not isinstance(state, Iterable) or hasattr(state, "state_dict") or hasattr(state, "shape"):
        raise TypeError(f"expected a state dict or (name, tensor) pairs, not a {type(state).__name__}")
    tensors: dict[str, Any] = {}
    for pair in state.items() if isinstance(state, Mapping) else state:
        if hasattr(pair, "shape"):
            raise TypeError("the tensors have no names; use state_dict() or named_parameters()")
        name, value = pair
        if not isinstance(name, str):
            raise TypeError(f"a tensor's name must be a string, not {type(name).__name__}")
        if name in tensors:
            raise ValueError(f"two tensors are named {name!r}")
        if objection := _objection(value):
            raise TypeError(f"{name!r} {objection}")
        tensors[name] = value
    return tensors


def _place(value: Any) -> Hashable:
    """The same for tied weights."""
    if not _is_torch(value):
        return id(value)
    layout = value.dtype, value.shape, value.stride(), value.is_conj(), value.is_neg()
    return value.device, value.data_ptr(), layout


def lay_out(tensors: Mapping[str, Any]) -> list[Spec]:
    specs, end = [], 0
    offsets: dict[Hashable, int] = {}
    for name, value in tensors.items():
        offset = offsets.setdefault(_place(value), end)
        specs.append(Spec(name, _dtype(value), tuple(value.shape), _is_torch(value), offset, value.nbytes))
        end = max(end, offset + value.nbytes + -value.nbytes % ALIGNMENT)
    return specs


def view(memory: Memory, spec: Spec, *, as_torch: bool) -> Any:
    flat = memory[spec.offset : spec.offset + spec.nbytes]
    if not as_torch:
        return flat.view(spec.dtype).reshape(spec.shape)
    import torch

    dtype = getattr(torch, spec.dtype)
    if not spec.nbytes:
        return torch.empty(spec.shape, dtype=dtype, device="cpu")
    return torch.from_numpy(flat).view(dtype).reshape(spec.shape)


def _assign(target: Any, source: Any) -> None:
    if _is_torch(target):
        with sys.modules["torch"].inference_mode(target.is_inference()):
            target.detach().copy_(source.detach())
    else:
        np.copyto(target, source)


def copy_in(memory: Memory, specs: Sequence[Spec], tensors: Mapping[str, Any]) -> None:
    for spec in {spec.offset: spec for spec in specs if spec.nbytes}.values():
        _assign(view(memory, spec, as_torch=spec.is_torch), tensors[spec.name])


def copy_out(memory: Memory, specs: Sequence[Spec], tensors: Mapping[str, Any]) -> None:
    for spec in specs:
        if (target := tensors.get(spec.name)) is not None:
            _assign(target, view(memory, spec, as_torch=_is_torch(target)))


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def check_fit(version: int, specs: Sequence[Spec], tensors: Mapping[str, Any], *, strict: bool) -> None:
    published = {spec.name: spec for spec in specs}
    common = [(published[name], value) for name, value in tensors.items() if name in published]
    firsts: dict[Hashable, Spec] = {}
    faults = {
        "different": [
            f"{spec.name!r} is {spec.dtype}{list(spec.shape)} there "
            f"but {_dtype(value)}{list(value.shape)} here"
            for spec, value in common
            if (spec.dtype, spec.shape) != (_dtype(value), tuple(value.shape))
        ],
        "read-only here": [
            repr(spec.name) for spec, value in common if not _is_torch(value) and not value.flags.writeable
        ],
        "tied here but not there": [
            f"{first.name!r} and {spec.name!r}"
            for spec, value in common
            if spec.nbytes and (first := firsts.setdefault(_place(value), spec)).offset != spec.offset
        ],
    }
    if strict or not common:
        faults["published but not here"] = [repr(name) for name in published if name not in tensors]
        faults["here but not published"] = [repr(name) for name in tensors if name not in published]
    if found := [f"{kind}: {_some(items)}" for kind, items in faults.items() if items]:
        raise Mismatch(f"version {version} does not fit; {'; '.join(found)}")
