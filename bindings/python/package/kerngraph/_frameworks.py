"""What PyTorch and CuPy need from a captured step: their stream, their arrays and their memory.

Recorded kernels keep the addresses of the function's intermediate arrays. So those come from a pool
of the step's own, which nothing else allocates from, and which lives as long as the step.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from ._audit import no_cupy_random_state
from ._dtypes import DTYPES
from ._errors import Refusal, UnavailableError
from ._pointer import Pointer
from ._views import array_interface

# Releases before this lack `CUDAGraph`'s generator states or the allocator's pools by thread.
_OLDEST_TORCH = 2, 8
_POOL_CALLS = (
    "_cuda_beginAllocateCurrentStreamToPool",
    "_cuda_beginAllocateCurrentThreadToPool",
    "_cuda_endAllocateToPool",
    "_cuda_releasePool",
)


def why_unsupported(torch: Any) -> str | None:
    """Why steps of this PyTorch cannot be recorded, if they cannot."""
    version = tuple(map(int, re.findall(r"\d+", str(torch.__version__))[:2]))
    if version < _OLDEST_TORCH:
        return f"PyTorch {torch.__version__} is too old"
    lacking = [name for name in _POOL_CALLS if torch.version.cuda and not hasattr(torch._C, name)]
    return f"PyTorch {torch.__version__} has no `{lacking[0]}`" if lacking else None


def supported_torch() -> Any:
    """PyTorch, if the program has imported a release whose steps can be recorded."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "_C") and not why_unsupported(torch) else None


def require_torch() -> None:
    if why := why_unsupported(importlib.import_module("torch")):
        raise UnavailableError(
            f"{why}: recording its code needs a release from 2.8 to 2.16. Install one, or pass "
            "`eager=True` to `g.capture`"
        )


class _TorchPool:
    """A memory pool such as a `CUDAGraph` has, for use outside PyTorch's own captures.

    The public `MemPool` is not used, since dropping one waits for the device with the GIL held.
    """

    def __init__(self, ordinal: int | None) -> None:
        self.torch, self.is_made = sys.modules["torch"], False
        self.key = ordinal, self.torch.cuda.graph_pool_handle()

    @contextlib.contextmanager
    def allocating(self, begin: Callable[..., None]) -> Iterator[None]:
        calls = self.torch._C
        begin(*self.key)
        try:
            yield
        finally:
            calls._cuda_endAllocateToPool(*self.key)
            # Each beginning takes a reference to the pool. The first is kept.
            if self.is_made:
                calls._cuda_releasePool(*self.key)
            else:
                self.is_made = True
                release: Any = weakref.finalize(self, calls._cuda_releasePool, *self.key)
                release.atexit = False


@functools.cache
def _workspace_pool(ordinal: int | None) -> _TorchPool:
    return _TorchPool(ordinal)


def pin_workspaces(ordinal: int | None) -> None:
    """Has PyTorch make the current stream's cuBLAS workspaces in a pool that is never freed.

    It keeps them by thread and stream, and drops them at times, as `torch.compile` does.
    """
    torch = sys.modules["torch"]
    with _workspace_pool(ordinal).allocating(torch._C._cuda_beginAllocateCurrentThreadToPool):
        square = torch.zeros(16, 16, dtype=torch.float32, device="cuda")
        torch.addmm(square[0], square @ square, square)


