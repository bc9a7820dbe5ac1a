"""The few driver calls that move a recording from PyTorch's capture into kerngraph's.

They are made only while kerngraph has the GPU's context current on the thread.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from .._errors import DriverError

_THREAD_LOCAL, _RELAXED = 1, 2
_KERNEL_NODE, _CHILD_NODE, _SET_DEPENDENCIES = 0, 4, 1
_TRANSFER_NODES = {1: "copy", 2: "fill"}
UNJOINED = 904


class CallError(DriverError):
    code: int


class _KernelParams(ctypes.Structure):
    """`CUDA_KERNEL_NODE_PARAMS_v1`."""

    _fields_ = [
        ("function", c_void_p),
        ("shape", c_uint * 7),
        ("params", ctypes.POINTER(c_void_p)),
        ("extra", ctypes.POINTER(c_void_p)),
    ]


@functools.cache
def _library() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *args: Any) -> None:
    code = getattr(_library(), name)(*args)
    if code:
        text = c_char_p()
        _library().cuGetErrorString(code, byref(text))
        error = CallError(f"{name} failed: {(text.value or b'unknown error').decode()}")
        error.code = code
        raise error


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """Lets this thread allocate and wait, though it has a capture open on some other stream."""
    mode = c_int(_RELAXED)
    _call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))


def begin_capture(stream: int) -> None:
    _call("cuStreamBeginCapture_v2", c_void_p(stream), _THREAD_LOCAL)


def end_capture(stream: int) -> NativeGraph:
    """Even if this fails, the stream is no longer being captured."""
    graph = c_void_p()
    _call("cuStreamEndCapture", c_void_p(stream), byref(graph))
    return NativeGraph(graph)


@contextlib.contextmanager
def capture_suspended(stream: int) -> Iterator[None]:
    """Frees a stream whose capture has recorded nothing yet, and begins that capture anew."""
    end_capture(stream)
    try:
        yield
    finally:
        begin_capture(stream)


def captured_count(stream: int) -> int:
    """How many nodes the stream's capture has so far. It is 0 if there is none, or it is broken."""
    status, graph, count = c_int(), c_void_p(), c_size_t()
    outputs = byref(status), None, byref(graph), None, None
    if not _library().cuStreamGetCaptureInfo_v2(c_void_p(stream), *outputs) and graph:
        _library().cuGraphGetNodes(graph, None, byref(count))
    return count.value


def _nodes(graph: c_void_p) -> list[c_void_p]:
    count = c_size_t()
    _call("cuGraphGetNodes", graph, None, byref(count))
    nodes = (c_void_p * count.value)()
    if count.value:
        _call("cuGraphGetNodes", graph, nodes, byref(count))
    return [c_void_p(node) for node in nodes]


class NativeGraph:
    """A `CUgraph` that we own."""

    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle
        destroy: Any = weakref.finalize(self, _library().cuGraphDestroy, handle)
        destroy.atexit = False
        self._destroy = destroy

    def close(self) -> None:
        """Destroys it now, whoever still refers to this object. Any later use is an error."""
        self._handle = c_void_p()
        self._destroy()

    def is_empty(self) -> bool:
        return not _nodes(self._handle)

    def node_names(self) -> list[str]:
        """For each node its kernel's symbol, "copy" or "fill". It is empty if that is not known."""
        names = []
        for node in _nodes(self._handle):
            kind, kernel, symbol = c_int(), _KernelParams(), c_char_p()
            _call("cuGraphNodeGetType", node, byref(kind))
            if kind.value == _KERNEL_NODE and hasattr(_library(), "cuFuncGetName"):
                _call("cuGraphKernelNodeGetParams", node, byref(kernel))
                _library().cuFuncGetName(byref(symbol), c_void_p(kernel.function))
            name = (symbol.value or b"").decode(errors="replace")
            names.append(_TRANSFER_NODES.get(kind.value, name))
        return names

    def can_be_copied(self) -> bool:
        """It cannot if it has allocation or conditional nodes."""
        copy = c_void_p()
        if _library().cuGraphClone(byref(copy), self._handle):
            return False
        NativeGraph(copy)
        return True

    def add_to_capture(self, stream: int) -> None:
        """Adds a copy of it after all that the stream's capture has recorded."""
        status, graph, last, count = c_int(), c_void_p(), c_void_p(), c_size_t()
        outputs = byref(status), None, byref(graph), byref(last), byref(count)
        _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *outputs)
        node = c_void_p()
        _call("cuGraphAddChildGraphNode", byref(node), graph, last, count, self._handle)
        after = byref(node), c_size_t(1), _SET_DEPENDENCIES
        _call("cuStreamUpdateCaptureDependencies", c_void_p(stream), *after)

    def arguments(self, wanted: Callable[[str], bool]) -> list[bytes] | None:
        return arguments_in(self._handle.value or 0, wanted)


def arguments_in(graph: int, wanted: Callable[[str], bool]) -> list[bytes] | None:
    """The arguments of a `CUgraph`'s kernels whose names are wanted.

    It is `None` if the driver cannot tell, as before CUDA 12.4.
    """
    if not hasattr(_library(), "cuFuncGetParamInfo"):
        return None
    found = []
    try:
        for kernel in _kernels(c_void_p(graph)):
            name = c_char_p()
            _call("cuFuncGetName", byref(name), c_void_p(kernel.function))
            if wanted((name.value or b"").decode(errors="replace")):
                found += [ctypes.string_at(*argument) for argument in _arguments(kernel)]
    except CallError:
        return None
    return found


def _kernels(graph: c_void_p) -> Iterator[_KernelParams]:
    for node in _nodes(graph):
        kind, kernel, child = c_int(), _KernelParams(), c_void_p()
        _call("cuGraphNodeGetType", node, byref(kind))
        if kind.value == _KERNEL_NODE:
            _call("cuGraphKernelNodeGetParams", node, byref(kernel))
            yield kernel
        elif kind.value == _CHILD_NODE:
            _call("cuGraphChildGraphNodeGetGraph", node, byref(child))
            yield from _kernels(child)


def _arguments(kernel: _KernelParams) -> Iterator[tuple[int, int]]:
    """The host address and the size of each argument, or of the one buffer that has them all."""
    if not kernel.params:
        # `extra` is a list of keys and values that ends with 0. Key 1 is the buffer, 2 its size.
        given, at = {}, 0
        while kernel.extra and kernel.extra[at]:
            given[kernel.extra[at]], at = kernel.extra[at + 1], at + 2
        if 1 in given and 2 in given:
            yield given[1], c_size_t.from_address(given[2]).value
        return
    index, offset, size = 0, c_size_t(), c_size_t()
    info = _library().cuFuncGetParamInfo
    while not info(c_void_p(kernel.function), c_size_t(index), byref(offset), byref(size)):
        yield kernel.params[index], size.value
        index += 1


def load_kernel(ptx: str, name: str) -> c_void_p:
    """The module is never unloaded."""
    module, function = c_void_p(), c_void_p()
    _call("cuModuleLoadData", byref(module), ptx.encode())
    _call("cuModuleGetFunction", byref(function), module, name.encode())
    return function


def launch_one_thread(function: c_void_p, stream: int, *args: int) -> None:
    """Launches a kernel whose arguments are all 64 bits wide."""
    values = [c_uint64(arg) for arg in args]
    params = (c_void_p * len(args))(*map(ctypes.addressof, values))
    _call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, c_void_p(stream), params, None)
