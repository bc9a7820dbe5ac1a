"""State as a nesting of tuples, lists, dictionaries and dataclasses, whose leaves have paths."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._errors import InputError
from .._state import SCALARS

Leaves = dict[str, Any]


def _fields(tree: Any) -> list[str] | None:
    if type(tree) is types.SimpleNamespace:
        return list(vars(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return [it.name for it in dataclasses.fields(tree)]
    return None


def map_leaves(change: Callable[[str, Any], Any], tree: Any, path: str = "state") -> Any:
    """A new nesting, in which `change` has been given the path and the value of each leaf."""
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(change, it, f"{path}[{at}]") for at, it in enumerate(tree)]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if isinstance(tree, dict):
        new = copy.copy(tree)
        for key, value in tree.items():
            new[key] = map_leaves(change, value, f"{path}[{key!r}]")
        return new
    if (names := _fields(tree)) is None:
        return change(path, tree)
    new = copy.copy(tree)
    for name in names:
        object.__setattr__(new, name, map_leaves(change, getattr(tree, name), f"{path}.{name}"))
    return new


def flatten(tree: Any, path: str = "state") -> Leaves:
    leaves: Leaves = {}
    map_leaves(leaves.setdefault, tree, path)
    return leaves


def unflatten(template: Any, leaves: Leaves, path: str = "state") -> Any:
    return map_leaves(lambda at, _: leaves[at], template, path)


def tensors_of(leaves: Leaves) -> dict[str, Tensor]:
    return {path: leaf for path, leaf in leaves.items() if isinstance(leaf, Tensor)}


def _summary(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return f"a {leaf.dtype} tensor of shape {tuple(leaf.shape)}"
    return repr(leaf) if isinstance(leaf, SCALARS) else f"a {type(leaf).__name__}"


def require_alike(old: Leaves, new: Leaves, was: str, is_now: str) -> None:
    """The device keeps each leaf in one place, so only a tensor's values can differ."""
    if old.keys() != new.keys():
        raise InputError(
            f"the leaves are {list(old)} {was}, and {list(new)} {is_now}: keep the same nesting"
        )
    for path, leaf in old.items():
        other = new[path]
        if _summary(leaf) != _summary(other):
            advice = "keep its shape and type" if isinstance(leaf, Tensor) else "make it a tensor"
        elif leaf is not other and not isinstance(leaf, (Tensor, *SCALARS)):
            advice = "return the same object, or nest its tensors in a dataclass or a dictionary"
        else:
            continue
        raise InputError(
            f"`{path}` is {_summary(leaf)} {was}, and {_summary(other)} {is_now}: {advice}"
        )
