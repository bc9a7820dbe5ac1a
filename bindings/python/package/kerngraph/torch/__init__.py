"""Loops and branches over PyTorch tensors that stay on the GPU.

>>> import kerngraph.torch as kt
>>> x = kt.while_loop(lambda x: x.sum() < 100, lambda x: x * 2, torch.ones(3, device="cuda"))

Each gives what the Python loop or `if` gives, and on CPU tensors it is that loop. `backend` is the
`torch.compile` backend whose name is "kerngraph".
"""

from ._backend import backend
from ._cache import clear_cache
from ._control import cond, fori_loop, while_loop
from ._group import ProcessGroup

__all__ = ["ProcessGroup", "backend", "clear_cache", "cond", "fori_loop", "while_loop"]
