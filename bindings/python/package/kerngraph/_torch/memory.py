"""The bytes behind tensors."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._dtypes import DTYPES
from .._ranges import Extent
from .._state import Snapshot, display, extent_of, has_address, is_tensor
from .._views import array_interface

Storage = Any

_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in an operator's argument or result. A sparse one gives its dense parts."""
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif is_tensor(value):
        if has_address(value):
            yield value
        for part in _SPARSE_PARTS.get(value.layout, ()):
            yield getattr(value.detach(), part)()


def generator_key(generator: torch.Generator) -> int:
    """A dispatch mode gets another Python object for the same generator at each operator."""
    return int(generator._cdata)


def whole(storage: Storage) -> Extent:
    return storage.data_ptr(), storage.nbytes()


def bytes_of(storage: Storage) -> Tensor:
    """A tensor over all of a storage. Autograd does not see what is written through it."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Reached:
    """The storages on a device that a snapshot reaches, by identity, each with a name."""

    def __init__(self, snapshot: Snapshot, device: torch.device) -> None:
        self.storages: dict[int, Storage] = {}
        self._names: dict[int, str] = {}
        cupy_array = getattr(sys.modules.get("cupy"), "ndarray", ())
        for path, value in snapshot.values():
            if issubclass(type(value), cupy_array) and value.device.id == device.index:
                start, nbytes = extent_of(value)
                interface = array_interface(start, (nbytes,), DTYPES["uint8"], False)
                lender = SimpleNamespace(__cuda_array_interface__=interface, array=value)
                value = torch.as_tensor(lender, device=device) if nbytes else None
            for tensor in tensors_in(value) if is_tensor(value) else ():
                if tensor.device == device and tensor.numel():
                    storage = tensor.untyped_storage()
                    self.storages[id(storage)] = storage
                    self._names.setdefault(storage.data_ptr(), display(path))

    def name(self, storage: Storage) -> str | None:
        return self._names.get(storage.data_ptr())
