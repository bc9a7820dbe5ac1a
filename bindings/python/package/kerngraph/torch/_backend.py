"""The `torch.compile` backend: Inductor compiles the straight code, and we run the control flow."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, fx
from torch.fx.passes.split_module import split_module

from ._control import cond, while_loop

Compiled = Callable[..., Any]


def _while_loop(test: Compiled, body: Compiled, carried: Any, more: Any) -> Any:
    more = tuple(more)
    return while_loop(
        lambda state: _only(test(*state, *more)),
        lambda state: tuple(body(*state, *more)),
        tuple(carried),
    )


def _only(result: Any) -> Any:
    return result[0] if isinstance(result, (tuple, list)) else result


def _cond(predicate: Any, if_true: Compiled, if_false: Compiled, operands: Any) -> Any:
    # The operands include the weights, which need no copy if they are in a closure.
    operands = tuple(operands)
    return cond(predicate, lambda: if_true(*operands), lambda: if_false(*operands))


def _replacement(node: fx.Node) -> Compiled | None:
    """Ours for a loop or branch. One that carries Python numbers is left to Inductor."""
    name = getattr(node.target, "__name__", None) if node.op == "call_function" else None
    if name not in ("while_loop", "cond") or node.target is not getattr(
        torch.ops.higher_order, name
    ):
        return None
    if not all(isinstance(it, Tensor) for it in node.meta.get("example_value", ())):
        return None
    return _while_loop if name == "while_loop" else _cond


def _with_inductor(module: fx.GraphModule) -> Compiled:
    # Inductor's own CUDA graphs cannot be recorded into ours.
    compiled: Compiled = torch.compile(module, options={"triton.cudagraphs": False})
    return compiled


class _Function:
    """A compiled body or branch. It counts by its identity, so that it is recorded only once."""

    def __init__(self, module: fx.GraphModule) -> None:
        self.compiled = _compile(module)

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)


def _compile(module: fx.GraphModule) -> Compiled:
    """Splits the graph into runs of ordinary operators, and the loops and branches between them."""
    parts, count, regions = {}, 0, set()
    for node in module.graph.nodes:
        if _replacement(node):
            parts[node], count = count + 1, count + 2
            regions.add(f"submod_{count - 1}")
        else:
            is_result = node.target is operator.getitem and _replacement(node.args[0])
            parts[node] = parts[node.args[0]] if is_result else count
    if not regions:
        return _with_inductor(module)
    # With example values it would pass symbolic sizes between the parts, and fail on a loop's own.
    examples = {node: node.meta for node in module.graph.nodes}
    for node in examples:
        node.meta = {}
    split: Any = split_module(module, module, parts.__getitem__, keep_original_order=True)
    for node, meta in examples.items():
        node.meta = meta
    for name, part in list(split.named_children()):
        if name.startswith("submod_"):
            delattr(split, name)
            setattr(split, name, _run_region(part) if name in regions else _with_inductor(part))
    return cast(Compiled, split)


def _run_region(part: fx.GraphModule) -> Compiled:
    for node in part.graph.nodes:
        node.target = _replacement(node) or node.target
    for name, child in list(part.named_children()):
        delattr(part, name)
        setattr(part, name, _Function(child))
    part.recompile()
    return cast(Compiled, part)


def backend(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Compiled:
    """Runs `torch.while_loop` and `torch.cond` on the GPU, with Inductor's kernels inside.

    Use it as `torch.compile(f, backend="kerngraph")`.
    """
    if not any(map(_replacement, module.graph.nodes)):
        compiled: Compiled = torch._inductor.compile(module, list(example_inputs))
        return compiled
    return _compile(module)
