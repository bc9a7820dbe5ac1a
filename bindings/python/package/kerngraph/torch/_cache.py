"""The programs that were used most recently."""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from .._errors import InputError, expect
from .._frameworks import require_torch
from ._closures import Closures
from ._group import ProcessGroup
from ._program import Outermost, Program
from ._tree import flatten, tensors_of

CAPACITY = 16

_PROGRAMS: collections.OrderedDict[Hashable, Program] = collections.OrderedDict()
_LOCK = threading.Lock()


def clear_cache() -> None:
    """Lets go of all recorded loops and branches, and of the models and memory that they hold."""
    with _LOCK:
        dropped = list(_PROGRAMS.values())
        _PROGRAMS.clear()
    del dropped


def _settings() -> Hashable:
    """What decides which kernels PyTorch chooses."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        getattr(torch.backends.cuda.matmul, "fp32_precision", None)
        or torch.get_float32_matmul_precision(),
    )


def run(
    label: str,
    region: Outermost,
    functions: Mapping[str, object],
    state: Any,
    device: torch.device,
    group: ProcessGroup | None,
) -> Any:
    """Runs the region with the program for these functions and shapes, making that if need be."""
    if torch.cuda.is_current_stream_capturing():
        raise InputError(
            f"`{label}` cannot be inside a capture that kerngraph has not begun: call it outside "
            "`torch.cuda.graph`"
        )
    if group is not None:
        expect(group, ProcessGroup, "the group")
    leaves = flatten(state)
    tensors = tensors_of(leaves)
    others = tuple(leaf for path, leaf in leaves.items() if path not in tensors)
    # A loop's result often has other strides than its first input, and both are copied anyway.
    shapes = tuple((path, it.shape, it.dtype) for path, it in tensors.items())

    layout = label, device, type(state), tuple(leaves), shapes, _settings(), group
    closures = Closures((*functions.values(), others))
    key = layout, closures.key
    # A program is out of the cache while it is used, so that no two threads use it at once.
    with _LOCK:
        program = _PROGRAMS.pop(key, None)
    if program and not program.is_current():
        program = None
    try:
        moved = program.moved(closures) if program else set()
        is_stale = program is None or bool(moved)
        # Recording runs the collectives, so all ranks record if one has to.
        if (group._on_any_rank(is_stale, device) if group else is_stale) or program is None:
            require_torch()
            copied = program.to_copy(closures, moved) if program else set()
            with torch.cuda.device(device):
                program = Program(label, region, functions, closures, copied, state, device, group)
            # The function may have changed its own closure, as one that counts its calls does.
            key = layout, Closures((*functions.values(), others)).key
        return program.run(state, closures)
    finally:
        with _LOCK:
            if program and program.is_reusable:
                _PROGRAMS[key] = program
            dropped = [_PROGRAMS.popitem(last=False) for _ in range(len(_PROGRAMS) - CAPACITY)]
        # Freeing a program can wait for the GPU, so it is not done under the lock.
        del dropped
