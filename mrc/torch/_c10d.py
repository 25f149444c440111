"""torch's bindings for distributed, whose stubs lack much of them and differ between releases."""

from typing import Any

from torch._C import _distributed_c10d

c10d: Any = _distributed_c10d

HAS_BACKEND = hasattr(c10d.Backend, "reconfigure")  # torch 2.14, whose Backend can be subclassed
