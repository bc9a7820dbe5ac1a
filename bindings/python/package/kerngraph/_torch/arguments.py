"""Dispatch modes that replace the arguments that a capture or a warm-up cannot take."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .memory import tensors_in
from .operators import Mode, Operator, has_subclass, operator_of

_INDEX_ARGUMENTS = ("index", "indices", "target")
_ASSIGNED_ARGUMENTS = {"copy_": 1, "index_put": 2, "index_put_": 2, "_index_put_impl_": 2}


def host_scalar_at(op: Operator, args: Any) -> int | None:
    """Which argument is a number that the operator copies from the host, as `x[0] = 1` does."""
    at = _ASSIGNED_ARGUMENTS.get(op.name)
    if at is None or len(args) <= at or not all(isinstance(args[it], Tensor) for it in (0, at)):
        return None
    # With a mask, PyTorch fills by itself, and only if the number is on the host.
    if any(it.dtype in (torch.bool, torch.uint8) for it in tensors_in(list(args[1:at]))):
        return None
    value = args[at]
    is_host_scalar = value.is_cpu and value.dim() == 0 and args[0].is_cuda and not value.is_pinned()
    return at if is_host_scalar else None


class ScalarsOnDevice(Mode):
    """Makes such numbers with a fill, since a capture cannot copy from pageable memory."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if has_subclass(types):
            return NotImplemented
        if at := host_scalar_at(operator_of(func), args):
            value = torch.full((), args[at].item(), dtype=args[at].dtype, device=args[0].device)
            args = (*args[:at], value, *args[at + 1 :])
        return func(*args, **(kwargs or {}))


class SafeIndices(Mode):
    """While `is_on`, no operator can fail an assertion on the device because of its inputs.

    A warm-up runs code that the real flow would skip. An index may be out of range there, and a
    failed assertion would end all use of the GPU in the process.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_on = self.was_needed = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return NotImplemented if has_subclass(types) else self.run(func, args, kwargs or {})

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        op = operator_of(func)
        if not self.is_on or not op.arguments:
            return func(*args, **kwargs)
        if op.name == "_assert_async":
            self.was_needed = True
            return None
        safe = [self._safe(op, name, it) for name, it in zip(op.arguments, args, strict=False)]
        return func(*safe, **kwargs)

    def _safe(self, op: Operator, name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._safe(op, name, item) for item in value]
        if not isinstance(value, Tensor):
            return value
        is_index = name in _INDEX_ARGUMENTS or op.name == "one_hot"
        if is_index and value.dtype in (torch.int32, torch.int64) and name not in op.written:
            self.was_needed = True
            return torch.zeros_like(value)
        if op.name in ("multinomial", "bernoulli", "binary_cross_entropy") and name == "self":
            self.was_needed = True
            return torch.ones_like(value)
        return value
