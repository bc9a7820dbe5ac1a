"""The programs that were used most recently, by their process group and their key.

Freeing a program can wait for the GPU, so it is never done under the lock.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable
from typing import Any

CAPACITY = 16

_PROGRAMS: collections.OrderedDict[tuple[Hashable, Hashable], Any] = collections.OrderedDict()
_LOCK = threading.Lock()


def clear_cache() -> None:
    """Lets go of all recorded loops and branches, and of the models and memory that they hold."""
    with _LOCK:
        dropped = list(_PROGRAMS.values())
        _PROGRAMS.clear()
    del dropped


def clear_group(group: Hashable) -> None:
    """Lets go of the programs of one process group."""
    with _LOCK:
        dropped = [_PROGRAMS.pop(it) for it in list(_PROGRAMS) if it[0] is group]
    del dropped


def take(group: Hashable, key: Hashable) -> Any:
    """Removes and returns a program, or None. So no two threads use one program at once."""
    with _LOCK:
        return _PROGRAMS.pop((group, key), None)


def put(group: Hashable, key: Hashable, program: object) -> None:
    """Keeps a program, and lets go of the oldest ones beyond the capacity."""
    with _LOCK:
        replaced = _PROGRAMS.pop((group, key), None)
        _PROGRAMS[group, key] = program
        dropped = [_PROGRAMS.popitem(last=False) for _ in range(len(_PROGRAMS) - CAPACITY)]
    del replaced, dropped
