"""`while_loop`, `fori_loop` and `cond`: each runs in Python, as a program, or inside one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._errors import InputError, Refusal
from .._state import Snapshot, is_tensor
from .._torch import flow
from .._torch.warm_up import NoTrips
from . import _dispatch, _regions
from ._group import ProcessGroup
from ._regions import Function, one_element, refuse_gradients
from ._tree import flatten, require_alike, tensors_of

State = TypeVar("State")


def _takes_items(function: Callable[..., Any], state: Any, leading: int = 0) -> bool:
    """Whether it takes the items of a tuple one by one, as `torch.while_loop`'s functions do."""
    if not callable(function):
        raise TypeError(f"a function is needed here, not {type(function).__name__}")
    if not isinstance(state, (tuple, list)):
        return False
    try:
        inspect.signature(function).bind(*[None] * (leading + 1))
    except TypeError:
        return True
    except ValueError:
        pass
    return False


def _of_state(function: Callable[..., Any], state: Any) -> Function:
    return (lambda items: function(*items)) if _takes_items(function, state) else function


def _is_on_gpu(value: Any) -> bool:
    return bool(is_tensor(value) and value.is_cuda)


def _gpu_of(state: Any, functions: Mapping[str, object]) -> torch.device | None:
    """The GPU of the state's tensors. If it has no tensors, that of those the functions reach."""
    tensors = list(tensors_of(flatten(state)).values())
    if not tensors:
        roots = {**functions, "state": state}
        reached = Snapshot(roots, with_contents=False, until=_is_on_gpu).values()
        return next((it.device for _, it in reached if _is_on_gpu(it)), None)
    gpus = {it.device for it in tensors if it.is_cuda}
    if len(gpus) > 1:
        raise InputError(f"the state is on {len(gpus)} GPUs: move it to one")
    return gpus.pop() if gpus else None


def _enclosing(name: str) -> flow.Flow | None:
    """The warm-up or recording that this call is inside."""
    outer = flow.current()
    if outer and not outer.allows_regions:
        raise Refusal(
            f"calls `kerngraph.torch.{name}`, which cannot be inside `g.capture`",
            "use `with g.while_(…)` or `with g.if_(…)` around captured steps, or write the outer "
            "loop with `kerngraph.torch` too",
        )
    return outer


def _loop(
    label: str,
    test: Function,
    body: Function,
    state: Any,
    gpu: torch.device | None,
    group: ProcessGroup | None,
) -> Any:
    if outer := _enclosing(label):
        return _regions.loop(outer, test, body, state)[0]
    if gpu:
        refuse_gradients(flatten(state))

        def region(own: Any) -> Any:
            return _regions.loop(flow.innermost(), test, body, own, is_owned=True)

        try:
            return _dispatch.run(label, region, {"cond": test, "body": body}, state, gpu, group)
        except NoTrips:
            pass
    while one_element(test(state)):
        before = flatten(state)
        state = body(state)
        require_alike(before, flatten(state), "before the body", "after it")
    return state


@torch.compiler.disable
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    state: State,
    *,
    group: ProcessGroup | None = None,
) -> State:
    """Gives what `while cond(state): state = body(state)` gives, with no return to the host.

    `state` is a tensor, or any nesting of tuples, lists, dictionaries and dataclasses. The body
    keeps its nesting, shapes and types. `cond` returns a tensor of one element. If the state is a
    tuple, the functions may take its items one by one instead.

    The functions may use and change any other tensors in place, draw random numbers, and call
    `while_loop`, `fori_loop` and `cond`. They are recorded once for each set of shapes, so their
    Python code does not run at each trip. No gradient flows through a loop on the GPU.

    If they call collectives, give the outermost call their `group`.
    """
    gpu = None if flow.current() else _gpu_of(state, {"cond": cond, "body": body})
    test, trip = _of_state(cond, state), _of_state(body, state)
    result: State = _loop("while_loop", test, trip, state, gpu, group)
    return result


@torch.compiler.disable
def fori_loop(
    lower: int | Tensor,
    upper: int | Tensor,
    body: Callable[..., Any],
    state: State,
    *,
    group: ProcessGroup | None = None,
) -> State:
    """Gives what `for i in range(lower, upper): state = body(i, state)` gives: see `while_loop`.

    `i` is an int64 tensor with no axes. Other bounds need no new recording.
    """
    outer, bounds = flow.current(), (lower, upper)
    on_gpu = [it for it in bounds if isinstance(it, Tensor) and it.is_cuda]
    gpu = outer.device if outer else _gpu_of((state, on_gpu), {"body": body})
    takes_items = _takes_items(body, state, leading=1)

    def counter(bound: Any) -> Tensor:
        if not isinstance(bound, Tensor):
            return torch.full((), range(bound).stop, dtype=torch.int64, device=gpu or "cpu")
        if bound.numel() != 1 or bound.is_floating_point():
            raise InputError("a bound must be an integer, or a tensor that holds one integer")
        return bound.reshape(()).to(torch.int64, copy=True)

    def test(loop: Any) -> Any:
        return loop["index"] < loop["upper"]

    def trip(loop: Any) -> Any:
        items = loop["value"] if takes_items else [loop["value"]]
        # The next index is computed first, since the body may change this one in place.
        return {**loop, "index": loop["index"] + 1, "value": body(loop["index"], *items)}

    first = {"index": counter(lower), "upper": counter(upper), "value": state}
    result: State = _loop("fori_loop", test, trip, first, gpu, group)["value"]
    return result


@torch.compiler.disable
def cond(
    predicate: Tensor | bool,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: Sequence[Any] = (),
    *,
    group: ProcessGroup | None = None,
) -> Any:
    """Gives what `if_true(*operands) if predicate else if_false(*operands)` gives, on the GPU.

    Both functions return the same nesting, shapes and types. Only one of them has any effect, and
    the other draws no random numbers. See `while_loop` for what they may do.
    """
    if not isinstance(operands, (tuple, list)):
        raise TypeError("`operands` must be a tuple: write `(x,)` for one")
    if isinstance(predicate, bool) or not one_element(predicate).is_cuda and not flow.current():
        return (if_true if predicate else if_false)(*operands)

    def true(items: Any) -> Any:
        return if_true(*items)

    def false(items: Any) -> Any:
        return if_false(*items)

    if outer := _enclosing("cond"):
        return _regions.branch(outer, predicate, true, false, operands)
    state = {"predicate": one_element(predicate) != 0, "operands": operands}
    refuse_gradients(flatten(operands, "operands"))

    def region(own: Any) -> Any:
        result = _regions.branch(flow.innermost(), own["predicate"], true, false, own["operands"])
        return result, set(tensors_of(flatten(own)))

    functions = {"if_true": true, "if_false": false}
    return _dispatch.run("cond", region, functions, state, predicate.device, group)
