"""Borrows other libraries' arrays, through DLPack and the array interfaces."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from _kerngraph import native

from ._dtypes import DTYPES, DType, dtype_of
from ._errors import InputError
from ._handle import DeviceHandle
from ._ranges import Extent
from ._state import has_address, is_tensor
from ._views import Buffer, Memory

# DLPack's numbers for devices and for element types.
_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_CLASSES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_DEFAULT_STREAM, _NO_STREAM = 1, -1


class PageableError(InputError):
    """The array is in host memory that the GPU cannot reach."""


@dataclass
class _Layout:
    address: int
    shape: Sequence[int]
    # In bytes. `None` means contiguous.
    strides: Sequence[int] | None
    dtype: DType
    read_only: bool
    on_host: bool
    # Keeps the memory alive.
    owner: object


def borrow(device: DeviceHandle, array: Any) -> Buffer:
    framework = _framework_of(array)
    layout = _layout_of(device, array, framework)
    _check(layout)
    nbytes = math.prod(layout.shape) * layout.dtype.itemsize
    # An entry holds its array, so that identity is not used again while it lives.
    key = (id(array), layout.address, nbytes, layout.read_only)
    memory = device._borrowed.get(key)
    if memory is None:
        try:
            buffer = device._native.borrow(layout.address, nbytes, layout.owner)
        except InputError:
            if not layout.on_host or device.is_reference:
                raise
            raise PageableError(
                "the array is in host memory, which a GPU cannot reach: move it there, with "
                "`device.upload(array)` for instance, or pin it"
            ) from None
        memory = Memory(device, buffer, array, framework, layout.read_only, lent=True)
        memory.immutable = type(array).__module__.partition(".")[0] in ("jax", "jaxlib")
        device._borrowed[key] = memory
    return Buffer(memory, layout.dtype, tuple(layout.shape))


def borrow_bytes(device: DeviceHandle, extent: Extent, owner: object, name: str | None) -> Buffer:
    """A range of memory that `owner` keeps alive."""
    buffer = device._native.borrow(*extent, owner)
    if name is not None:
        buffer.set_name(name)
    memory = Memory(device, buffer, owner, _framework_of(owner), lent=True)
    return Buffer(memory, DTYPES["uint8"], (extent[1],))


def in_memory_order(array: Any) -> tuple[Any, tuple[int, ...] | None]:
    """The array with its axes in the order of its memory, and the permutation that undoes that.

    This makes `channels_last`, column-major and other dense layouts contiguous.
    """
    framework = _framework_of(array)
    if framework is None or (framework == "torch" and not has_address(array)):
        return array, None
    if array.is_contiguous() if framework == "torch" else array.flags.c_contiguous:
        return array, None
    strides = array.stride() if framework == "torch" else array.strides
    order = sorted(range(array.ndim), key=lambda axis: -strides[axis])
    return permuted(array, order), tuple(map(order.index, range(array.ndim)))


def permuted(array: Any, axes: Sequence[int]) -> Any:
    return array.permute(axes) if is_tensor(array) else array.transpose(axes)


def is_on(device: DeviceHandle, array: Any) -> bool:
    """Whether a tensor, or an array of NumPy's or CuPy's, is in that device's own memory."""
    if is_tensor(array):
        here = array.is_cpu if device.is_reference else array.is_cuda
        return bool(here and array.device.index == device._ordinal and has_address(array))
    if isinstance(array, np.ndarray):
        return device.is_reference and not array.dtype.hasobject
    return bool(array.device.id == device._ordinal)


def _framework_of(array: object) -> str | None:
    for name, kind in (("numpy", "ndarray"), ("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(array, getattr(sys.modules.get(name), kind, ())):
            return name
    return None


def _layout_of(device: DeviceHandle, array: Any, framework: str | None) -> _Layout:
    if framework == "numpy":
        where, dtype = array.ctypes.data, dtype_of(array.dtype)
        return _Layout(
            where, array.shape, array.strides, dtype, not array.flags.writeable, True, array
        )
    try:
        if hasattr(array, "__dlpack__") and not isinstance(array, np.generic):
            return _from_dlpack(device, array, framework)
    except InputError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"the array cannot be shared with no copy: {error}") from error
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(
            f"a view or an array is needed here, not {type(array).__name__}: use `device.upload`"
        )
    _check_place(device, _MANAGED, 0)
    if interface.get("mask") is not None:
        raise InputError("the array has a mask, which steps would ignore: pass its data")
    if interface.get("stream") is not None:
        device._native.synchronize(interface["stream"])
    (where, read_only), dtype = interface["data"], dtype_of(interface["typestr"])
    return _Layout(
        where, interface["shape"], interface.get("strides"), dtype, read_only, False, array
    )


def _from_dlpack(device: DeviceHandle, array: Any, framework: str | None) -> _Layout:
    place, ordinal = array.__dlpack_device__()
    _check_place(device, place, ordinal)
    on_host = place in (_CPU, _PINNED)
    if framework == "torch":
        torch = sys.modules["torch"]
        if array.layout != torch.strided or array.is_conj() or array.is_neg():
            raise InputError(
                "the tensor is sparse, or is a lazy conjugate or negation, so its memory does not "
                "hold its values: use `to_dense()`, `resolve_conj()` or `resolve_neg()`"
            )
        capsule = torch.utils.dlpack.to_dlpack(array.detach())
    else:
        # Runs are ordered with CuPy's stream. Any other producer is waited for, once.
        stream = None if on_host else _NO_STREAM if framework else _DEFAULT_STREAM
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
        if stream == _DEFAULT_STREAM:
            device._native.synchronize(stream)
    where, shape, strides, (code, bits, lanes), read_only = native.describe_dlpack(capsule)
    name = _NAMED.get(code) or _CLASSES.get(code, f"DLPack code {code}, bits ") + str(bits)
    dtype = dtype_of(name if lanes == 1 else f"{name}x{lanes}")
    in_bytes = None if strides is None else [stride * dtype.itemsize for stride in strides]
    return _Layout(where, shape, in_bytes, dtype, read_only, on_host, capsule)


def _check_place(device: DeviceHandle, place: int, ordinal: int) -> None:
    if place not in (_CPU, _CUDA, _PINNED, _MANAGED):
        raise InputError(f"the array is on a device of DLPack type {place}: move it to a CUDA GPU")
    if device.is_reference and place in (_CUDA, _MANAGED):
        raise InputError("the array is on a GPU, and the reference device needs it on the CPU")
    if place == _CUDA and ordinal != device._ordinal:
        raise InputError(f"the array is on GPU {ordinal}: move it to GPU {device._ordinal}")


def _check(layout: _Layout) -> None:
    if not math.prod(layout.shape):
        return
    expected = layout.dtype.itemsize
    for length, stride in zip(layout.shape[::-1], (layout.strides or ())[::-1], strict=False):
        if length > 1 and stride != expected:
            raise InputError(
                f"the array is not contiguous in row-major order: it has the shape "
                f"{tuple(layout.shape)} and strides of {tuple(layout.strides or ())} bytes. "
                "Pass the array that it is a view of, or a contiguous copy"
            )
        expected *= length
    if layout.address % layout.dtype.numpy.alignment:
        raise InputError(f"the array is not aligned for {layout.dtype.name}: pass a copy")
