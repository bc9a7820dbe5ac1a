"""A loop and a branch as tensor code around the regions of a warm-up or a recording.

Each body and branch is called exactly once here. Values cross a region's edge in tensors with fixed
addresses, into which the region copies its results.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import InputError
from .._torch.flow import Flow
from ._tree import Leaves, flatten, require_alike, tensors_of, unflatten

Function = Callable[[Any], Any]

# A plain copy can be guarded and fused, and PyTorch's one kernel for many copies cannot.
_MOST_PLAIN_COPIES = 4


def refuse_gradients(leaves: Leaves) -> None:
    for path, leaf in tensors_of(leaves).items():
        if leaf.requires_grad and torch.is_grad_enabled():
            raise InputError(
                f"`{path}` requires a gradient, and none can flow through a loop or branch that "
                "runs on the GPU: `detach()` it, use `torch.no_grad()`, or write a Python loop. "
                "A whole training step, with its `backward()`, can be inside the body"
            )


def one_element(predicate: Any) -> Tensor:
    if not isinstance(predicate, Tensor) or predicate.numel() != 1:
        is_tensor = isinstance(predicate, Tensor)
        found = f"of shape {tuple(predicate.shape)}" if is_tensor else type(predicate).__name__
        raise InputError(
            f"a predicate must be a tensor of one element, and this one is {found}: reduce it "
            "with `any()` or `all()`, join tests with `&` and `|`, and do not call `item()`"
        )
    return predicate.detach().reshape(())


def _on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A recording cannot copy from the host, but it can fill a tensor with a number."""
    if tensor.device != device and tensor.is_cpu and tensor.numel() == 1:
        return torch.full(tensor.shape, tensor.item(), dtype=tensor.dtype, device=device)
    return tensor


def _is_same(old: Tensor, new: Tensor) -> bool:
    return (old.data_ptr(), old.stride()) == (new.data_ptr(), new.stride())


def _assign(targets: dict[str, Tensor], values: Leaves) -> None:
    """Copies all values at once, though one may be another's target, as in `a, b = b, a`."""
    storages = {it.untyped_storage().data_ptr() for it in targets.values()}
    by_type = collections.defaultdict(list)
    for path, target in targets.items():
        value = _on_device(values[path], target.device)
        if not _is_same(target, value):
            is_target = value.untyped_storage().data_ptr() in storages
            by_type[target.dtype].append((target, value.clone() if is_target else value))
    for pairs in by_type.values():
        if len(pairs) > _MOST_PLAIN_COPIES:
            torch._foreach_copy_([target for target, _ in pairs], [value for _, value in pairs])
            continue
        for target, value in pairs:
            target.copy_(value)


def _flag(predicate: Any, device: torch.device) -> Tensor:
    return _on_device(one_element(predicate), device) != 0


def loop(flow: Flow, test: Function, body: Function, state: Any, is_owned: bool = False) -> Any:
    """Returns the final state, and the paths of the leaves that the body gives back as they came.

    Those are not copied, so the body changes the caller's own tensors, as a Python loop would.
    With `is_owned` no leaf is copied.
    """
    notes, leaves = flow.notes(body), flatten(state)
    refuse_gradients(leaves)
    kept: set[str] | None = notes.get("kept")
    for path, leaf in tensors_of(leaves).items():
        leaves[path] = _on_device(leaf, flow.device)
        if kept is not None and path not in kept and not is_owned:
            leaves[path] = leaves[path].clone()
    carried = tensors_of(leaves)
    flag = _flag(test(unflatten(state, leaves)), flow.device)
    with flow.region("while", flag, body):
        new = flatten(body(unflatten(state, leaves)))
        require_alike(leaves, new, "before the body", "after it")
        refuse_gradients(new)
        same = {path for path, leaf in carried.items() if _is_same(leaf, new[path])}
        if notes.setdefault("kept", same) != same:
            raise InputError(
                f"the body returns {sorted(same ^ notes['kept'])} unchanged at one call and anew "
                "at another: make it do the same at each call"
            )
        if kept is None and not is_owned:
            # This first call of the warm-up has not copied the caller's tensors.
            leaves.update(
                (path, new[path].to(flow.device, copy=True)) for path in carried.keys() - same
            )
        else:
            _assign(carried, new)
        del new
        # A boolean is copied with no kernel of PyTorch's. Any other type is compared with 0.
        flag.copy_(_on_device(one_element(test(unflatten(state, leaves))), flow.device))
    return unflatten(state, leaves), same


def branch(flow: Flow, predicate: Tensor, if_true: Function, if_false: Function, args: Any) -> Any:
    flag = _flag(predicate, flow.device)
    with flow.region("if", flag, if_true):
        template = if_true(args)
        results = flatten(template, "result")
        refuse_gradients(results)
        for path, leaf in tensors_of(results).items():
            results[path] = _on_device(leaf, flow.device).clone()
        template = unflatten(template, results, "result")
    with flow.region("else", flag, if_false):
        others = flatten(if_false(args), "result")
        require_alike(results, others, "in the true branch", "in the false one")
        refuse_gradients(others)
        _assign(tensors_of(results), others)
    return template
