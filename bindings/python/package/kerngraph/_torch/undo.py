"""Puts back what a warm-up writes, without copying all that it might write.

An operator's target is copied just before it is written. A kernel that is no operator gives no such
notice, so the storages that it could reach are copied in advance as far as there is room. The rest
get a checksum, which shows a write though it cannot undo one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .._state import extent_of
from .memory import Storage, bytes_of, generator_key

# How much memory that nobody has declared as written is copied in advance.
_SPECULATIVE_BYTES = 256 << 20
# For smaller copies it is not worth asking how much memory is free.
_SMALL_BYTES = 1 << 20
# Operators that need scratch memory get a large storage in parts of this many bytes.
_PART = 1 << 24


def _free_bytes(device: torch.device) -> int:
    """With what PyTorch has cached, which it gives up when it runs out."""
    if device.type == "cpu":
        return 1 << 62
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def checksum(data: Tensor) -> int:
    """Of a tensor of bytes."""
    if data.data_ptr() % 8 or data.storage_offset() % 8:
        return sum(int(part.sum()) for part in data.split(_PART))
    end = len(data) // 8 * 8
    return int(data[:end].view(torch.int64).sum() + data[end:].sum())


class Undo:
    def __init__(self, device: torch.device) -> None:
        self._device, self._free_at_first = device, _free_bytes(device)
        self._budget = _SPECULATIVE_BYTES
        # These are by the identity of the storage, which they keep alive.
        self._copies: dict[int, tuple[Storage, Tensor]] = {}
        self._checksums: dict[int, tuple[Storage, int]] = {}
        self._parts: dict[tuple[Any, ...], tuple[Storage, Tensor, Tensor]] = {}
        self._generators: dict[int, tuple[torch.Generator, Tensor]] = {}

    def _fits(self, nbytes: int) -> bool:
        """Whether a copy leaves the step half of the memory that was free at first."""
        if nbytes <= _SMALL_BYTES:
            return True
        return _free_bytes(self._device) - nbytes >= self._free_at_first // 2

    def copy_of(self, tensor: Tensor) -> Tensor:
        """On the host, if the GPU has too little room."""
        return tensor.clone() if self._fits(tensor.nbytes) else tensor.cpu()

    def protect(self, storages: Iterable[Storage], declared: bool = False) -> None:
        """Guards storages against kernels that the dispatcher does not see."""
        for storage in sorted(storages, key=lambda it: it.nbytes()):
            if id(storage) in self._copies or id(storage) in self._checksums:
                continue
            data = bytes_of(storage)
            if declared and data.nbytes <= self._free_at_first:
                self._copies[id(storage)] = storage, self.copy_of(data)
            elif data.nbytes <= self._budget and self._fits(data.nbytes):
                self._budget -= data.nbytes
                self._copies[id(storage)] = storage, data.clone()
            else:
                self._checksums[id(storage)] = storage, checksum(data)

    def forget(self, storages: Iterable[Storage]) -> None:
        """Lets these storages keep what they hold now."""
        keys = set(map(id, storages))
        for key in keys:
            self._copies.pop(key, None)
            self._checksums.pop(key, None)
        self._parts = {key: it for key, it in self._parts.items() if key[0] not in keys}

    def before_write(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        key = id(storage), tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if id(storage) in self._copies or key in self._parts:
            return
        start, nbytes = extent_of(tensor)
        if nbytes <= 2 * tensor.nbytes:
            target = bytes_of(storage)[start - storage.data_ptr() :][:nbytes]
        else:
            target = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            target.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        self._parts[key] = storage, target, self.copy_of(target)

    def before_draw(self, generator: torch.Generator) -> None:
        self._generators.setdefault(generator_key(generator), (generator, generator.get_state()))

    def changed(self) -> list[Storage]:
        """The storages that differ from the copies that were made in advance."""

        def differs(storage: Storage, copy: Tensor) -> bool:
            pairs = zip(bytes_of(storage).split(_PART), copy.split(_PART), strict=False)
            return not all(torch.equal(now, then.to(now.device)) for now, then in pairs)

        return [storage for storage, copy in self._copies.values() if differs(storage, copy)]

    def restore(self, changed: list[Storage] | None = None) -> None:
        """`changed` is what that method has just returned, if it has been called."""
        changed = self.changed() if changed is None else changed
        # Some targets and copies are inference tensors, which can be written only in this mode.
        with torch.inference_mode():
            # Parts can overlap, and then the earliest copy has the original bytes.
            for _, target, copy in reversed(self._parts.values()):
                target.copy_(copy)
            for storage in changed:
                bytes_of(storage).copy_(self._copies[id(storage)][1])
        for generator, state in self._generators.values():
            generator.set_state(state)

    def lost(self) -> list[Storage]:
        """After `restore`, the storages that were changed without notice, and had no copy."""
        return [it for it, known in self._checksums.values() if checksum(bytes_of(it)) != known]
