"""Finds what a captured function does that a recording would get silently wrong."""

from __future__ import annotations

import contextlib
import gc
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._errors import Refusal
from ._ranges import AddressSet
from ._state import names_in

_OPAQUE = (types.ModuleType, type, types.FrameType, str, bytes, int, float, np.ndarray)


def _instances(objects: list[Any], module: str, name: str) -> list[Any]:
    # `isinstance` would run the code of proxies and lazy modules.
    kind = getattr(sys.modules.get(module), name, ())
    return [it for it in objects if issubclass(type(it), kind)]


def reachable(function: object) -> list[Any]:
    """What it reaches through its closure and the globals that it names, modules aside."""
    found, pending = {}, [function]
    while pending:
        it: Any = pending.pop()
        kind = type(it)
        if id(it) in found or issubclass(kind, _OPAQUE) or kind.__module__ == "kerngraph":
            continue
        found[id(it)] = it
        if kind is types.FunctionType:
            pending += [it.__closure__, it.__defaults__, it.__kwdefaults__]
            pending += [it.__globals__.get(name) for name in names_in(it.__code__)]
        else:
            pending += gc.get_referents(it)
    return list(found.values())


def _plain_tensors(objects: list[Any]) -> list[Any]:
    """Those on a GPU that have memory of their own."""
    tensors = [it for it in _instances(objects, "torch", "Tensor") if it.is_cuda]
    torch = sys.modules.get("torch")
    return [
        it
        for it in tensors
        if torch and type(it) in (torch.Tensor, torch.nn.Parameter) and it.layout == torch.strided
    ]


def device_memory(objects: list[Any]) -> list[object]:
    """The allocations behind the arrays among them."""
    storages = [tensor.untyped_storage() for tensor in _plain_tensors(objects)]
    blocks = [array.data.mem for array in _instances(objects, "cupy", "ndarray")]
    return storages + blocks


def cupy_plans() -> list[object]:
    """The FFT plans in CuPy's cache. One that leaves the cache is destroyed, unless it is held."""
    cupy = sys.modules.get("cupy")
    cache = cupy.fft.config.get_plan_cache() if cupy and "cupy.cuda.cufft" in sys.modules else ()
    return [node.plan for _, node in cache]


@contextlib.contextmanager
def only_declared_writes(objects: list[Any], written: AddressSet) -> Iterator[None]:
    """PyTorch counts a tensor's in-place changes, except in inference mode and fused optimizers."""
    tensors = [it for it in _plain_tensors(objects) if not it.is_inference()]
    versions = [it._version for it in tensors]
    yield
    for tensor, version in zip(tensors, versions, strict=True):
        if tensor._version == version or not tensor.numel():
            continue
        storage = tensor.untyped_storage()
        if not written.overlaps(storage.data_ptr(), storage.nbytes()):
            raise Refusal(
                f"changes a {tensor.dtype} tensor of shape {tuple(tensor.shape)} that it does not "
                "declare as written, and its warm-up has changed it once",
                "pass it as `kg.update(tensor)`, and change the argument that the function gets",
            )


def _repeats(source: str) -> Refusal:
    return Refusal(
        f"draws random numbers from {source}, and every run and trip would get the same ones",
        "draw them on the GPU: with PyTorch in a PyTorch step, or from a CuPy `default_rng()` made "
        "outside the step; or pass `eager=True`, which calls the function each time",
    )


@contextlib.contextmanager
def _unchanged(states: Callable[[], dict[str, object]]) -> Iterator[None]:
    before = {source: pickle.dumps(state) for source, state in states().items()}
    yield
    for source, state in states().items():
        if pickle.dumps(state) != before[source]:
            raise _repeats(source)


def _torch_states(objects: list[Any], kind: str) -> list[bytes]:
    generators = [it for it in _instances(objects, "torch", "Generator") if it.device.type == kind]
    return [it.get_state().numpy().tobytes() for it in generators]


def no_torch_randomness(
    objects: list[Any], ordinal: int | None
) -> contextlib.AbstractContextManager[None]:
    """For the warm-up of a CuPy or raw step. PyTorch would refuse its capture, with no advice."""
    objects = [sys.modules["torch"].cuda.default_generators[ordinal], *objects]
    return _unchanged(lambda: {"PyTorch": _torch_states(objects, "cuda")})


@contextlib.contextmanager
def no_host_randomness(objects: list[Any]) -> Iterator[None]:
    """For a capture, in which a number drawn on the host becomes a kernel's constant argument."""
    objects = [getattr(sys.modules.get("torch"), "default_generator", None), *objects]
    own = _instances(objects, "random", "Random")
    own = [it for it in own if not isinstance(it, random.SystemRandom)]
    seeds: Any = np.random.bit_generator
    bits = _instances(objects, "numpy.random", "BitGenerator")
    drawn, entropy = [], seeds.randbits

    def randbits(count: int) -> Any:
        drawn.append(count)
        return entropy(count)

    def states() -> dict[str, object]:
        return {
            "Python's `random`": [random.getstate(), *(it.getstate() for it in own)],
            "NumPy": [np.random.get_state(legacy=False), *(it.state for it in bits)],
            "PyTorch": _torch_states(objects, "cpu"),
            "a generator that it makes itself": drawn,
        }

    # NumPy and CuPy seed a new generator through this.
    seeds.randbits = randbits
    try:
        with _unchanged(states):
            yield
    finally:
        seeds.randbits = entropy


def no_cupy_random_state(allocate: Callable[[int], Any]) -> Callable[[int], Any]:
    """An allocator that `cupy.random.RandomState`, which keeps its seed on the host, cannot use."""

    def checked(nbytes: int) -> Any:
        frame: types.FrameType | None = sys._getframe()
        while frame:
            if frame.f_globals.get("__name__") == "cupy.random._generator":
                raise _repeats("CuPy's `RandomState`")
            frame = frame.f_back
        return allocate(nbytes)

    return checked
