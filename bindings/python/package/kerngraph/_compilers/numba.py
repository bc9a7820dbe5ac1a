"""numba's CUDA kernels, from its built-in target or from numba-cuda."""

from __future__ import annotations

import importlib
import math
import re
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._calls import Scope
from .._errors import InputError
from .._sizes import Param, Size
from .._views import Access, View
from .handles import Instances, function_of, is_instance
from .launch import ForeignLaunch, scalar

_LIBRARIES = Instances(("numba.cuda.codegen", "CUDACodeLibrary"))
# numba's mangled names have a tag with a serial number, such as `B2v1`.
_SYMBOL = re.compile(r"_Z.*B\d+v\d+")
_LINKED: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def _function(loaded: Any) -> int | None:
    """Its handle is a `ctypes` pointer, a `CUfunction` or a `CUkernel`, by release."""
    handle = loaded.handle
    number = int(getattr(handle, "value", handle))
    return function_of(number) if type(handle).__name__ == "CUkernel" else number


def find_ptx(function: int, symbol: str) -> str | None:
    def owns(library: Any) -> bool:
        is_named = vars(library).get("_entry_name") == symbol
        return is_named and function in map(_function, list(library._cufunc_cache.values()))

    library = _LIBRARIES.owner(function, symbol, owns) if _SYMBOL.match(symbol) else None
    if library is None or library._linking_files or library.needs_cudadevrt:
        return None
    if library._max_registers or "g" in library._nvvm_options or len(library._cubin_cache) != 1:
        return None
    (capability,) = library._cubin_cache
    if not getattr(library, "_lto", False):
        ptx = library._ptx_cache[capability]
        (text,) = [ptx] if isinstance(ptx, str) else ptx
        return str(text)
    if library not in _LINKED:
        _LINKED[library] = library.get_lto_ptx(cc=capability).rstrip("\0")
    return _LINKED[library]


def is_kernel(kernel: object) -> bool:
    return is_instance(kernel, "numba.cuda.dispatcher", "CUDADispatcher")


def _example(scope: Scope, value: Any) -> Any:
    """A value on the host to which numba gives the argument's type."""
    if isinstance(value, Access):
        view = scope.use(value).view
        return np.empty((2,) * len(view.shape), view.dtype)
    if isinstance(value, Param):
        return value._dtype.numpy.type(0)
    if isinstance(value, (int, float, np.generic, Size)):
        return 0 if isinstance(value, Size) else value
    raise TypeError(
        f"{type(value).__name__} cannot be passed to a numba kernel: pass a number, or an array as "
        "`kg.read(x)`, `kg.write(x)` or `kg.update(x)`"
    )


def _descriptor(access: Access, view: View) -> list[Any]:
    """An array is two null pointers, its size, item size and address, its shape and its strides."""
    shape: tuple[Any, ...] = view.shape
    item = view._dtype.itemsize
    strides = [item * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return [0, 0, view.size, item, access, *shape, *strides]


def _arguments(scope: Scope, name: str, types: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    if len(types) != len(args):
        raise InputError(f"`{name}` has {len(types)} parameters, and gets {len(args)}")
    passed = []
    for at, (kind, value) in enumerate(zip(types, args, strict=True)):
        what = f"argument {at + 1} of `{name}`"
        if not hasattr(kind, "ndim"):
            passed.append(scalar(value, str(kind), what))
            continue
        view = scope.use(value).view
        is_row_major = kind.layout != "F" or kind.ndim < 2
        if (str(kind.dtype), kind.ndim) != (view.dtype, len(view.shape)) or not is_row_major:
            raise InputError(f"{what} has the type {kind}, and is given {view!r}: convert that")
        passed += _descriptor(value, view)
    return passed


def launch(
    scope: Scope, kernel: Any, args: Sequence[Any], threads: Any, block: Any
) -> ForeignLaunch:
    name = kernel.py_func.__name__
    if kernel.extensions:
        raise InputError(f"`{name}` has extensions for its arguments: launch it inside `g.capture`")
    with importlib.import_module("numba.cuda").gpus[scope.device._ordinal]:
        types = tuple(kernel.typeof_pyval(_example(scope, arg)) for arg in args)
        if not kernel._can_compile and len(kernel.overloads) == 1:
            (compiled,) = kernel.overloads.values()
        else:
            compiled = kernel.overloads.get(types) or kernel.compile(types)
        loaded = compiled._codelibrary.get_cufunc()
        function = _function(loaded) or 0
    passed = _arguments(scope, name, compiled.argument_types, args)
    return ForeignLaunch(loaded.name, function, compiled, passed, block, 0, compiled.cooperative)