class Torch:
    """PyTorch's part in one step. It remembers the modes that are on where the step is added."""

    def __init__(self, ordinal: int | None) -> None:
        self.ordinal, self.kind = ordinal, "cpu" if ordinal is None else "cuda"
        self.pools: list[_TorchPool] = []
        self.mode: tuple[bool, bool, bool, Any] | None = None
        # Before 2.4 autocast cannot be asked about a kind of device.
        if hasattr(torch := sys.modules.get("torch"), "get_autocast_dtype") and torch:
            autocast = torch.is_autocast_enabled(self.kind), torch.get_autocast_dtype(self.kind)
            self.mode = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), *autocast

    @contextlib.contextmanager
    def modes(self) -> Iterator[None]:
        if self.mode is None:
            yield
            return
        torch, (inference, grad, autocast, dtype) = sys.modules["torch"], self.mode
        with (
            torch.inference_mode(inference),
            torch.set_grad_enabled(grad),
            # A backward pass would have a thread of its own, with other cuBLAS workspaces.
            torch.autograd.set_multithreading_enabled(False),
            # Cached casts of weights would be freed under the recorded kernels.
            torch.autocast(self.kind, dtype, enabled=autocast, cache_enabled=False),
        ):
            yield

    @contextlib.contextmanager
    def on_stream(self, handle: int) -> Iterator[None]:
        cuda = sys.modules["torch"].cuda
        with cuda.device(self.ordinal), cuda.stream(cuda.ExternalStream(handle, self.ordinal)):
            yield

    def array(self, at: Pointer) -> Any:
        torch = sys.modules["torch"]
        dtype, device = getattr(torch, at.dtype), torch.device("cuda", self.ordinal)
        interface = array_interface(at.address, (at.nbytes,), DTYPES["uint8"], False)
        with torch.inference_mode(False):
            if not at.nbytes:
                return torch.empty(at.shape, dtype=dtype, device=device)
            lent = torch.as_tensor(
                SimpleNamespace(__cuda_array_interface__=interface), device=device
            )
            if lent.data_ptr() != at.address:
                raise Refusal("gets memory that PyTorch copies", "copy it to device memory first")
            return lent.view(dtype).view(at.shape).detach()

    def on_cpu(self, array: Any, dtype: str) -> Any:
        torch = sys.modules["torch"]
        return torch.from_numpy(array).view(getattr(torch, dtype))

    @contextlib.contextmanager
    def private_pool(self) -> Iterator[None]:
        """The function may use other threads on its stream, and other streams on its thread."""
        calls = sys.modules["torch"]._C
        self.pools = self.pools or [_TorchPool(self.ordinal), _TorchPool(self.ordinal)]
        with (
            self.pools[0].allocating(calls._cuda_beginAllocateCurrentStreamToPool),
            self.pools[1].allocating(calls._cuda_beginAllocateCurrentThreadToPool),
        ):
            yield


class CuPy:
    """CuPy's part in one step."""

    def __init__(self, ordinal: int | None) -> None:
        self.ordinal = ordinal
        self.pool: Any = None

    @contextlib.contextmanager
    def on_stream(self, handle: int) -> Iterator[None]:
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(self.ordinal):
            if hasattr(cuda.Stream, "from_external"):
                stream = cuda.Stream.from_external(
                    SimpleNamespace(__cuda_stream__=lambda: (0, handle))
                )
            else:
                stream = cuda.ExternalStream(handle, self.ordinal)
            with stream:
                yield

    def array(self, at: Pointer) -> Any:
        cupy = sys.modules["cupy"]
        memory = cupy.cuda.UnownedMemory(at.address, at.nbytes, None, self.ordinal)
        return cupy.ndarray(at.shape, at._dtype.numpy, cupy.cuda.MemoryPointer(memory, 0))

    def private_pool(self) -> Any:
        cuda = sys.modules["cupy"].cuda
        self.pool = self.pool or cuda.MemoryPool(functools.partial(_allocate, self.ordinal, []))
        return cuda.using_allocator(no_cupy_random_state(self.pool.malloc))


def _allocate(ordinal: int | None, held: list[Any], nbytes: int) -> Any:
    """Calls `cudaMalloc` on another thread, since the capturing one may not.

    The blocks are held here, because a pool that runs out of memory frees those that seem unused.
    """
    cuda = sys.modules["cupy"].cuda

    def allocate() -> Any:
        with cuda.Device(ordinal):
            return cuda.Memory(nbytes)

    with ThreadPoolExecutor(1) as other:
        held.append(other.submit(allocate).result())
    return cuda.MemoryPointer(held[-1], 0)
