"""Runs an outermost loop or branch with a cached program, or records a new one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from .._errors import InputError, expect
from .._frameworks import require_torch
from . import _cache
from ._closures import Closures
from ._group import ProcessGroup
from ._program import Outermost, Program
from ._tree import flatten, tensors_of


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

    layout = label, device, type(state), tuple(leaves), shapes, _settings()
    closures = Closures((*functions.values(), others))
    key = layout, closures.key
    program: Program | None = _cache.take(group, key)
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
        if program and program.is_reusable:
            _cache.put(group, key, program)
