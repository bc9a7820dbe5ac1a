"""Streams, and keeping in order with the current ones of PyTorch and CuPy."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from _kerngraph import native

from ._dtypes import natural
from ._handle import DeviceHandle

T = TypeVar("T")


class Stream:
    """A queue on a device, from `Device.stream`. It does not wait for the default stream."""

    def __init__(self, device: DeviceHandle, stream: native.Stream) -> None:
        self._device, self._native = device, stream

    @property
    def handle(self) -> int:
        """The `CUstream`."""
        return self._native.handle()

    def synchronize(self) -> None:
        """Waits for all that is queued."""
        self._device._native.synchronize(self.handle)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def handle_of(stream: Any) -> int:
    """The `CUstream` of any library's stream, or of a number."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    return natural(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)), "a stream", 64)


def active_torch() -> Any:
    """PyTorch, if the program has used it on a GPU."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return sys.modules["torch"] if cuda and cuda.is_initialized() else None


def active_cupy() -> Any:
    return sys.modules.get("cupy")


def current_streams(device: DeviceHandle) -> list[int]:
    if device.is_reference:
        return []
    torch, cupy, streams = active_torch(), active_cupy(), []
    if torch:
        streams.append(torch.cuda.current_stream(device._ordinal).cuda_stream)
    if cupy:
        streams.append(cupy.cuda.get_current_stream(device._ordinal).ptr)
    return list(dict.fromkeys(streams))


def captured_stream(device: DeviceHandle, stream: Any) -> int | None:
    """The given stream, or else a framework's current one, if that is being captured."""
    handles = current_streams(device) if stream is None else [handle_of(stream)]
    # The default stream cannot be captured, and to ask is an error while a blocking stream is.
    return next((it for it in handles if it and device._native.is_capturing(it)), None)


def wait_for_frameworks(device: DeviceHandle) -> None:
    for stream in current_streams(device):
        device._native.synchronize(stream)


def on_stream(device: DeviceHandle, stream: Any, queue: Callable[[int], T]) -> T:
    """Has work queued on the given stream, or else in order with each framework's current one."""
    if stream is not None:
        return queue(handle_of(stream))
    first, *others = current_streams(device) or [0]
    if not others:
        return queue(first)
    _follow(device, first, others[0])
    try:
        return queue(first)
    finally:
        _follow(device, others[0], first)


def _follow(device: DeviceHandle, later: int, earlier: int) -> None:
    cuda = active_cupy().cuda
    with cuda.Device(device._ordinal):
        event = cuda.Event(disable_timing=True)
        cuda.runtime.eventRecord(event.ptr, earlier)
        cuda.runtime.streamWaitEvent(later, event.ptr)
