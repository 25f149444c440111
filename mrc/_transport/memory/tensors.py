"""Keeps a CPU tensor on its memory. torch has no lock for that, so a few of its methods get guards.

A guard stays for good, but lets through every call on a tensor that is not pinned.
"""

import functools
import sys
import weakref
from typing import Any

from mrc._transport.memory.locks import Lock, in_use, is_locked


class StorageLock(Lock):
    """Moves a storage's allocation to a private storage, and leaves it a bare pointer to the same bytes.

    Nothing in torch can then resize or free the memory. Unlike the flag that `Tensor.numpy` sets, this can be
    undone, which FSDP needs: it frees and refills its tensors between transfers.
    """

    __slots__ = ()

    def restrict(self) -> None:
        storage, torch = self.owner, sys.modules["torch"]
        if "_mrc_allocation" in storage.__dict__:
            return
        cpu = _guard_storages(torch)
        if not storage.is_shared():
            # Kept on the storage, and before the swap, so that no interrupt can free the memory.
            storage._mrc_allocation = other = torch._C._construct_storage_from_data_pointer(
                storage.data_ptr(), cpu, storage.nbytes()
            )
            storage._swap_data_ptr_(other)
        elif storage.resizable():  # it has to stay shared, and torch has no allocator to resize it with
            _forbid_resizing(torch, storage)

    def restore(self) -> None:
        storage = self.owner
        allocation = storage.__dict__.pop("_mrc_allocation", None)
        if allocation is not None and allocation.data_ptr() == storage.data_ptr():
            storage._swap_data_ptr_(allocation)

    def allocation(self) -> Any:
        """The storage that will free the memory."""
        return self.owner.__dict__.get("_mrc_allocation", self.owner)


class BindingLock(weakref.ref[Any]):
    """The guards look for it, and `torch.utils.swap_tensors` refuses a tensor with any weak reference."""

    __slots__ = ()


def lock_binding(tensor: Any) -> list[BindingLock]:
    """Keeps a region's tensor, and the one that it is a view of, from being pointed at other memory.

    The old memory would stay valid, but peers' writes would silently stop showing in the tensor.
    """
    _guard_bindings(sys.modules["torch"])
    return [BindingLock(each) for each in (tensor, tensor._base) if each is not None]


@functools.cache
def _guard_storages(torch: Any) -> Any:
    """Returns the CPU device, which is slow to make."""
    tensor, storage = torch.Tensor, torch.UntypedStorage
    tensor.resize_ = _guard_resize(torch, tensor.resize_)
    tensor.resize_as_ = _guard_resize(torch, tensor.resize_as_)
    tensor.numpy = _guard_numpy(torch, tensor.numpy)
    storage._share_fd_cpu_ = _guard_sharing(storage._share_fd_cpu_, by_descriptor=True)
    storage._share_filename_cpu_ = _guard_sharing(storage._share_filename_cpu_, by_descriptor=False)
    return torch.device("cpu")


@functools.cache
def _guard_bindings(torch: Any) -> None:
    tensor, data = torch.Tensor, torch.Tensor.data
    tensor.set_ = _guard_binding(tensor.set_, "call set_()")
    tensor.data = property(data.__get__, _guard_binding(data.__set__, "assign to .data"), data.__delete__)


def _forbid_resizing(torch: Any, storage: Any) -> None:
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _guard_resize(torch: Any, method: Any) -> Any:
    """torch sets the new shape before it refuses to grow the storage, and the tensor's next use crashes."""

    @functools.wraps(method)
    def guarded(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and _is_pinned(torch, tensor):
            _try_on_alias(method, "resize the tensor", tensor, args, kwargs)
        return method(tensor, *args, **kwargs)

    return guarded


def _is_pinned(torch: Any, tensor: Any) -> bool:
    with torch._C.DisableTorchFunction():
        return torch._C._has_storage(tensor) and is_locked(tensor.untyped_storage())


def _guard_binding(method: Any, action: str) -> Any:
    """Allows what leaves the tensor on the same bytes, as `module.to("cpu")` does."""

    @functools.wraps(method)
    def guarded(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if BindingLock in map(type, weakref.getweakrefs(tensor)):
            alias = _try_on_alias(method, action, tensor, args, kwargs)
            if (alias.data_ptr(), alias.nbytes) != (tensor.data_ptr(), tensor.nbytes):
                raise RuntimeError(in_use(action, "tensor", ", or change its values with copy_()"))
        return method(tensor, *args, **kwargs)

    return guarded


def _try_on_alias(method: Any, action: str, tensor: Any, args: Any, kwargs: Any) -> Any:
    alias = tensor.data
    try:
        method(alias, *args, **kwargs)
    except RuntimeError as error:
        if "not resizable" not in str(error):
            raise
        raise RuntimeError(in_use(action, "tensor", "; until then its storage is not resizable")) from None
    return alias


def _guard_numpy(torch: Any, method: Any) -> Any:
    """An array relies on its tensor's storage never being resized, also after the lock has been undone."""

    @functools.wraps(method)
    def guarded(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        array = method(tensor, *args, **kwargs)
        base: Any = None if torch.compiler.is_compiling() else getattr(array, "base", None)
        if type(base) is torch.Tensor:
            allocation = base.untyped_storage().__dict__.get("_mrc_allocation")
            if allocation is not None and allocation.resizable():
                _forbid_resizing(torch, allocation)
        return array

    return guarded


def _guard_sharing(method: Any, *, by_descriptor: bool) -> Any:
    """Sharing moves a storage, unless it is already shared by the same strategy."""

    @functools.wraps(method)
    def guarded(storage: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_locked(storage) and not (storage.is_shared() and _has_descriptor(storage) == by_descriptor):
            advice = ", or call share_memory_() before mrc gets the tensor"
            raise RuntimeError(in_use("move the tensor to shared memory", "tensor", advice))
        return method(storage, *args, **kwargs)

    return guarded


def _has_descriptor(storage: Any) -> bool:
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return False
    return True
