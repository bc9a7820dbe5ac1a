"""The base of our dispatch modes, and what they know of an operator."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .memory import tensors_in

# Batch and instance normalisation update these, though their schemas do not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")


class Mode(TorchDispatchMode):
    """The base of our modes. Compiled functions stay compiled under them."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


@dataclass(frozen=True)
class Operator:
    """What a schema says about an operator's arguments."""

    name: str
    arguments: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    # It uses only the shape and type of its tensors, or changes only those.
    ignores_values: bool = False
    is_random: bool = False

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return {**dict(zip(self.arguments, args, strict=False)), **kwargs}

    def targets(self, args: Any, kwargs: Any) -> list[Tensor]:
        if not self.written:
            return []
        given = self.named(args, kwargs)
        trains = given.get("training", given.get("use_input_stats", True))
        names = [name for name in self.written if trains or name not in _RUNNING_STATISTICS]
        return list(tensors_in([given.get(name) for name in names]))


@functools.cache
def operator_of(func: Any) -> Operator:
    schema = getattr(func, "_schema", None)
    if schema is None:
        return Operator(str(func))
    name = schema.name.partition("::")[2]
    ignores_values = (
        torch.Tag.inplace_view in func.tags
        or name == "record_stream"
        or (func.namespace == "aten" and (name.endswith("_like") or name.startswith("new_")))
    )
    written = [
        it.name
        for it in schema.arguments
        if (it.alias_info and it.alias_info.is_write and (it.is_out or not ignores_values))
        or (it.name in _RUNNING_STATISTICS and "backward" not in name)
    ]
    arguments = tuple(it.name for it in schema.arguments)
    # The collectives of `torch.distributed` say only by their names that they work in place.
    if func.namespace == "c10d" and name.endswith("_"):
        written = list(arguments[:1])
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    return Operator(name, arguments, tuple(written), ignores_values, is_random)


def is_view(inputs: list[Tensor], outputs: list[Tensor]) -> bool:
    """Whether an operator that writes nothing gave only other views of its first input."""
    first = inputs[0].untyped_storage() if inputs else None
    return bool(outputs) and all(it.untyped_storage() is first for it in outputs)


def has_subclass(types: Any) -> bool:
    """Whether a tensor subclass should go first. Its own operators then come to the mode."""
    return any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types)
